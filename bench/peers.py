"""The other runtimes, each set up as its own documentation advises for latency."""

from collections.abc import Callable
from typing import Any

import torch

from bench import cache
from bench.case import Case
from bench.cpu_peers import CPU_PEERS
from bench.models import MODELS, TextEncoder
from bench.timing import Run

_TORCH_TYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def reference(case: Case) -> Run:
    """The model exactly as it was exported, but in float64, so that its own rounding counts for nothing."""
    module = cache.load_module(case.folder).to(case.target, torch.float64)
    inputs = _torch_inputs(case, torch.float64, torch.contiguous_format)
    return lambda: module(*inputs)


def torch_eager(case: Case) -> Run:
    module, inputs = _tuned_torch(case)
    return lambda: module(*inputs)


def torch_compiled(case: Case, before_first_run: Callable[[], None]) -> Run:
    """Compiles, calls `before_first_run`, then runs once: that is when Inductor and cuDNN time kernels."""
    import torch._inductor.config

    def backend(graph: Any, example_inputs: Any) -> Any:
        compiled = torch._dynamo.lookup_backend("inductor")(graph, example_inputs)
        before_first_run()
        return compiled

    torch._inductor.config.freezing = True
    module, inputs = _tuned_torch(case)
    compiled = torch.compile(module, backend=backend, dynamic=False)
    compiled(*inputs)
    return lambda: compiled(*inputs)


def on_cpu(name: str, case: Case) -> Run:
    inputs = {key: tensor.numpy() for key, tensor in MODELS[case.model].inputs(case.batch).items()}
    return CPU_PEERS[name](cache.onnx_path(case.folder), inputs, case.threads)


def _tuned_torch(case: Case) -> tuple[Any, list[Any]]:
    """The inputs already have the module's type and layout, so PyTorch is not charged for converting them."""
    torch.backends.cudnn.benchmark = True
    dtype = _TORCH_TYPES[case.precision]
    module = cache.load_module(case.folder).to(case.target, dtype).to(memory_format=torch.channels_last)
    if isinstance(module, TextEncoder):
        module.capturable = True
    return module, _torch_inputs(case, dtype, torch.channels_last)


def _torch_inputs(case: Case, dtype: Any, image_format: Any) -> list[Any]:
    tensors = (tensor.to(case.target) for tensor in MODELS[case.model].inputs(case.batch).values())
    return [t.to(dtype, memory_format=image_format) if t.is_floating_point() else t for t in tensors]
