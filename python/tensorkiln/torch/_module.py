"""Compiles ahead of time, into a module that saves and loads."""

import inspect
import os
import pickle
import tempfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils import _pytree as pytree

from tensorkiln._errors import DeviceError, InvalidArgumentError, InvalidModelError, UnsupportedError
from tensorkiln.torch import _exporter
from tensorkiln.torch._aliases import writes_to_shared_input
from tensorkiln.torch._lowering import lower
from tensorkiln.torch._options import Options
from tensorkiln.torch._program import Program, SavedProgram
from tensorkiln.torch._report import WHOLE_GRAPH, Report

_MAGIC = b"TensorKiln module 1\n"
_CHECKSUM_BYTES = 4


class CompiledModule(torch.nn.Module):
    """A model as it was when it was compiled, for inference on one device. Made by `compile` or `load`."""

    def __init__(self, program: Program, parameters: "_Parameters", results: pytree.TreeSpec) -> None:
        super().__init__()
        self._program = program
        self._calling = parameters
        self._results = results
        self._has_one_result = results.is_leaf()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        program = self._program
        if _is_traced():
            raise UnsupportedError(
                "a compiled module cannot be traced or transformed, as by torch.export or vmap, since "
                "PyTorch does not see what its engines do; use the original model, and compile the result"
            )
        arguments = self._calling.flatten(args, kwargs)
        if problem := program.signature.mismatch(arguments):
            raise InvalidArgumentError(problem)
        if torch.is_grad_enabled() and any(getattr(each, "requires_grad", False) for each in arguments):
            raise InvalidArgumentError(
                "an input requires gradients, which a compiled module cannot give; detach it, or use "
                "torch.no_grad()"
            )
        if forward_ad._current_level >= 0 and any(map(_has_tangent, arguments)):
            raise InvalidArgumentError("an input has a tangent, which a compiled module cannot carry forward")
        if program.mutated and program.mutates_shared_memory(arguments):
            raise InvalidArgumentError("the model writes to an input that shares memory with another")
        results = program.run(arguments)
        return results[0] if self._has_one_result else self._results.unflatten(results)

    @property
    def report(self) -> Report:
        return self._program.report

    @property
    def device(self) -> torch.device:
        return self._program.device

    def save(self, path: str | os.PathLike[str]) -> None:
        """Replaces the file whole or not at all."""
        path = Path(path)
        if not path.parent.is_dir() or path.is_dir():
            raise InvalidArgumentError(f"cannot write {path}: it must name a file in a folder that exists")
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            contents = pickle.dumps(self._saved())
            with draft.open("wb") as file:
                file.writelines([_MAGIC, _checksum(contents), contents])
            draft.replace(path)

    def extra_repr(self) -> str:
        return str(self.report)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, self._saved()

    def _saved(self) -> tuple[Any, ...]:
        return SavedProgram.of(self._program), self._calling, self._results

    def _apply(
        self, convert: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True
    ) -> "CompiledModule":
        """Behind `to`, `cuda` and `half`, which would otherwise do nothing in silence."""
        probe = convert(torch.empty(0, dtype=torch.float32, device=self.device))
        if probe.dtype != torch.float32:
            raise InvalidArgumentError(
                "a compiled module cannot change its types; compile it with precision="
            )
        if probe.device != self.device:
            self._program = SavedProgram.of(self._program).restore(_usable(probe.device))
        return self


def compile(
    model: Callable[..., Any],
    example_inputs: Sequence[Any] | torch.Tensor = (),
    example_kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    **options: Any,
) -> CompiledModule:
    """Compiles a module or a function for the device of its tensors.

    Args:
        example_inputs: Positional arguments. Their types are fixed, and their sizes are tuned for.
        example_kwargs: Keyword arguments.
        dynamic_shapes: Which sizes may vary, as for `torch.export.export`.
        options: `require_full_compilation`, `on_compiled`, and those of `tensorkiln.build`. A sample of
            `calibration` is a tuple of positional arguments, or a dict of arguments by name.
    """
    checked = Options(options)
    if not callable(model):
        raise InvalidArgumentError(f"expected a module or a function, not {type(model).__name__}")
    args, kwargs = _as_arguments(example_inputs), dict(example_kwargs or {})
    module = model if isinstance(model, torch.nn.Module) else _as_module(model)
    # Tracing would take a tensor that is passed twice for one argument.
    args, kwargs = pytree.tree_map_only(torch.Tensor, _exporter.stand_in, (args, kwargs))
    exported = _exporter.export(module, args, kwargs, dynamic_shapes)
    if writes_to_shared_input(exported.graph):
        raise UnsupportedError(
            "the model writes to a buffer that shares memory with another, and a compiled module has a "
            "separate copy of each; use torch.compile"
        )

    parameters = _Parameters(module, args, kwargs)
    samples = [
        parameters.flatten((), each)
        if isinstance(each, Mapping)
        else parameters.flatten(_as_arguments(each), {})
        for each in checked.calibration
    ]
    program = lower(exported, {}, checked, samples)
    for fallback in program.fallbacks:
        if fallback.operator == WHOLE_GRAPH and torch._C._is_any_autocast_enabled():
            raise UnsupportedError(
                f"the whole graph stays in PyTorch ({fallback.reason}), where it would lose the autocast "
                "around it; enter torch.autocast inside the model"
            )
    checked.publish(program.report)
    return CompiledModule(program, parameters, exported.call_spec.out_spec).eval()  # type: ignore[no-any-return]


