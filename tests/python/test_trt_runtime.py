"""tensorkiln.trt's builder, engines and contexts, with the behaviours that clients depend on."""

import ast
import gc
import io
import json
from pathlib import Path

import numpy as np
import pytest

import small_models
import tensorkiln
from small_models import oracle, random
from tensorkiln import trt
from trt_harness import Log, Memory, Session, assert_close, infer, on_gpu

MODEL = small_models.classifier()
RANGE = [(1, 3, 8, 8), (2, 3, 8, 8), (4, 3, 8, 8)]


@pytest.fixture
def s():
    return Session()


@pytest.fixture
def parsed(s):
    s.parse(MODEL)
    return s


def assert_classifies(context, batch):
    inputs = {"x": random(batch, 3, 8, 8)}
    small_models.assert_close(infer(context, inputs), oracle(MODEL, inputs))


def test_a_config_outlives_a_reset_of_its_builder(s):
    s.builder.reset()
    s.network = s.builder.create_network()
    s.check(s.add("activation", s.input(random(4)), trt.ActivationType.RELU), np.maximum(random(4), 0))


def test_objects_work_after_their_with_blocks_and_their_makers(tmp_path):
    with Log() as log, trt.Builder(log) as builder, builder.create_network() as network:
        with trt.OnnxParser(network, log) as parser, builder.create_builder_config() as config:
            assert parser.parse(MODEL)
            config.clear_flag(trt.BuilderFlag.TF32)
        with builder.build_serialized_network(network, config) as plan:
            assert (tmp_path / "m.engine").write_bytes(plan) == plan.nbytes
    with trt.Runtime(log) as runtime, runtime.deserialize_cuda_engine(plan) as engine:
        context = engine.create_execution_context()
    assert ("on the CPU" in log.at(trt.Logger.WARNING)) != on_gpu()
    assert not hasattr(engine, "num_bindings")
    del log, builder, network, parser, config, plan, runtime, engine
    gc.collect()
    assert_classifies(context, 2)
    assert [output.name for output in tensorkiln.load(tmp_path / "m.engine").outputs] == [
        "features",
        "logits",
    ]


def test_an_engine_describes_its_tensors(parsed):
    parsed.profile(x=RANGE)
    engine = parsed.engine()
    assert list(engine) == ["x", "features", "logits"]
    assert engine["logits"] == 2
    assert engine.get_tensor_shape("logits") == (-1, 10)
    assert engine.get_tensor_profile_shape("x", 0) == RANGE
    assert engine.get_tensor_mode("missing") == trt.TensorIOMode.NONE
    assert engine.get_tensor_shape("missing") is None
    assert "no tensor named 'missing'" in parsed.log.errors


def test_a_context_says_what_it_lacks(parsed):
    parsed.profile(x=RANGE)
    context = parsed.engine().create_execution_context()
    assert context.infer_shapes() == ["x"]
    assert not context.execute_async_v3(0)
    assert not context.set_input_shape("x", (5, 3, 8, 8))
    assert context.set_input_shape("x", np.array([3, 3, 8, 8]))
    assert context.get_tensor_shape("features") == (3, 16, 8, 8)
    assert context.get_tensor_strides("features") == (1024, 64, 8, 1)
    assert not context.execute_async_v3(0)
    x = Memory(random(3, 3, 8, 8))
    context.set_tensor_address("x", x.address)
    assert not context.execute_async_v3(0)
    for cause in (
        "must be set first",
        "outside the engine's profile",
        "has no address",
        "neither an address nor an allocator",
    ):
        assert cause in parsed.log.errors
    with pytest.raises(ValueError, match="an address for each"):
        context.execute_v2([x.address])
    features, logits = Memory(random(3, 16, 8, 8)), Memory(random(3, 10))
    assert context.execute_v2([x.address, features.address, logits.address])
    assert_close(logits.read(np.float32, (3, 10)), oracle(MODEL, {"x": random(3, 3, 8, 8)})["logits"])


