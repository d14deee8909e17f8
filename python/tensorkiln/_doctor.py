"""Says what this machine has of the things that TensorKiln can use, and how to get the rest."""

import ctypes
import os
import platform
import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Literal

import numpy as np

import tensorkiln

_PACKAGE = Path(tensorkiln.__file__).parent
_OLDEST_GPU_FOR_13 = 75


@dataclass(frozen=True)
class Finding:
    """What is "missing" is optional here. What is "broken" keeps this machine's hardware from being used."""

    subject: str
    state: Literal["ok", "missing", "broken"]
    detail: str
    remedy: str = ""


@dataclass(frozen=True)
class _Driver:
    """`capability` is that of the first GPU, or None without one."""

    version: int
    capability: int | None

    @property
    def needs_12(self) -> bool:
        return self.version < 13000 or (self.capability or _OLDEST_GPU_FOR_13) < _OLDEST_GPU_FOR_13


def doctor() -> int:
    """Prints the findings, and returns the exit status."""
    print(f"TensorKiln {tensorkiln.__version__} in {_PACKAGE}")
    print(f"Python {platform.python_version()} on {platform.platform()}\n")
    findings = list(_examine())
    for each in findings:
        print(f"{each.state:<9}{each.subject:<15}{each.detail}")
        if each.remedy:
            print(f"{'':<24}{each.remedy}")
    return int(any(each.state == "broken" for each in findings))


def _examine() -> Iterator[Finding]:
    yield _try_engine("CPU", "cpu", "broken")
    driver = _find_driver()
    has_gpu = driver is not None and driver.capability is not None
    if driver is None:
        remedy = "Only a GPU needs it: install release 525 or later, or start the container with --gpus all"
        yield Finding("NVIDIA driver", "missing", "libcuda.so.1 was not found", remedy)
    else:
        yield Finding(
            "NVIDIA driver", "ok", f"for CUDA {driver.version // 1000}.{driver.version % 1000 // 10}"
        )
    yield _try_engine("GPU", "cuda", "broken" if has_gpu else "missing")
    if not has_gpu:
        yield _try_compiling()

    extra, majors = ("cuda12", [12]) if driver and driver.needs_12 else ("cuda", [13, 12])
    optional = "its kernels then compete with TensorKiln's own"
    for subject, files, package, purpose in [
        ("NVRTC", [f"libnvrtc.so.{major}" for major in majors], extra, "building for a GPU needs it"),
        ("cuBLASLt", [f"libcublasLt.so.{major}" for major in majors], f"{extra}-libs", optional),
        ("cuDNN", ["libcudnn.so.9"], f"{extra}-libs", optional),
    ]:
        if path := next(filter(None, map(_find_library, files)), None):
            yield Finding(subject, "ok", path)
        else:
            remedy = f'pip install "tensorkiln[{package}]": {purpose}'
            yield Finding(subject, "missing", f"{' or '.join(files)} was not found", remedy)

    yield _find_extra("PyTorch", "torch", ["torch", "onnxscript"])
    yield _find_extra("Ray", "ray", ["ray", "starlette", "pyarrow"])


def _try_engine(subject: str, target: str, failure: Literal["missing", "broken"]) -> Finding:
    x = np.arange(4, dtype=np.float32)
    try:
        engine = tensorkiln.build(_negation(len(x)), target, tactic_sources=(), disk_cache=False)
        y = engine.run({"x": x})["y"]
    except tensorkiln.Error as error:
        return Finding(subject, failure, str(error))
    if not np.array_equal(y, -x):
        return Finding(subject, "broken", f"{engine.device} gave a wrong answer", "Please report this")
    return Finding(subject, "ok", f"{engine.device}: built and ran an engine")


def _try_compiling() -> Finding:
    """This also tells whether the package has its CUDA back end."""
    try:
        tensorkiln.build(_negation(4), "cuda:sm_80", tactic_sources=(), disk_cache=False)
    except tensorkiln.Error as error:
        return Finding("CUDA back end", "missing", str(error))
    return Finding("CUDA back end", "ok", "built an engine for a GPU elsewhere")


def _negation(size: int) -> bytes:
    """The ONNX model y = -x, written without the package onnx. The numbers are the fields of onnx.proto."""

    def field(number: int, value: int | bytes) -> bytes:
        if isinstance(value, int):
            return bytes([number << 3, value])
        return bytes([number << 3 | 2, len(value)]) + value

    vector_of_floats = field(2, field(1, field(1, 1) + field(2, field(1, field(1, size)))))
    node = field(1, b"x") + field(2, b"y") + field(4, b"Neg")
    ends = field(11, field(1, b"x") + vector_of_floats) + field(12, field(1, b"y") + vector_of_floats)
    return field(1, 8) + field(7, field(1, node) + ends) + field(8, field(2, 17))


def _find_driver() -> _Driver | None:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    version, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    cuda.cuDriverGetVersion(ctypes.byref(version))
    failed = cuda.cuInit(0) or cuda.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), 0)
    return _Driver(version.value, None if failed else 10 * major.value + minor.value)


def _find_library(file: str) -> str | None:
    """Its path, if it opens where the native library looks: in NVIDIA's wheels, the system or a toolkit."""
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    candidates = [
        *map(str, sorted(_PACKAGE.parent.glob(f"nvidia/*/lib/{file}"))),
        file,
        *(f"{root}/lib64/{file}" for root in toolkits if root),
    ]
    # One that has been loaded already is the one in use.
    for candidate in [*_loaded(file), *candidates]:
        try:
            ctypes.CDLL(candidate)
        except OSError:
            continue
        return next(iter(_loaded(file)), candidate)
    return None


def _loaded(file: str) -> list[str]:
    return re.findall(rf"/.*/{re.escape(file)}[.\d]*$", Path("/proc/self/maps").read_text(), re.MULTILINE)[:1]


def _find_extra(subject: str, extra: str, packages: list[str]) -> Finding:
    try:
        return Finding(subject, "ok", ", ".join(f"{name} {metadata.version(name)}" for name in packages))
    except metadata.PackageNotFoundError as error:
        remedy = f'pip install "tensorkiln[{extra}]": tensorkiln.{extra} needs it'
        return Finding(subject, "missing", f"{error.name} is not installed", remedy)
