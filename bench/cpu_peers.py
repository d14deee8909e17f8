"""The other CPU runtimes, each set up as its own documentation advises for latency."""

import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from bench.accuracy import Array

Inputs = Mapping[str, Array]
# One inference. It returns the outputs in the model's order.
CpuRun = Callable[[], Sequence[Array]]


def onnx_runtime(model: Path, inputs: Inputs, threads: int) -> CpuRun:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if leading := [len(array) for array in inputs.values() if array.ndim > 0]:
        options.add_free_dimension_override_by_name("batch", leading[0])
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)


def open_vino(model: Path, inputs: Inputs, threads: int) -> CpuRun:
    # Without this module OpenVINO sends no usage statistics.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    network.reshape({name: list(array.shape) for name, array in inputs.items()})
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True).to_tuple()


# By the name of the package.
CPU_PEERS = {"onnxruntime": onnx_runtime, "openvino": open_vino}
