"""The compiler, the old runtimes and the Pythons that wheels are built with, all from conda-forge."""

import os
import shutil
import subprocess
from importlib import metadata
from pathlib import Path

PLATFORM = "manylinux_2_28_x86_64"
# The last one's wheel has the stable ABI, and serves every later Python.
PYTHONS = ("3.10", "3.11", "3.12")

CHECKOUT = Path(__file__).parents[1]
_ROOT = CHECKOUT / "build" / "toolchain"
_TRIPLE = "x86_64-conda-linux-gnu"
OLD_C_RUNTIME = _ROOT / "compiler" / _TRIPLE / "sysroot" / "lib64"
OLD_CXX_RUNTIME = _ROOT / "runtime" / "lib"

# By Debian package, its name in /usr/include. A release uses the headers that the tests were built with.
_HEADERS = {
    "libflatbuffers-dev": "flatbuffers",
    "libfmt-dev": "fmt",
    "libhwy-dev": "hwy",
    "libprotozero-dev": "protozero",
    "libxxhash-dev": "xxhash.h",
    "nlohmann-json3-dev": "nlohmann",
}


def install() -> None:
    _create("compiler", "gxx_impl_linux-64=12.4", "sysroot_linux-64=2.28")
    # GCC 7 has the newest symbol versions that the platform allows.
    _create("runtime", "--no-deps", "libstdcxx-ng=7.5", "libgcc-ng=7.5")
    for version in PYTHONS:
        _create(f"python{version}", f"python={version}", "pip")
    _write_link_files(_emptied("link"))
    _link_headers(_emptied("include"))
    _collect_licenses(_emptied("licenses"))


def python(version: str) -> Path:
    return _ROOT / f"python{version}" / "bin" / "python"


def build_environment(scratch: Path) -> dict[str, str]:
    """The variables with which pip builds by this toolchain, in a folder under `scratch`."""
    foreign = {"CMAKE_ARGS", "CPATH", "CXXFLAGS", "LDFLAGS", "LIBRARY_PATH", "PYTHONPATH"}
    return {name: value for name, value in os.environ.items() if name not in foreign} | {
        "KILN_TOOLCHAIN": str(_ROOT),
        "CMAKE_TOOLCHAIN_FILE": str(Path(__file__).with_name("toolchain.cmake")),
        # Paths from the build folder to the sources are then always the same, so builds share their objects.
        "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
        "CCACHE_BASEDIR": str(scratch),
        "SKBUILD_BUILD_DIR": "build",
        "TMPDIR": str(scratch),
        # Or pip would reuse the wheel that it made of an earlier sdist at the same path.
        "PIP_NO_CACHE_DIR": "1",
    }


def _create(name: str, *specification: str) -> None:
    stamp = _ROOT / name / "specification"
    wanted = " ".join(specification)
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"release: installing {wanted}", flush=True)
    shutil.rmtree(stamp.parent, ignore_errors=True)
    create = ["micromamba", "create", "--quiet", "--yes", "--override-channels", "--channel", "conda-forge"]
    subprocess.run([*create, "--prefix", stamp.parent, *specification], check=True)
    stamp.write_text(wanted)


def _emptied(name: str) -> Path:
    folder = _ROOT / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return folder


def _write_link_files(folder: Path) -> None:
    """Makes the linker take what it can from the old C++ runtime, and only the rest from the static one.

    A wholly static runtime would give each library its own exceptions in flight, locales and error
    categories, apart from those of the program that links it.
    """
    (folder / "libstdc++.so").write_text(f'INPUT("{OLD_CXX_RUNTIME}/libstdc++.so.6" -l:libstdc++.a)\n')
    (folder / "libgcc_s.so").write_text(f'INPUT("{OLD_CXX_RUNTIME}/libgcc_s.so.1" -lgcc)\n')
    compiler = _ROOT / "compiler" / "bin" / f"{_TRIPLE}-g++"
    (folder / "specs").write_bytes(subprocess.check_output([compiler, "-dumpspecs"]))


def _link_headers(folder: Path) -> None:
    """The whole of /usr/include would hide the old C library's headers."""
    for name in _HEADERS.values():
        (folder / name).symlink_to(Path("/usr/include", name).resolve(strict=True))


def _collect_licenses(folder: Path) -> None:
    """These libraries are compiled in, and their licences ask that the notices go with them."""
    for package in _HEADERS:
        shutil.copyfile(f"/usr/share/doc/{package}/copyright", folder / package.removesuffix("-dev"))
    for file in metadata.files("nanobind") or []:
        if file.name == "LICENSE":
            (folder / "nanobind").write_text(file.read_text())
        elif file.name == "robin_map.h":
            (folder / "robin-map").write_text(file.read_text().partition("#ifndef")[0])