def load(path: str | os.PathLike[str], device: str | torch.device | None = None) -> CompiledModule:
    """Opens what `CompiledModule.save` wrote, by default on the device that it was on.

    The file is a pickle, so it can run code: open only those that you trust.
    """
    try:
        with Path(path).open("rb") as file:
            if file.read(len(_MAGIC)) != _MAGIC:
                raise InvalidModelError(f"{path} is not a module that this TensorKiln saved")
            checksum, contents = file.read(_CHECKSUM_BYTES), file.read()
    except OSError as error:
        raise InvalidArgumentError(f"cannot read {path}: {error.strerror}") from error
    if checksum != _checksum(contents):
        raise InvalidModelError(f"{path} is damaged")
    try:
        program, parameters, results = pickle.loads(contents)
    except (ImportError, AttributeError) as error:
        raise InvalidModelError(
            f"{path} needs the class of one of its arguments or results: {error}"
        ) from error
    return _restore(program, parameters, results, device)


def _is_traced() -> bool:
    return bool(
        torch._C._is_tracing() or torch._C._are_functorch_transforms_active() or get_proxy_mode() is not None
    )


def _has_tangent(argument: Any) -> bool:
    return isinstance(argument, torch.Tensor) and forward_ad.unpack_dual(argument).tangent is not None


def _checksum(contents: bytes) -> bytes:
    return zlib.crc32(contents).to_bytes(_CHECKSUM_BYTES, "little")


def _restore(
    saved: SavedProgram, parameters: "_Parameters", results: pytree.TreeSpec, device: Any = None
) -> CompiledModule:
    program = saved.restore(_usable(saved.device if device is None else torch.device(device)))
    return CompiledModule(program, parameters, results).eval()  # type: ignore[no-any-return]


def _usable(device: torch.device) -> torch.device:
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type != "cuda" or (device.index or 0) >= torch.cuda.device_count():
        raise DeviceError(f"there is no {device} for engines to run on; load the module with device='cpu'")
    return torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)


def _as_arguments(given: Any) -> tuple[Any, ...]:
    if isinstance(given, torch.Tensor):
        return (given,)
    if not isinstance(given, tuple | list):
        raise InvalidArgumentError(f"expected a tensor or a tuple of arguments, not {type(given).__name__}")
    return tuple(given)


def _as_module(function: Callable[..., Any]) -> torch.nn.Module:
    module = torch.nn.Module()
    module.forward = function
    return module


class _Parameters:
    """Flattens a call's arguments in the order of the example, whether each is passed by name or not."""

    def __init__(self, module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        declared = inspect.signature(module.forward).parameters.values()
        by_position = [each.name for each in declared if each.kind <= each.POSITIONAL_OR_KEYWORD]
        self._by_position = by_position + [f"args[{index}]" for index in range(len(args) - len(by_position))]
        self._names = [*self._by_position[: len(args)], *kwargs]
        self._structure = pytree.tree_structure([*args, *kwargs.values()])
        is_flat = pytree.tree_structure([0] * len(self._names)) == self._structure
        # How many positional arguments need no flattening.
        self._flat_count = len(args) if is_flat and not kwargs else -1

    def flatten(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        if len(args) == self._flat_count and not kwargs:
            return args
        given = dict(zip(self._by_position, args, strict=False)) | dict(kwargs)
        if len(args) + len(kwargs) != len(self._names) or given.keys() != set(self._names):
            raise InvalidArgumentError(
                f"the module was compiled for the arguments {self._names}, but got {len(args)} by position "
                f"and {list(kwargs)} by name"
            )
        leaves, structure = pytree.tree_flatten([given[name] for name in self._names])
        if structure != self._structure:
            raise InvalidArgumentError(f"the arguments {self._names} must be nested as the examples were")
        return leaves  # type: ignore[no-any-return]
