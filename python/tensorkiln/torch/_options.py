"""The options of a compilation: a few of the front end's, and the rest for `tensorkiln.build`."""

import inspect
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from tensorkiln._build import build
from tensorkiln._errors import InvalidArgumentError, UnsupportedError
from tensorkiln.torch._report import Fallback, Report, describe

logger = logging.getLogger("tensorkiln")

_OWN = ("require_full_compilation", "on_compiled")
_FROM_THE_GRAPH = ("model", "shapes")


class Options:
    def __init__(self, given: Mapping[str, Any]) -> None:
        known = [
            *_OWN,
            *(name for name in inspect.signature(build).parameters if name not in _FROM_THE_GRAPH),
        ]
        for name in given:
            if name not in known:
                raise InvalidArgumentError(f"there is no option {name!r}; the options are {', '.join(known)}")
        self._for_build = dict(given)
        self._require_full_compilation = bool(self._for_build.pop("require_full_compilation", False))
        self._on_compiled: Callable[[Report], object] | None = self._for_build.pop("on_compiled", None)
        samples = self._for_build.pop("calibration", ())
        if isinstance(samples, Mapping | torch.Tensor) or not isinstance(samples, Iterable):
            raise InvalidArgumentError(
                f"calibration must be a list of samples, not a {type(samples).__name__}"
            )
        self.calibration = list(samples)

    def for_build(self, device: torch.device) -> dict[str, Any]:
        """What the caller has not set follows PyTorch's own settings."""
        defaults = {
            "target": device.type,
            "allow_tf32": torch.backends.cuda.matmul.fp32_precision == "tf32",
            "cpu_threads": torch.get_num_threads(),
        }
        options = defaults | self._for_build
        if options["target"] == "auto":
            options["target"] = device.type
        if str(options["target"]).partition(":")[0] != device.type:
            raise InvalidArgumentError(f"target is {options['target']!r}, but the tensors are on {device}")
        return options

    def permit(self, fallbacks: tuple[Fallback, ...]) -> None:
        if fallbacks and self._require_full_compilation:
            raise UnsupportedError(
                f"require_full_compilation is set, but this would stay in PyTorch:\n{describe(fallbacks)}"
            )

    def publish(self, report: Report) -> None:
        self.permit(report.fallbacks)
        logger.log(logging.WARNING if report.fallbacks else logging.INFO, "Compiled a graph into %s", report)
        if self._on_compiled is not None:
            self._on_compiled(report)
