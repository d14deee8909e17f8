"""ONNX Runtime's static quantisation."""

from collections.abc import Sequence
from pathlib import Path

from bench.cpu_peers import Inputs


def quantize_with_onnx_runtime(
    model: Path, samples: Sequence[Inputs], result: Path, *, reduce_range: bool = False
) -> Path:
    """A Q/DQ file with uint8 activations and per-channel int8 weights, which is what it runs fastest.

    Without VNNI its sums saturate, unless `reduce_range` keeps the weights to 7 bits.
    """
    from onnxruntime import quantization

    class Reader:
        def __init__(self) -> None:
            self._samples = iter(samples)

        def get_next(self) -> Inputs | None:
            return next(self._samples, None)

    quantization.quantize_static(
        model,
        result,
        Reader(),
        per_channel=True,
        reduce_range=reduce_range,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
    )
    return result
