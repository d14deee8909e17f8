"""Runs PyTorch models in TensorKiln's engines.

fast = torch.compile(model, backend="tensorkiln")
fast = tensorkiln.torch.compile(model, (images,), precision="fp16")  # ahead of time
"""

try:
    import onnxscript  # noqa: F401
    import torch
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"tensorkiln.torch needs the package {error.name}; install tensorkiln[torch]", name=error.name
    ) from error

from tensorkiln.torch._backend import backend
from tensorkiln.torch._module import CompiledModule, compile, load
from tensorkiln.torch._report import Fallback, Report

__all__ = ["CompiledModule", "Fallback", "Report", "backend", "compile", "load"]

# An installed package is known by its entry point, and PyTorch refuses a name twice.
if "tensorkiln" not in torch.compiler.list_backends():
    torch._dynamo.register_backend(backend, name="tensorkiln")
