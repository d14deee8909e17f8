"""An inference compiler and runtime for NVIDIA GPUs and CPUs.

engine = tensorkiln.build("model.onnx", precision="fp16", shapes={"x": (1, 3, 224, 224)})
outputs = engine.run({"x": image})
"""

from tensorkiln import _native
from tensorkiln._build import build, load
from tensorkiln._engine import Engine
from tensorkiln._errors import (
    DeviceError,
    Error,
    InternalError,
    InvalidArgumentError,
    InvalidModelError,
    OutOfMemoryError,
    UnsupportedError,
)
from tensorkiln._info import LayerInfo, LayerTensor, LayerTime, MemoryUse, TensorInfo
from tensorkiln._plugins import load_plugin_library
from tensorkiln._timing_cache import TimingCache

__version__: str = _native.version()

__all__ = [
    "DeviceError",
    "Engine",
    "Error",
    "InternalError",
    "InvalidArgumentError",
    "InvalidModelError",
    "LayerInfo",
    "LayerTensor",
    "LayerTime",
    "MemoryUse",
    "OutOfMemoryError",
    "TensorInfo",
    "TimingCache",
    "UnsupportedError",
    "build",
    "load",
    "load_plugin_library",
]
