import os

from tensorkiln import _native
from tensorkiln._sources import to_path


def load_plugin_library(path: str | os.PathLike[str]) -> None:
    """Registers the custom operators of a shared library, for every later build and load."""
    _native.load_plugin_library(to_path(path))