def test_a_context_changes_its_profile(parsed):
    parsed.profile(x=[RANGE[0]] * 3)
    parsed.profile(x=RANGE[1:] + RANGE[2:])
    context = parsed.engine().create_execution_context()
    assert context.engine.get_tensor_shape("x") == (-1, 3, 8, 8)
    assert_classifies(context, 1)
    assert not context.set_optimization_profile_async(2, 0)
    assert context.set_optimization_profile_async(1, 0)
    assert_classifies(context, 3)


@pytest.mark.parametrize("share", [1, 0.01])
def test_a_context_runs_on_the_memory_that_it_is_given_or_its_own(parsed, share):
    parsed.profile(x=RANGE)
    engine = parsed.engine()
    context = engine.create_execution_context(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
    size = int(engine.device_memory_size_v2 * share)
    memory = Memory(np.zeros(size, np.uint8))
    context.set_device_memory(memory.address, size)
    assert_classifies(context, 4)
    assert memory.read(np.uint8, (size,)).any() == (share == 1)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_shape_tensor_gives_shapes_before_the_inference(s, dtype):
    x, shape = s.input(random(12)), s.input(np.zeros(2, dtype))
    y = s.add("shuffle", x, input_1=shape)
    s.mark(y)
    assert shape.is_shape_tensor
    assert not x.is_shape_tensor
    s.profile().set_shape_input(shape.name, (1, -1), (2, 6), (4, 12))
    engine = s.engine()
    assert engine.get_tensor_location(shape.name) == trt.TensorLocation.HOST
    assert engine.get_tensor_profile_values(0, shape.name) == [[1, -1], [2, 6], [4, 12]]
    context, values = engine.create_execution_context(), np.array([3, 4], dtype)
    context.set_tensor_address(shape.name, values.ctypes.data)
    assert context.get_tensor_shape(y.name) == (3, 4)
    values[:] = 2, -1
    outputs = infer(context, {x.name: random(12), shape.name: values})
    assert outputs is not None, s.log.errors
    assert_close(outputs[y.name], random(12).reshape(2, 6))
    values[:] = 6, 2
    assert not context.execute_async_v3(0)
    assert "its profile is [1,-1] to [4,12]" in s.log.errors


def test_a_zero_in_a_shape_tensor_may_stand_beside_minus_one(s):
    x, first = s.input(random(2, 3, 4)), s.input(np.int32([0]))
    s.profile().set_shape_input(first.name, (0,), (2,), (4,))
    shape = s.add("concatenation", [first, s.constant([-1], np.int32)])
    s.check(s.add("shuffle", x, input_1=shape), random(2, 3, 4).reshape(2, 12))


def test_an_allocator_is_asked_each_time_that_the_data_decides_a_size(s):
    class Handle:
        def __int__(self):
            return small.address

    x = s.input(np.zeros(64, np.float32))
    y = s.add("non_zero", x)
    context, small, ones = (
        s.engine(y).create_execution_context(),
        Memory(np.zeros(1, np.int64)),
        Memory(np.ones(64, np.float32)),
    )
    assert infer(context, s.inputs)[y.name].shape == (1, 0)
    assert context.get_tensor_shape(y.name) == (1, -1)
    assert context.set_tensor_address(y.name, Handle())
    assert context.set_tensor_address(x.name, ones.address)
    assert context.execute_async_v3(0)
    assert context.get_output_allocator(y.name).shapes[y.name] == (1, 64)
    assert small.read(np.int64, (1,)) == 0


def test_a_zero_in_a_shape_tensor_keeps_a_size(s):
    x, shape = s.input(random(3, 4)), s.input(np.int32([0, 2, 2]))
    s.profile().set_shape_input(shape.name, (0, 1, 1), (3, 2, 2), (4, 4, 4))
    s.check(s.add("shuffle", x, input_1=shape), random(3, 4).reshape(3, 2, 2))


@pytest.mark.parametrize(("name", "strides"), [("HWC8", (6, 1, 3, 1)), ("CHW4", (12, 6, 3, 1))])
def test_inputs_and_outputs_take_a_type_and_a_format(s, name, strides):
    def stored(x):
        padded = np.pad(x, [(0, 0), (0, 3), (0, 0), (0, 0)]).astype(np.float16)
        return (
            np.moveaxis(padded, 1, -1)
            if name == "HWC8"
            else np.moveaxis(padded.reshape(2, 2, 4, 2, 3), 2, -1)
        )

    values = random(2, 5, 2, 3)
    x = s.input(values, (-1, 5, 2, 3))
    y = s.add("softmax", x)
    for tensor in (x, y):
        tensor.dtype, tensor.allowed_formats = trt.float16, 1 << int(trt.TensorFormat[name])
    s.profile(**{x.name: [(1, 5, 2, 3), values.shape, values.shape]})
    context = s.engine(y).create_execution_context()
    assert context.engine.get_tensor_format(y.name) == trt.TensorFormat[name]
    assert context.set_input_shape(x.name, values.shape)
    assert (context.get_tensor_shape(y.name), context.get_tensor_strides(y.name)) == (values.shape, strides)
    given, result = Memory(stored(values)), Memory(stored(values) + 1)
    assert context.execute_v2([given.address, result.address])
    expected = stored(np.exp(values) / np.exp(values).sum(1, keepdims=True))
    np.testing.assert_allclose(result.read(np.float16, expected.shape), expected, rtol=3e-3)


def test_int8_inputs_and_outputs_are_scaled_by_their_ranges(s):
    x = s.network.add_input("x", trt.float32, (3,))
    y = s.add("unary", x, trt.UnaryOperation.NEG)
    x.dtype = y.dtype = trt.int8
    assert "no dynamic range" in s.build_error(y)
    x.dynamic_range, y.dynamic_range = (-1, 1), (-2, 2)
    assert infer(s.engine().create_execution_context(), {"x": np.int8([100, -50, 2])})[y.name].tolist() == [
        -50,
        25,
        -1,
    ]


def test_a_listener_gets_the_debug_tensors(parsed):
    class Listener(trt.IDebugListener):
        def process_debug_tensor(self, addr, location, type, shape, name, stream):
            assert addr != 0
            seen[name] = (type, shape)

    seen = {}
    parsed.network.mark_debug(
        next(layer for layer in parsed.network if layer.name == "the_pool").get_output(0)
    )
    context = parsed.engine().create_execution_context()
    context.set_debug_listener(Listener())
    assert_classifies(context, 2)
    assert seen == {"pooled": (trt.float32, (2, 16, 1, 1))}


def test_a_listener_gets_an_input_that_is_marked(s):
    class Listener(trt.IDebugListener):
        def process_debug_tensor(self, addr, location, type, shape, name, stream):
            seen.append((name, addr, shape))

    seen, x = [], s.input(random(2, 3), (-1, 3))
    s.network.mark_debug(x)
    context = s.engine(s.add("unary", x, trt.UnaryOperation.NEG)).create_execution_context()
    context.set_debug_listener(Listener())
    assert infer(context, s.inputs) is not None, s.log.errors
    assert seen == [(x.name, context.get_tensor_address(x.name), (2, 3))]


def test_the_inspector_spells_types_as_tensorrt_does(s):
    s.config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    engine = s.engine(s.add("unary", s.input(np.int32([1, 2])), trt.UnaryOperation.NEG))
    layer = engine.create_engine_inspector().get_layer_information(0, trt.LayerInformationFormat.JSON)
    assert json.loads(layer)["Outputs"][0]["Format/Datatype"] == "Int32"


def test_the_name_of_a_converted_array_does_not_pass_to_other_weights(s):
    x = s.input(random(1000))
    assert s.network.set_weights_name(np.zeros(1000), "zeros")
    y = s.add(
        "elementwise", x, s.add("constant", (1000,), np.ones(1000), name="ones"), trt.ElementWiseOperation.SUM
    )
    s.config.set_flag(trt.BuilderFlag.REFIT)
    assert trt.Refitter(s.engine(y), s.log).get_all_weights() == ["ones CONSTANT"]


def test_the_profiler_and_the_inspector_name_the_same_layers(parsed):
    class Profiler(trt.IProfiler):
        def report_layer_time(self, layer_name, ms):
            timed.append(layer_name)

    timed = []
    parsed.config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    context = parsed.engine().create_execution_context()
    context.profiler = Profiler()
    assert_classifies(context, 1)
    report = json.loads(
        context.engine.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.JSON)
    )
    assert [layer["Name"] for layer in report["Layers"]] == timed
    assert report["Layers"][-1]["Outputs"][0]["Dimensions"][0] == -1
    assert report["Bindings"] == ["x", "features", "logits"]


