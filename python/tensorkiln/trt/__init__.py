"""TensorRT 10's Python interface, on TensorKiln. docs/tensorrt.md says what differs.

from tensorkiln import trt

`install()` and `python -m tensorkiln.trt script.py` make `import tensorrt` give this module.
"""

import sys as _sys

from tensorkiln import _trt
from tensorkiln._trt import *  # noqa: F403
from tensorkiln._trt_values import Dims as Dims
from tensorkiln._trt_values import Dims2 as Dims2
from tensorkiln._trt_values import Dims3 as Dims3
from tensorkiln._trt_values import Dims4 as Dims4
from tensorkiln._trt_values import DimsHW as DimsHW
from tensorkiln._trt_values import Permutation as Permutation
from tensorkiln._trt_values import PluginField as PluginField
from tensorkiln._trt_values import PluginFieldCollection as PluginFieldCollection
from tensorkiln._trt_values import Weights as Weights
from tensorkiln._trt_values import nptype as nptype
from tensorkiln._trt_values import volume as volume
from tensorkiln.trt._callbacks import IInt8EntropyCalibrator as IInt8EntropyCalibrator
from tensorkiln.trt._callbacks import IInt8EntropyCalibrator2 as IInt8EntropyCalibrator2
from tensorkiln.trt._callbacks import IInt8LegacyCalibrator as IInt8LegacyCalibrator
from tensorkiln.trt._callbacks import IInt8MinMaxCalibrator as IInt8MinMaxCalibrator
from tensorkiln.trt._callbacks import Logger as Logger
from tensorkiln.trt._callbacks import Profiler as Profiler

__version__: str = _trt.version

float32 = _trt.DataType.FLOAT
float16 = _trt.DataType.HALF
bfloat16 = _trt.DataType.BF16
fp8 = _trt.DataType.FP8
fp4 = _trt.DataType.FP4
e8m0 = _trt.DataType.E8M0
int64 = _trt.DataType.INT64
int32 = _trt.DataType.INT32
int8 = _trt.DataType.INT8
int4 = _trt.DataType.INT4
uint8 = _trt.DataType.UINT8
bool = _trt.DataType.BOOL

# TensorRT 8's names.
ResizeMode = _trt.InterpolationMode
SliceMode = _trt.SampleMode


def install() -> None:
    """Makes `import tensorrt` give this module, in this process."""
    this = _sys.modules[__name__]
    if _sys.modules.setdefault("tensorrt", this) is not this:
        raise ImportError("tensorrt has been imported already, so call tensorkiln.trt.install() earlier")
