"""A built network, and running it."""

import functools
import numbers
import os
from collections.abc import Mapping
from typing import Any, Literal

from numpy.typing import NDArray

from tensorkiln import _native
from tensorkiln._arguments import HOST, Arguments, view_of_weight
from tensorkiln._contexts import ContextPool
from tensorkiln._errors import InvalidArgumentError
from tensorkiln._frameworks import NUMPY
from tensorkiln._info import LayerInfo, LayerTensor, LayerTime, MemoryUse, TensorInfo
from tensorkiln._sources import Source, to_path, to_source


class Engine:
    """An optimised network on one device, made by `build` or `load`. Any number of threads may run it."""

    def __init__(self, native: _native.Engine, profile: int = 0) -> None:
        self._native = native
        self._profile = profile
        self._device = native.device()
        self._inputs = {row[0]: TensorInfo(*row[:2], *map(tuple, row[2:])) for row in native.inputs(profile)}
        self._outputs = {
            row[0]: TensorInfo(*row[:2], *map(tuple, row[2:])) for row in native.outputs(profile)
        }
        self._contexts = ContextPool(functools.partial(native.create_context, profile))

    def run(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Runs one inference, and returns every output by name, in the inputs' framework and on their device.

        With arrays in host memory it waits for the outputs. With PyTorch or CuPy arrays on the GPU it reads
        them in place and only queues work in that framework's current stream, which may be capturing a CUDA
        graph; the engine must outlive such a graph.

        Args:
            inputs: An array for each input, of exactly the model's type.
            outputs: Arrays to write some or all of the outputs into, in place of new ones.
        """
        arguments = self._arguments(inputs, {} if outputs is None else outputs)
        stream = arguments.framework.stream()
        with self._contexts.lease(stream, arguments.framework.is_capturing()) as context:
            if arguments.gpu != self._device.gpu:
                for name, array in context.run(arguments.input_views).items():
                    arguments.adopt(name, array)
            else:
                arguments.bind(context)
                context.enqueue(stream or 0, arguments.output)
                if stream is None and arguments.gpu != HOST:
                    self._device.synchronize()
        return arguments.results()

    def time_layers(self, inputs: Mapping[str, Any]) -> list[LayerTime]:
        """Runs one inference, waits for it, and gives the time of each layer."""
        arguments = self._arguments(inputs, {})
        if arguments.gpu != self._device.gpu:
            arguments.upload()
        stream = arguments.framework.stream()
        with self._contexts.lease(stream, capturing=False) as context:
            arguments.bind(context)
            return [LayerTime(*row) for row in context.time_layers(stream or 0, arguments.output)]

    def report(self, inputs: Mapping[str, Any] | None = None, *, timed: bool = True, title: str = "") -> str:
        """A self-contained page of HTML on the layers, their graph and times, and the memory plan.

        Args:
            inputs: Arrays in host memory to time it on. Without them, some are made up at the tuned shapes.
            timed: With False, nothing is run and the page describes the tuned shapes.
            title: The page's heading.
        """
        arguments = None if inputs is None else self._arguments(inputs, {})
        if arguments is not None and arguments.gpu != HOST:
            raise InvalidArgumentError("the inputs of a report must be in host memory")
        views = {} if arguments is None else arguments.input_views
        return self._native.report(views, self._profile, bool(timed), str(title).encode(errors="replace"))

    def with_profile(self, index: int) -> "Engine":
        """The same engine, running and describing another optimisation profile.

        It shares the weights and has activation memory of its own, so keep it rather than ask again.
        """
        if not isinstance(index, numbers.Integral) or not 0 <= index < self.profile_count:
            raise InvalidArgumentError(
                f"the engine has no profile {index!r}; it has {self.profile_count}, counted from 0"
            )
        return Engine(self._native, int(index))

    def refitted(self, weights: Mapping[str, Any] | Source) -> "Engine":
        """An engine with other weights, made without timing or compiling. This one keeps its own.

        Args:
            weights: Arrays in host memory for any of `self.weights`, each of the same type and shape. Or an
                ONNX model, as a path or bytes, that differs from the original only in its weights.
        """
        if not isinstance(weights, Mapping):
            return Engine(self._native.refitted_from(to_source(weights)), self._profile)
        views = {str(name): view_of_weight(name, array, self._device) for name, array in weights.items()}
        return Engine(self._native.refitted(views), self._profile)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Replaces the file whole or not at all."""
        self._native.save(to_path(path))

    def serialize(self) -> bytes:
        """The contents of the file that `save` writes."""
        return self._native.serialize()

    @property
    def profile_count(self) -> int:
        return self._native.profile_count()

    @property
    def profile_index(self) -> int:
        """The optimisation profile that it runs and describes."""
        return self._profile

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return tuple(self._inputs.values())

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return tuple(self._outputs.values())

    @property
    def layers(self) -> tuple[LayerInfo, ...]:
        def tensors(rows: list[tuple[str, list[int], str]]) -> tuple[LayerTensor, ...]:
            return tuple(LayerTensor(dtype, tuple(shape), description) for dtype, shape, description in rows)

        rows = self._native.layers(self._profile)
        return tuple(
            LayerInfo(*row[:3], tuple(row[3]), tensors(row[4]), tensors(row[5]), *row[6:]) for row in rows
        )

    @property
    def is_refittable(self) -> bool:
        """Whether it was built with `refit=True`, which `weights` and `refitted` need."""
        return self._native.is_refittable()

    @property
    def weights(self) -> dict[str, NDArray[Any]]:
        """The weights that may be replaced, by their names in the model, as read-only arrays."""
        arrays = {name: NUMPY.from_numpy(array, dtype) for name, dtype, array in self._native.weights()}
        for array in arrays.values():
            array.flags.writeable = False
        return arrays

    @property
    def memory_use(self) -> MemoryUse:
        return MemoryUse(*self._native.memory_use(self._profile))

    @property
    def target(self) -> Literal["cpu", "cuda"]:
        return "cpu" if self._device.gpu == HOST else "cuda"

    @property
    def device(self) -> str:
        """The processor's name."""
        return self._device.description

    def __repr__(self) -> str:
        return f"<tensorkiln.Engine {list(self._inputs)} -> {list(self._outputs)} on {self.device}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Where it is unpickled, it is loaded for that machine's best device."""
        return _unpickle, (self.serialize(), self._profile)

    def __copy__(self) -> "Engine":
        return self

    def __deepcopy__(self, memo: object) -> "Engine":
        return self

    def _arguments(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Arguments:
        return Arguments(self._device, self._inputs, self._outputs, inputs, outputs)


def _unpickle(contents: bytes, profile: int) -> Engine:
    from tensorkiln._build import load  # It imports this module.

    return load(contents).with_profile(profile)