@pytest.mark.parametrize("goes_on", [True, False])
def test_a_monitor_sees_whole_phases_and_may_cancel(parsed, goes_on):
    class Monitor(trt.IProgressMonitor):
        def phase_start(self, phase_name, parent_phase, num_steps):
            started.append(phase_name)

        def step_complete(self, phase_name, step):
            return goes_on

        def phase_finish(self, phase_name):
            finished.append(phase_name)

    started, finished = [], []
    parsed.config.progress_monitor = Monitor()
    assert (parsed.builder.build_serialized_network(parsed.network, parsed.config) is not None) == goes_on
    assert started == finished != []


def test_a_timing_cache_spares_the_timing(s):
    x, weights = random(1, 64, 28, 28), random(64, 64, 3, 3)
    s.mark(s.add("convolution_nd", s.input(x), 64, (3, 3), weights, trt.Weights()))
    config = s.config
    config.builder_optimization_level = 3
    config.set_timing_cache(config.create_timing_cache(b""), False)
    config.set_flag(trt.BuilderFlag.ERROR_ON_TIMING_CACHE_MISS)
    assert "timing cache" in s.build_error()
    config.clear_flag(trt.BuilderFlag.ERROR_ON_TIMING_CACHE_MISS)
    first = infer(s.engine().create_execution_context(), s.inputs)
    combined = config.create_timing_cache(b"not a cache")
    assert combined.combine(config.create_timing_cache(config.get_timing_cache().serialize()), False)
    config.set_timing_cache(combined, False)
    config.set_flag(trt.BuilderFlag.ERROR_ON_TIMING_CACHE_MISS)
    np.testing.assert_equal(infer(s.engine().create_execution_context(), s.inputs), first)


