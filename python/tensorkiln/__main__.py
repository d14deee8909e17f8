"""Checks the installation, or says where the package keeps what a C++ program needs."""

import argparse
import sys
from pathlib import Path

import tensorkiln
from tensorkiln._doctor import doctor


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tensorkiln", description=__doc__)
    parser.add_argument("--version", action="version", version=f"TensorKiln {tensorkiln.__version__}")
    wanted = parser.add_mutually_exclusive_group(required=True)
    wanted.add_argument(
        "command", nargs="?", choices=["doctor"], help="say what was found, what is missing and how to get it"
    )
    wanted.add_argument("--cmake-dir", action="store_true", help="print the value for CMake's TensorKiln_DIR")
    if parser.parse_args().command == "doctor":
        return doctor()
    folder = Path(tensorkiln.__file__).parent / "lib" / "cmake" / "TensorKiln"
    if not folder.is_dir():
        parser.error("this package is in a build tree; install it with pip or cmake --install")
    print(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
