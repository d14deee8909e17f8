"""Times engines of one model beside each other. The first of each comparison is the baseline."""

import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper

import tensorkiln
from bench import cache
from bench.accuracy import relative_errors
from bench.cpu_peers import onnx_runtime
from bench.cpu_timing import time_in_turns
from bench.models import MODELS
from bench.quantized.peer import quantize_with_onnx_runtime
from bench.timing import time_on_gpu, to_arrays

_GPU_ROUNDS = 3
_PROFILE_RUNS = 9


@dataclass(frozen=True)
class Setup:
    target: str
    threads: int
    cache: Path
    profile: bool

    def build(self, model: Path | bytes, inputs: Mapping[str, Any], **options: Any) -> tensorkiln.Engine:
        shapes = {name: tuple(array.shape) for name, array in inputs.items()}
        return tensorkiln.build(model, self.target, shapes=shapes, cpu_threads=self.threads, **options)


def compare_model(setup: Setup, name: str, batch: int) -> None:
    model = cache.exported(setup.cache, name)
    inputs = {key: tensor.numpy() for key, tensor in MODELS[name].inputs(batch).items()}
    build = partial(setup.build, model, inputs)
    on_gpu = setup.target == "cuda"
    engines = {"fp16": build(precision="fp16")} if on_gpu else {"fp32": build()}
    for precision in ("int8", "fp8") if on_gpu else ("int8",):
        engines[precision] = build(precision=precision, calibration=[inputs])
    peers = {}
    if not on_gpu:
        with tempfile.TemporaryDirectory() as folder:
            file = quantize_with_onnx_runtime(model, [inputs], Path(folder, "model.onnx"))
            engines["Q/DQ file"] = setup.build(file, inputs)
            peers["ONNX Runtime, Q/DQ file"] = onnx_runtime(file, inputs, setup.threads)
    _compare(setup, f"{name}, batch {batch}", engines, inputs, peers)


def compare_sparse(setup: Setup, size: int = 4096) -> None:
    weights = np.random.default_rng(0).standard_normal((size // 4, 4, size), np.float32) / size**0.5
    np.put_along_axis(weights, np.argsort(np.abs(weights), axis=1)[:, :2], 0, axis=1)
    model = _matmul(size, size, [], [numpy_helper.from_array(weights.reshape(size, size).astype("f2"), "w")])
    inputs = {"x": np.random.default_rng(1).standard_normal((size, size)).astype("f2")}
    engines = {"dense": setup.build(model, inputs), "2:4": setup.build(model, inputs, sparsity="enable")}
    _compare(setup, f"matmul {size}^3", engines, inputs)


def compare_packed(setup: Setup, depth: int = 4096, columns: int = 14336, block: int = 128) -> None:
    codes = np.random.default_rng(0).integers(-8, 8, (depth, columns), np.int8)
    scales = numpy_helper.from_array(np.full((depth // block, columns), 2**-8, "f2"), "scales")
    expand = helper.make_node("DequantizeLinear", ["codes", "scales"], ["w"], axis=0, block_size=block)
    for rows in (1, 8, 32, 128, 512):
        models = {
            "fp16": _matmul(rows, depth, [], [numpy_helper.from_array(codes.astype("f2") * 2**-8, "w")]),
            "int4 blocks": _matmul(rows, depth, [expand], [numpy_helper.from_array(codes, "codes"), scales]),
        }
        inputs = {"x": np.random.default_rng(1).standard_normal((rows, depth)).astype("f2")}
        engines = {label: setup.build(model, inputs) for label, model in models.items()}
        _compare(setup, f"matmul {rows}x{depth}x{columns}", engines, inputs)


def _matmul(rows: int, depth: int, nodes: list[Any], constants: list[TensorProto]) -> bytes:
    graph = helper.make_graph(
        [*nodes, helper.make_node("MatMul", ["x", "w"], ["y"])],
        "matmul",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT16, [rows, depth])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT16, None)],
        constants,
    )
    return bytes(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]).SerializeToString())


def _compare(
    setup: Setup,
    title: str,
    engines: Mapping[str, tensorkiln.Engine],
    arrays: Mapping[str, Any],
    peers: Mapping[str, Callable[[], Sequence[Any]]] | None = None,
) -> None:
    on_gpu = setup.target == "cuda"
    inputs = {name: torch.from_numpy(array).cuda() for name, array in arrays.items()} if on_gpu else arrays

    def run(engine: tensorkiln.Engine) -> list[Any]:
        return list(engine.run(inputs).values())

    runs: dict[str, Callable[[], Sequence[Any]]] = {
        label: partial(run, each) for label, each in engines.items()
    }
    runs.update(peers or {})
    if on_gpu:
        rounds = [{label: time_on_gpu(each)[0] for label, each in runs.items()} for _ in range(_GPU_ROUNDS)]
        times = {label: statistics.median(one[label] for one in rounds) for label in runs}
    else:
        times = time_in_turns(runs)
    baseline = next(iter(runs))
    expected = to_arrays(runs[baseline]())
    for label, each in runs.items():
        error = max(relative_errors(to_arrays(each()), expected))
        speed_up = times[baseline] / times[label]
        print(f"| {title} | {label} | {times[label]:.3f} ms | {speed_up:.2f}x | error {error:.1e} |")
    for label, engine in engines.items() if setup.profile else ():
        print(f"\n{title}, {label}")
        _print_layers(engine, inputs)


def _print_layers(engine: tensorkiln.Engine, inputs: Mapping[str, Any]) -> None:
    """Layers with one tactic and the same tensors share a line."""
    times = defaultdict(list)
    for _ in range(_PROFILE_RUNS):
        for layer_time in engine.time_layers(inputs):
            times[layer_time.name].append(layer_time.milliseconds)
    lines = defaultdict(list)
    for layer in engine.layers:
        line = " ".join(map(str, (layer.kind, *layer.inputs[:2], "->", *layer.outputs, layer.tactic)))
        lines[line].append(statistics.median(times[layer.name]))
    for line, milliseconds in lines.items():
        print(f"{len(milliseconds):3} x {1000 * statistics.mean(milliseconds):8.1f} us  {line}")