def test_a_refit_reaches_existing_contexts(s):
    x, new = random(1, 2, 3, 3), random(2, 2, 1, 1, seed=1)
    y = s.add("convolution_nd", s.input(x), 2, (1, 1), random(2, 2, 1, 1), np.float32([1, 2]), name="conv")
    s.config.set_flag(trt.BuilderFlag.REFIT)
    context = s.engine(y).create_execution_context()
    infer(context, s.inputs)
    refitter = trt.Refitter(context.engine, s.log)
    assert refitter.get_all_weights() == ["conv BIAS", "conv KERNEL"]
    assert not refitter.set_named_weights("conv BIAS", random(3))
    assert refitter.set_weights("conv", trt.WeightsRole.KERNEL, new.copy())
    bias = Memory(np.float32([0, 0]))
    assert refitter.set_named_weights(
        "conv BIAS", trt.Weights(trt.float32, bias.address, 2), trt.TensorLocation.DEVICE
    )
    assert refitter.refit_cuda_engine()
    assert_close(infer(context, s.inputs)[y.name], np.einsum("nchw,kc->nkhw", x, new[..., 0, 0]))


def test_a_stripped_engine_runs_once_it_is_refitted(parsed):
    parsed.config.set_flag(trt.BuilderFlag.STRIP_PLAN)
    engine = parsed.engine()
    assert random(16, 10).tobytes() not in bytes(engine.serialize())
    context, refitter = engine.create_execution_context(), trt.Refitter(engine, parsed.log)
    assert infer(context, {"x": random(1, 3, 8, 8)}) is None
    assert refitter.get_missing_weights() == ["b", "head", "w"]
    assert not refitter.refit_cuda_engine()
    assert trt.OnnxParserRefitter(refitter, parsed.log).refit_from_bytes(MODEL)
    assert refitter.refit_cuda_engine()
    assert_classifies(context, 2)


