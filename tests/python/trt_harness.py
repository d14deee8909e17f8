"""Builds and runs networks through tensorkiln.trt: on the GPU if there is one, as that interface does."""

import functools

import numpy as np

from tensorkiln import trt

TYPES = {
    np.dtype(trt.nptype(t)): t
    for t in (trt.float32, trt.float16, trt.int8, trt.uint8, trt.int32, trt.int64, trt.bool)
}


class Log(trt.ILogger):
    def __init__(self):
        super().__init__()
        self.lines = []

    def log(self, severity, msg):
        self.lines.append((severity, msg))

    def at(self, severity):
        return "\n".join(line for level, line in self.lines if level == severity)

    @property
    def errors(self):
        return self.at(trt.ILogger.INTERNAL_ERROR) + self.at(trt.ILogger.ERROR)


@functools.cache
def on_gpu():
    return trt.Builder(Log()).platform_has_fast_fp16


class Memory:
    """Bytes where an engine's pointers must point."""

    def __init__(self, array):
        self.bytes = np.ascontiguousarray(array).reshape(-1).view(np.uint8).copy()
        self.address = self.bytes.ctypes.data
        if on_gpu():
            import torch

            self.bytes = torch.from_numpy(self.bytes).cuda()
            self.address = self.bytes.data_ptr()

    def read(self, dtype, shape):
        raw = self.bytes.cpu().numpy() if on_gpu() else self.bytes
        return raw[: trt.volume(shape) * np.dtype(dtype).itemsize].view(dtype).reshape(tuple(shape))


class Allocator(trt.IOutputAllocator):
    def __init__(self):
        super().__init__()
        self.memory, self.shapes = {}, {}

    def reallocate_output(self, tensor_name, memory, size, alignment):
        self.memory[tensor_name] = Memory(np.full(size, 0xFF, np.uint8))
        return self.memory[tensor_name].address

    def notify_shape(self, tensor_name, shape):
        self.shapes[tensor_name] = shape


def infer(context, inputs):
    """The outputs by name, or None if the context refuses."""
    engine, allocator, held = context.engine, Allocator(), []
    for name, value in inputs.items():
        held.append(value if engine.is_shape_inference_io(name) else Memory(value))
        address = value.ctypes.data if held[-1] is value else held[-1].address
        if not (context.set_input_shape(name, value.shape) and context.set_tensor_address(name, address)):
            return None
    outputs = [name for name in engine if engine.get_tensor_mode(name) == trt.TensorIOMode.OUTPUT]
    for name in outputs:
        assert context.set_output_allocator(name, allocator)
    if not context.execute_async_v3(0):
        return None
    return {
        name: allocator.memory[name].read(trt.nptype(engine.get_tensor_dtype(name)), allocator.shapes[name])
        for name in outputs
    }


class Session:
    """A builder, a network and a config."""

    def __init__(self, flags=0):
        self.log = Log()
        self.builder = trt.Builder(self.log)
        self.network = self.builder.create_network(flags)
        self.config = self.builder.create_builder_config()
        self.config.clear_flag(trt.BuilderFlag.TF32)
        self.config.builder_optimization_level = 0
        self.inputs = {}

    def input(self, value, shape=None):
        name = f"input{len(self.inputs)}"
        self.inputs[name] = value = np.asarray(value)
        return self.network.add_input(name, TYPES[value.dtype], value.shape if shape is None else shape)

    def constant(self, value, dtype=None):
        value = np.asarray(value, dtype)
        return self.network.add_constant(value.shape, value).get_output(0)

    def add(self, kind, *arguments, **settings):
        """The first output of a new layer, which gets these attributes and the inputs `input_<n>`."""
        layer = getattr(self.network, f"add_{kind}")(*arguments)
        for name, value in settings.items():
            if name.startswith("input_"):
                layer.set_input(int(name[6:]), value)
            else:
                setattr(layer, name, value)
        self.layer = layer
        return layer.get_output(0)

    def parse(self, model):
        parser = trt.OnnxParser(self.network, self.log)
        assert parser.parse(model), self.log.errors

    def profile(self, **ranges):
        profile = self.builder.create_optimization_profile()
        for name, shapes in ranges.items():
            profile.set_shape(name, *shapes)
        self.config.add_optimization_profile(profile)
        return profile

    def mark(self, *outputs):
        for tensor in outputs:
            self.network.mark_output(tensor)

    def engine(self, *outputs):
        self.mark(*outputs)
        plan = self.builder.build_serialized_network(self.network, self.config)
        assert plan is not None, self.log.errors
        engine = trt.Runtime(self.log).deserialize_cuda_engine(plan)
        assert engine is not None, self.log.errors
        return engine

    def run(self, *outputs):
        """Their values. The shapes and types that the network gave for them beforehand must agree."""
        promised = [(tensor.shape, tensor.dtype) for tensor in outputs]
        results = infer(self.engine(*outputs).create_execution_context(), self.inputs)
        assert results is not None, self.log.errors
        values = [results[tensor.name] for tensor in outputs]
        for (shape, dtype), value in zip(promised, values, strict=True):
            assert trt.nptype(dtype) == value.dtype
            assert all(size in (-1, actual) for size, actual in zip(shape, value.shape, strict=True))
        return values

    def check(self, tensor, expected):
        (actual,) = self.run(tensor)
        assert_close(actual, expected)

    def build_error(self, *outputs):
        self.mark(*outputs)
        assert self.builder.build_serialized_network(self.network, self.config) is None
        return self.log.errors


def assert_close(actual, expected):
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)
