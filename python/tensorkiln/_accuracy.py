"""The options of a build that set its precision and guard its accuracy."""

import enum
import numbers
import os
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeVar

from tensorkiln import _native
from tensorkiln._errors import Error, InvalidArgumentError
from tensorkiln._frameworks import NUMPY, PyTorch
from tensorkiln._sources import to_path

_Choice = TypeVar("_Choice", bound=enum.Enum)


def to_choice(argument: str, kind: type[_Choice], name: object) -> _Choice:
    if not isinstance(name, str) or name not in kind.__members__:
        raise InvalidArgumentError(f"{argument} must be one of {list(kind.__members__)}, not {name!r}")
    return kind[name]


def to_layer_names(argument: str, names: object) -> list[str]:
    if (
        isinstance(names, str)
        or not isinstance(names, Collection)
        or not all(isinstance(name, str) for name in names)
    ):
        raise InvalidArgumentError(f"{argument} must be a list of node names, not {names!r}")
    return list(names)


def set_precision(options: _native.BuildOptions, precision: object) -> None:
    if precision not in ("fp32", "fp16", "bf16", "int8", "fp8"):
        raise InvalidArgumentError(
            f"precision must be 'fp32', 'fp16', 'bf16', 'int8' or 'fp8', not {precision!r}"
        )
    if precision in _native.Quantization.__members__:
        options.quantization = _native.Quantization[str(precision)]
        precision = "fp16"
    options.precision = _native.Precision[str(precision)]


def set_calibration_method(options: _native.BuildOptions, method: object, percentile: object) -> None:
    options.calibration_method = to_choice("calibration_method", _native.CalibrationMethod, method)
    if not isinstance(percentile, numbers.Real) or isinstance(percentile, bool):
        raise InvalidArgumentError(f"calibration_percentile must be a number, not {percentile!r}")
    options.calibration_percentile = float(percentile)


def use_calibration_cache(options: _native.BuildOptions, file: object, calibrate: Callable[[], str]) -> None:
    """Reads the file if there is one, and otherwise calibrates and writes it."""
    if not isinstance(file, str | os.PathLike):
        raise InvalidArgumentError(f"calibration_cache must be the path of a file, not {file!r}")
    path = to_path(file)
    try:
        if not path.exists():
            text = calibrate()
            partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
            partial.write_text(text, "utf-8")
            partial.replace(path)
        options.set_calibration_cache(path.read_bytes())
    except OSError as error:
        raise InvalidArgumentError(
            f"the calibration cache '{path}' cannot be used: {error.strerror}"
        ) from error


def set_accuracy_options(options: _native.BuildOptions, calibration: object, tolerance: object) -> None:
    if isinstance(tolerance, numbers.Real) and not isinstance(tolerance, bool):
        options.tolerance = float(tolerance)
    elif tolerance is not None:
        raise InvalidArgumentError(f"tolerance must be a number or None, not {tolerance!r}")
    if isinstance(calibration, Mapping) or not isinstance(calibration, Iterable):
        raise InvalidArgumentError(
            f"calibration must be an iterable of dicts by input name, not a {type(calibration).__name__}"
        )
    for number, sample in enumerate(calibration):
        if not isinstance(sample, Mapping):
            raise InvalidArgumentError(
                f"calibration sample {number} must be a dict by input name, not a {type(sample).__name__}"
            )
        options.add_sample({str(name): _on_host(number, name, array) for name, array in sample.items()})


def _on_host(number: int, name: object, array: Any) -> _native.View:
    try:
        if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
            framework = PyTorch(array)
            return framework.view(framework.dense(array.cpu()))
        is_cupy = hasattr(array, "__cuda_array_interface__") and hasattr(array, "get")
        return NUMPY.view(NUMPY.dense(array.get() if is_cupy else array))
    except (Error, TypeError, ValueError, BufferError) as error:
        found = getattr(array, "dtype", type(array).__name__)
        raise InvalidArgumentError(
            f"calibration sample {number}: input {name!r} must be an array of numbers, not {found}"
        ) from error