def test_streams_write_and_read_an_engine(parsed):
    file = io.BytesIO()
    writer = type("Writer", (trt.IStreamWriter,), {"write": lambda self, data: file.write(data[:1000])})()
    reader = type("Reader", (trt.IStreamReader,), {"read": lambda self, size: file.read(min(size, 777))})()
    assert parsed.builder.build_serialized_network_to_stream(parsed.network, parsed.config, writer)
    file.seek(0)
    runtime = trt.Runtime(parsed.log)
    assert_classifies(runtime.deserialize_cuda_engine(reader).create_execution_context(), 1)
    assert runtime.deserialize_cuda_engine(file.getvalue()[:-9]) is None
    assert "truncated" in parsed.log.errors


def test_no_setting_is_silently_ignored(parsed):
    parsed.config.set_flag(trt.BuilderFlag.INT8)
    parsed.config.avg_timing_iterations = 2
    parsed.config.default_device_type = trt.DeviceType.DLA
    assert "the DLA is not supported" in parsed.build_error()
    parsed.config.set_flag(trt.BuilderFlag.GPU_FALLBACK)
    parsed.engine()
    assert "falls back" in parsed.log.at(trt.Logger.WARNING)
    assert "kINT8" in parsed.log.at(trt.Logger.WARNING)
    assert "setAvgTimingIterations has no effect" in parsed.log.at(trt.Logger.INFO)


def test_the_manual_has_every_builder_flag():
    page = (Path(__file__).parents[2] / "docs" / "tensorrt.md").read_text()
    assert [name for name in trt.BuilderFlag.__members__ if f"`k{name}`" not in page] == []


def test_a_quantised_precision_is_a_warning_unless_it_must_be_obeyed(s):
    s.engine(s.add("unary", s.input(random(4)), trt.UnaryOperation.NEG, precision=trt.int8, name="minus"))
    assert "'minus'" in s.log.at(trt.ILogger.WARNING)
    s.config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
    assert "cannot be obeyed" in s.build_error()


def test_a_strongly_typed_network_takes_no_precision_flag():
    s = Session(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    s.parse(MODEL)
    s.config.set_flag(trt.BuilderFlag.FP16)
    assert "strongly typed" in s.build_error()


@pytest.mark.gpu
@pytest.mark.parametrize("is_kept", [False, True])
def test_a_layer_can_be_kept_in_float32(s, is_kept):
    x = np.full((64, 64), 1 + 2**-12, np.float32)
    y = s.add(
        "matrix_multiply",
        s.input(x),
        trt.MatrixOperation.NONE,
        s.constant(np.eye(64), np.float32),
        trt.MatrixOperation.NONE,
    )
    if is_kept:
        s.layer.precision = trt.float32
    s.config.set_flag(trt.BuilderFlag.FP16)
    assert (s.run(y)[0] == (x if is_kept else 1)).all()


def test_a_layer_takes_its_own_class_by_assignment(s):
    s.add("activation", s.input(random(2)), trt.ActivationType.TANH)
    layer = s.network[0]
    assert (layer.type, layer) == (trt.LayerType.ACTIVATION, s.layer)
    layer.__class__ = trt.IActivationLayer
    assert layer.type == trt.ActivationType.TANH
    layer.__class__ = trt.IConvolutionLayer
    with pytest.raises(TypeError):
        _ = layer.kernel


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_an_exception_in_a_callback_fails_the_call(parsed, monkeypatch):
    caught = []
    monkeypatch.setattr("sys.unraisablehook", lambda report: caught.append(report.exc_type))
    parsed.config.progress_monitor = trt.IProgressMonitor()
    assert "cancelled" in parsed.build_error()
    assert set(caught) == {AttributeError}


def test_the_stub_declares_every_class_and_method():
    stub = ast.parse((Path(tensorkiln.__file__).parent / "_trt.pyi").read_text())
    classes = {node.name: node for node in stub.body if isinstance(node, ast.ClassDef)}
    declared = {node.name for node in classes["INetworkDefinition"].body if isinstance(node, ast.FunctionDef)}
    assert {name for name in dir(trt.INetworkDefinition) if name[0] != "_"} <= declared
    assert {name for name in dir(trt) if name.endswith("Layer")} <= set(classes)
