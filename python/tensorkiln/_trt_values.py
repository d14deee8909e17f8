"""The value types of tensorkiln.trt, which its extension converts to and from."""

import ctypes
import importlib
import math
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from tensorkiln._trt import DataType, PluginFieldType

_NUMPY_NAMES = {
    DataType.FLOAT: "float32",
    DataType.HALF: "float16",
    DataType.INT8: "int8",
    DataType.INT32: "int32",
    DataType.INT64: "int64",
    DataType.UINT8: "uint8",
    DataType.BOOL: "bool",
}
# Those of the package ml_dtypes.
_EXTRA_NAMES = {DataType.BF16: "bfloat16", DataType.FP8: "float8_e4m3fn", DataType.E8M0: "float8_e8m0fnu"}
_TYPES_BY_NAME = {name: dtype for dtype, name in (_NUMPY_NAMES | _EXTRA_NAMES).items()}


def nptype(trt_type: DataType) -> Any:
    """The NumPy type of the same elements."""
    if trt_type not in _NUMPY_NAMES:
        raise TypeError(f"NumPy has no type for {trt_type}")
    return np.dtype(_NUMPY_NAMES[trt_type]).type


def volume(iterable: Iterable[int]) -> int:
    return math.prod(iterable)


class _Integers(list[int]):
    """A list that is equal to any sequence of its integers, and whose slices are tuples."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        return tuple(self)[index]

    def __repr__(self) -> str:
        return repr(tuple(self))


class Permutation(_Integers):
    """An order of axes."""


class Dims(_Integers):
    """A shape, with -1 for a dynamic size. Any sequence of integers may be given in its place."""

    MAX_DIMS = 8


class _DimsOfRank(Dims):
    _rank: int

    def __init__(self, *sizes: Any) -> None:
        super().__init__(sizes[0] if len(sizes) == 1 else sizes or [0] * self._rank)
        if len(self) != self._rank:
            raise ValueError(f"{type(self).__name__} has {self._rank} sizes, not {len(self)}")


class Dims2(_DimsOfRank):
    _rank = 2


class Dims3(_DimsOfRank):
    _rank = 3


class Dims4(_DimsOfRank):
    _rank = 4


class DimsHW(Dims2):
    h = property(lambda self: self[0], lambda self, size: self.__setitem__(0, size))
    w = property(lambda self: self[1], lambda self, size: self.__setitem__(1, size))


class Weights:
    """The elements of an array, not copied if it is contiguous; or `count` elements at an address."""

    dtype: DataType
    size: int
    address: int

    @overload
    def __init__(self, a: "WeightsLike | DataType" = None, /) -> None: ...
    @overload
    def __init__(self, type: DataType, ptr: int, count: int) -> None: ...
    def __init__(self, type: Any = None, ptr: int = 0, count: int = 0) -> None:
        self._owner: object = None
        if type is None or isinstance(type, DataType):
            self.dtype, self.address, self.size = type or DataType.FLOAT, ptr, count
        elif isinstance(type, Weights):
            self.dtype, self.address, self.size, self._owner = type.dtype, type.address, type.size, type
        else:
            self._adopt(np.ascontiguousarray(type))

    def _adopt(self, array: NDArray[Any]) -> None:
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        if array.dtype.name not in _TYPES_BY_NAME or not array.dtype.isnative:
            raise TypeError(f"weights cannot have the type {array.dtype}")
        self.dtype, self.size, self._owner = _TYPES_BY_NAME[array.dtype.name], array.size, array
        self.address = array.ctypes.data

    @property
    def nbytes(self) -> int:
        return math.ceil(self.size * self.dtype.itemsize)

    def __len__(self) -> int:
        return self.size

    def numpy(self) -> NDArray[Any]:
        """A flat view of weights in host memory. Packed types appear as bytes."""
        if self.dtype in _EXTRA_NAMES:
            dtype = getattr(importlib.import_module("ml_dtypes"), _EXTRA_NAMES[self.dtype])
        else:
            dtype = _NUMPY_NAMES.get(self.dtype, "uint8")
        if not self.address:
            return np.empty(0, dtype)
        memory: Any = (ctypes.c_byte * self.nbytes).from_address(self.address)
        memory.owner = self
        return np.frombuffer(memory, dtype)


WeightsLike: TypeAlias = Weights | NDArray[Any] | None

_FIELD_ITEM_SIZES = {
    PluginFieldType.FLOAT16: 2,
    PluginFieldType.BF16: 2,
    PluginFieldType.INT16: 2,
    PluginFieldType.FLOAT32: 4,
    PluginFieldType.INT32: 4,
    PluginFieldType.FLOAT64: 8,
    PluginFieldType.INT64: 8,
    PluginFieldType.DIMS: 72,
}


class PluginField:
    """A named array or text for a plugin's creator."""

    def __init__(
        self, name: str = "", data: Any = None, type: PluginFieldType = PluginFieldType.UNKNOWN
    ) -> None:
        self.name = name
        self.type = type
        if isinstance(data, str):
            data = data.encode()
        self.data = data if isinstance(data, bytes) else np.ascontiguousarray([] if data is None else data)

    @property
    def size(self) -> int:
        nbytes = len(self.data) if isinstance(self.data, bytes) else self.data.nbytes
        return nbytes // _FIELD_ITEM_SIZES.get(self.type, 1)


class PluginFieldCollection(list[PluginField]):
    """The fields that a plugin is created from."""
