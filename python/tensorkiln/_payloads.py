"""Arrays by name in the body of an HTTP message: as JSON, or in NumPy's .npz format."""

import io
import json
import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorkiln._batching import Arrays
from tensorkiln._errors import InvalidArgumentError
from tensorkiln._frameworks import NUMPY
from tensorkiln._info import TensorInfo

NPZ = "application/x-npz"


def from_json(body: bytes, inputs: Sequence[TensorInfo]) -> Arrays:
    try:
        given = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"the body is not JSON: {error}") from None
    types = {each.name: each.dtype for each in inputs}
    if not isinstance(given, dict) or given.keys() != types.keys():
        raise InvalidArgumentError(f"the body must be an object with the keys {list(types)}")
    return {name: _to_array(name, given[name], dtype) for name, dtype in types.items()}


def from_npz(body: bytes) -> Arrays:
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(body), allow_pickle=False) as archive:
            return dict(archive)
    except Exception as error:  # Each decompressor, and the parser of headers, has exceptions of its own.
        raise InvalidArgumentError(f"the body is not an .npz file of numbers: {error}") from None


def to_npz(arrays: Arrays) -> bytes:
    # np.savez would take an array named "file" for its own argument.
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(np.float32) if array.dtype.name == "bfloat16" else array)
    return buffer.getvalue()


def _to_array(name: str, lists: Any, dtype: str) -> NDArray[Any]:
    """JSON has no types, so floats are rounded. Nothing else may change."""
    problem = InvalidArgumentError(f"input {name!r} must be lists of equal length that hold {dtype} values")
    try:
        exact = np.array(lists)
    except ValueError:
        raise problem from None
    if exact.dtype.kind not in "biuf":
        raise problem
    if "float" in dtype:
        return exact.astype(NUMPY.empty(dtype, ()).dtype)
    if exact.dtype.kind == "f":
        # NumPy makes floats of a mix of types, which rounds large integers.
        exact = np.array(lists, object)
    try:
        array: NDArray[Any] = exact.astype(dtype)
    except (OverflowError, ValueError):
        raise problem from None
    if not np.array_equal(array, exact):
        raise problem
    return array
