"""Says where the package keeps what a C++ program needs."""

import argparse
from pathlib import Path

import tensorkiln


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tensorkiln", description=__doc__)
    parser.add_argument("--version", action="version", version=f"TensorKiln {tensorkiln.__version__}")
    parser.add_argument("--cmake-dir", action="store_true", help="print the value for CMake's TensorKiln_DIR")
    if not parser.parse_args().cmake_dir:
        parser.error("nothing was asked for")
    folder = Path(tensorkiln.__file__).parent / "lib" / "cmake" / "TensorKiln"
    if not folder.is_dir():
        parser.error("this package is in a build tree; install it with pip or cmake --install")
    print(folder)


if __name__ == "__main__":
    main()
