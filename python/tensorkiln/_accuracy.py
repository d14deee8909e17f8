"""The options of a build that guard its accuracy."""

import numbers
import sys
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from tensorkiln import _native
from tensorkiln._errors import Error, InvalidArgumentError
from tensorkiln._frameworks import PyTorch


def set_accuracy_options(
    options: _native.BuildOptions, float32_layers: object, calibration: object, tolerance: object
) -> None:
    if (
        isinstance(float32_layers, str)
        or not isinstance(float32_layers, Collection)
        or not all(isinstance(name, str) for name in float32_layers)
    ):
        raise InvalidArgumentError(f"float32_layers must be a list of node names, not {float32_layers!r}")
    options.set_float32_layers(list(float32_layers))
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
        return _native.View(np.asarray(array.get() if is_cupy else array, order="C"))
    except (Error, TypeError, ValueError, BufferError) as error:
        found = getattr(array, "dtype", type(array).__name__)
        raise InvalidArgumentError(
            f"calibration sample {number}: input {name!r} must be an array of numbers, not {found}"
        ) from error
