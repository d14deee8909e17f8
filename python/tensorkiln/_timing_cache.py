"""Timings that a program keeps for itself."""

import os

from tensorkiln import _native
from tensorkiln._errors import InvalidArgumentError
from tensorkiln._sources import to_path


class TimingCache:
    """The tactics that won their timing, on any number of devices.

    `build(model, timing_cache=cache)` times only what the cache lacks, and adds that at once, so a cancelled
    build has added what it timed. Any number of threads may use one cache.
    """

    def __init__(self, serialized: bytes | bytearray | memoryview = b"") -> None:
        """Empty, or the one that `serialize` gave. Damaged bytes give a warning and an empty cache."""
        if not isinstance(serialized, bytes | bytearray | memoryview):
            raise InvalidArgumentError(
                f"expected bytes, not {type(serialized).__name__}; TimingCache.load reads a file"
            )
        self._native = _native.TimingCache.deserialize(bytes(serialized))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "TimingCache":
        """Reads a file, which must exist. A damaged one gives a warning and an empty cache."""
        cache = cls()
        cache._native = _native.TimingCache.load(to_path(path))
        return cache

    def serialize(self) -> bytes:
        """Equal entries give equal bytes."""
        return self._native.serialize()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Replaces the file whole or not at all."""
        self._native.save(to_path(path))

    def merge_into(self, path: str | os.PathLike[str]) -> None:
        """Adds the entries to those of a file, which need not exist and which others may be adding to."""
        self._native.merge_into(to_path(path))

    def combine(self, other: "TimingCache") -> None:
        """Adds the entries of `other`. The result is the same in whatever order caches are combined."""
        self._native.combine(native_cache(other))

    def clear(self) -> None:
        self._native.clear()

    @property
    def size(self) -> int:
        """The number of entries."""
        return self._native.size()

    @property
    def devices(self) -> tuple[str, ...]:
        """The kinds of device that have entries, such as "cuda:sm_90:132"."""
        return tuple(self._native.devices())

    def __reduce__(self) -> tuple[type["TimingCache"], tuple[bytes]]:
        return type(self), (self.serialize(),)

    def __repr__(self) -> str:
        return f"<tensorkiln.TimingCache of {self.size} entries for {list(self.devices)}>"


def native_cache(cache: object) -> _native.TimingCache:
    if not isinstance(cache, TimingCache):
        raise InvalidArgumentError(f"expected a tensorkiln.TimingCache, not {type(cache).__name__}")
    return cache._native
