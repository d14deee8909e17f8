"""An engine as a step of a PyTorch graph."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from tensorkiln._engine import Engine
from tensorkiln._errors import DeviceError
from tensorkiln._native import View


class EngineCall(torch.nn.Module):
    """`Engine.run` without the checks that tracing has made needless: this is paid at every call.

    `permutations` turn each output back from the order in which it lies in memory.
    """

    def __init__(
        self, engine: Engine, device: torch.device, permutations: Sequence[list[int] | None]
    ) -> None:
        super().__init__()
        self._gpu = device.index if device.type == "cuda" else None
        if self._gpu is not None and engine._device.gpu != self._gpu:
            raise DeviceError(f"the engine is on cuda:{engine._device.gpu}, but the tensors are on {device}")
        self.engine = engine
        self.permutations = list(permutations)
        self._device = device
        self._inputs = [each.name for each in engine.inputs]
        self._output_types = {each.name: getattr(torch, each.dtype) for each in engine.outputs}
        self._fixed_shapes = {each.name: each.shape for each in engine.outputs if -1 not in each.shape}
        self._is_permuted = any(permutations)

    def forward(self, *inputs: Any) -> list[torch.Tensor]:
        stream, is_capturing = None, False
        if self._gpu is not None:
            stream = torch._C._cuda_getCurrentRawStream(self._gpu)
            is_capturing = torch._C._cuda_isCurrentStreamCapturing()

        outputs = dict.fromkeys(self._output_types)

        def allocate(name: str, shape: Sequence[int]) -> View:
            tensor = outputs[name] = torch.empty(shape, dtype=self._output_types[name], device=self._device)
            return View(torch.to_dlpack(tensor))

        # These keep any copies alive until the work is queued.
        views = [View(torch.to_dlpack(self._dense(each))) for each in inputs]
        with self.engine._contexts.lease(stream, is_capturing) as context:
            for name, view in zip(self._inputs, views, strict=True):
                context.set_input(name, view)
            for name in outputs:
                shape = self._fixed_shapes.get(name)
                if shape is None:
                    context.unbind_output(name)
                    shape = tuple(context.output_shape(name))
                if -1 not in shape:
                    context.set_output(name, allocate(name, shape))
            context.enqueue(stream or 0, allocate)

        tensors: list[torch.Tensor] = list(outputs.values())
        if not self._is_permuted:
            return tensors
        pairs = zip(tensors, self.permutations, strict=True)
        return [tensor if axes is None else tensor.permute(axes) for tensor, axes in pairs]

    def extra_repr(self) -> str:
        return f"{len(self.engine.layers)} layers on {self.engine.device}"

    def _dense(self, value: Any) -> torch.Tensor:
        if isinstance(value, torch.Tensor):
            return value if value.is_contiguous() and not value.is_neg() else value.resolve_neg().contiguous()
        dtype = torch.float32 if isinstance(value, float) else None
        return torch.full((), value, dtype=dtype, device=self._device)


@contextlib.contextmanager
def on_device(device: torch.device) -> Iterator[None]:
    """Within this, the target "cuda" means `device`."""
    if device.type != "cuda":
        yield
        return
    with torch.cuda.device(device):
        # PyTorch binds a thread to the device's context only when it first needs to.
        torch.cuda.mem_get_info()
        yield
