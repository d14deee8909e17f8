import os
from pathlib import Path

from tensorkiln import _native


def load_plugin_library(path: str | os.PathLike[str]) -> None:
    """Registers the custom operators of a shared library, for every later build and load."""
    _native.load_plugin_library(Path(path))
