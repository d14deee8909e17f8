"""Runs a Python program in which `import tensorrt` gives tensorkiln.trt."""

import runpy
import shutil
import sys
from pathlib import Path

from tensorkiln import trt

_USAGE = "usage: python -m tensorkiln.trt (SCRIPT | COMMAND | -m MODULE) [ARGUMENT...]"


def main() -> None:
    arguments = sys.argv[1:]
    if arguments in ([], ["-m"], ["-h"], ["--help"]):
        sys.exit(_USAGE)
    trt.install()
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
        return
    script = arguments[0] if Path(arguments[0]).is_file() else shutil.which(arguments[0])
    if script is None:
        sys.exit(f"there is no script or command '{arguments[0]}'\n{_USAGE}")
    sys.argv = [script, *arguments[1:]]
    sys.path[0] = str(Path(script).resolve().parent)
    runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    main()
