"""Files that a caller names, and models or engines that are given as a path or as bytes."""

import os
import reprlib
from pathlib import Path
from typing import TypeAlias

from tensorkiln._errors import InvalidArgumentError

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview


def to_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
        raise InvalidArgumentError(f"expected the path of a file or folder, not {reprlib.repr(path)}")
    return Path(os.fsdecode(path))


def to_source(source: object) -> Path | bytes:
    if isinstance(source, str | os.PathLike):
        return to_path(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    hint = "; pass its SerializeToString()" if hasattr(source, "SerializeToString") else ""
    raise InvalidArgumentError(f"expected a path or bytes, not {type(source).__name__}{hint}")
