"""The arrays of one run: checks those that the caller passed, and makes the missing outputs."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from tensorkiln._errors import Error, InvalidArgumentError
from tensorkiln._frameworks import NUMPY, DLPack, Framework, framework_of
from tensorkiln._info import TensorInfo
from tensorkiln._native import Context, Device, View

HOST = -1


class Arguments:
    """Keeps every array of a run alive. The first one decides the framework of the outputs."""

    def __init__(
        self,
        device: Device,
        input_infos: Mapping[str, TensorInfo],
        output_infos: Mapping[str, TensorInfo],
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any],
    ) -> None:
        _check_names("input", inputs, input_infos)
        _check_names("output", outputs, output_infos)
        if len(inputs) < len(input_infos):
            missing = ", ".join(repr(name) for name in input_infos if name not in inputs)
            raise InvalidArgumentError(f"no array was given for input {missing}")

        self._device = device
        self._output_infos = output_infos
        self._first: str | None = None
        self.framework: Framework = NUMPY
        self.gpu = HOST
        self.input_views = {
            name: self._admit("input", info, inputs[name]) for name, info in input_infos.items()
        }
        self._given = dict(outputs)
        self._made: dict[str, Any] = {}
        self._output_views: dict[str, View] = {}
        for name, array in outputs.items():
            view = self._admit("output", output_infos[name], array)
            self._check_separate(name, view)
            self._output_views[name] = view

    def upload(self) -> None:
        """Replaces inputs in host memory with copies on the engine's GPU."""
        self.framework, self.gpu = DLPack(self._device, on_host=False), self._device.gpu
        for name, view in self.input_views.items():
            self.input_views[name] = View(self.framework.empty(view.dtype, view.shape))
            self._device.copy(self.input_views[name], view)

    def bind(self, context: Context) -> None:
        """Leaves the outputs whose shapes depend on data for the context to ask `output` for."""
        for name, view in self.input_views.items():
            context.set_input(name, view)
        for name in self._output_infos:
            context.unbind_output(name)
            shape = context.output_shape(name)
            if -1 not in shape:
                context.set_output(name, self.output(name, shape))

    def output(self, name: str, shape: list[int]) -> View:
        view = self._output_views.get(name)
        if view is None:
            self._made[name] = self.framework.empty(self._output_infos[name].dtype, shape)
            view = self._output_views[name] = self.framework.view(self._made[name])
        if view.shape != shape:
            raise InvalidArgumentError(
                f"output {name!r} has shape {tuple(shape)}, but its array has shape {tuple(view.shape)}"
            )
        return view

    def adopt(self, name: str, array: NDArray[Any]) -> None:
        """Takes an output that was computed into host memory of its own."""
        if name in self._given:
            self._device.copy(self.output(name, list(array.shape)), View(array))
        else:
            self._made[name] = self.framework.from_numpy(array, self._output_infos[name].dtype)

    def results(self) -> dict[str, Any]:
        return {
            name: self._given[name] if name in self._given else self.framework.finish(self._made[name])
            for name in self._output_infos
        }

    def _admit(self, role: str, info: TensorInfo, array: Any) -> View:
        label = f"{role} {info.name!r}"
        framework = framework_of(array, self._device)
        try:
            view = framework.view(framework.dense(array) if role == "input" else array)
            gpu = view.gpu
        except (Error, TypeError, ValueError, BufferError, AttributeError) as error:
            found = getattr(array, "dtype", type(array).__name__)
            raise InvalidArgumentError(
                f"{label} must be an array of {info.dtype} in host or CUDA memory, not {found}"
            ) from error
        if view.dtype != info.dtype:
            raise InvalidArgumentError(f"{label} must have type {info.dtype}, not {view.dtype}")
        if not view.is_dense:
            raise InvalidArgumentError(f"{label} must be contiguous in row-major order")
        if role == "output" and framework is NUMPY and not array.flags.behaved:
            raise InvalidArgumentError(f"{label} must be writable and aligned")
        self._check_place(label, framework, gpu)
        return view

    def _check_place(self, label: str, framework: Framework, gpu: int) -> None:
        if gpu not in (HOST, self._device.gpu):
            raise InvalidArgumentError(
                f"{label} is on {_place(gpu)}, but the engine runs on {_place(self._device.gpu)}"
            )
        if self._first is None:
            self._first, self.framework, self.gpu = label, framework, gpu
        elif gpu != self.gpu:
            raise InvalidArgumentError(
                f"{label} is on {_place(gpu)}, but {self._first} is on {_place(self.gpu)}; move one of them"
            )
        elif gpu != HOST and framework.name != self.framework.name:
            raise InvalidArgumentError(
                f"{label} is a {framework.name} array, but {self._first} is a {self.framework.name} array; "
                "they would not share a stream"
            )

    def _check_separate(self, name: str, view: View) -> None:
        for role, others in (("input", self.input_views), ("output", self._output_views)):
            for other_name, other in others.items():
                end = min(view.address + view.nbytes, other.address + other.nbytes)
                if max(view.address, other.address) < end:
                    raise InvalidArgumentError(f"output {name!r} shares memory with {role} {other_name!r}")


def view_of_weight(name: str, array: Any, device: Device) -> View:
    try:
        framework = framework_of(array, device)
        view = framework.view(framework.dense(array))
    except (Error, TypeError, ValueError, BufferError, AttributeError) as error:
        found = getattr(array, "dtype", type(array).__name__)
        raise InvalidArgumentError(f"the weight {name!r} must be an array of numbers, not {found}") from error
    if view.gpu != HOST or not view.is_dense:
        raise InvalidArgumentError(f"the weight {name!r} must be in host memory, in row-major order")
    return view


def _check_names(role: str, arrays: object, known: Mapping[str, TensorInfo]) -> None:
    if not isinstance(arrays, Mapping):
        raise InvalidArgumentError(
            f"{role}s must be a dict with keys from {list(known)}, not {type(arrays).__name__}"
        )
    for name in arrays:
        if name not in known:
            raise InvalidArgumentError(f"there is no {role} {name!r}; the {role}s are {list(known)}")


def _place(gpu: int) -> str:
    return "the CPU" if gpu == HOST else f"cuda:{gpu}"
