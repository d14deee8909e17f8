"""Checks the files that `./dev release` put in dist/."""

import io
import json
import re
import sys
import zipfile
from pathlib import Path
from subprocess import check_output

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from installation import Installation
from release.toolchain import CHECKOUT, OLD_C_RUNTIME, OLD_CXX_RUNTIME, PLATFORM, PYTHONS
from small_models import assert_close, classifier, oracle, random

NEWEST = PYTHONS[-1]
RUNTIMES = r"ld-linux-x86-64|lib(c|dl|gcc_s|m|pthread|rt|stdc\+\+)"

MAIN_JOB = """
import numpy, tensorkiln, tensorkiln.trt
tensorkiln.build("model.onnx", "cpu", shapes={"x": (2, 3, 8, 8)}).save("python.engine")
x = numpy.fromfile("x.bin", "float32").reshape(2, 3, 8, 8)
numpy.savez("outputs.npz", **tensorkiln.load("python.engine", "cpu").run({"x": x}))
print(open("/proc/self/maps").read())
"""

GPU_BUILD = """
import sys, tensorkiln
engine = tensorkiln.build("model.onnx", sys.argv[1], "fp16", {"x": (2, 3, 8, 8)})
engine.save("gpu.engine")
assert engine.target == "cuda"
print(open("/proc/self/maps").read())
"""


def wheel(python):
    (path,) = (CHECKOUT / "dist").glob(f"*-cp{python.replace('.', '')}-*.whl")
    return path


def binaries(python):
    with zipfile.ZipFile(wheel(python)) as archive:
        files = {Path(name).name: archive.read(name) for name in archive.namelist()}
    return {name: contents for name, contents in files.items() if contents.startswith(b"\x7fELF")}


def dynamic_entries(binary, kind):
    section = ELFFile(io.BytesIO(binary)).get_section_by_name(".dynamic")
    return [part for tag in section.iter_tags(f"DT_{kind.upper()}") for part in getattr(tag, kind).split(":")]


def folders_of(library, maps):
    return {Path(path).parent for path in re.findall(rf"/\S*/{re.escape(library)}(?!\w)\S*", maps)}


def check_main_job(user, python, kilnexec, **variables):
    """Returns the memory map of the Python process."""
    x = random(2, 3, 8, 8)
    expected = oracle(classifier(), {"x": x})
    x.tofile(user.folder / "x.bin")
    (user.folder / "model.onnx").write_bytes(classifier())

    maps = user.run(*python, "-c", MAIN_JOB, **variables)
    assert folders_of("libkiln", maps) == {user.package / "lib"}
    assert_close(dict(np.load(user.folder / "outputs.npz")), expected)

    quick = [*kilnexec, "--target=cpu", "--duration=0", "--warmUp=0"]
    user.run(*quick, "--onnx=model.onnx", "--shapes=x:2x3x8x8", "--saveEngine=cli.engine", **variables)
    user.run(*quick, "--loadEngine=cli.engine", "--loadInputs=x:x.bin", "--exportOutput=y.json", **variables)
    exported = {each["name"]: each["values"] for each in json.loads((user.folder / "y.json").read_text())}
    assert_close(
        {name: np.float32(exported[name]).reshape(y.shape) for name, y in expected.items()}, expected
    )
    return maps


@pytest.fixture(scope="module", params=PYTHONS)
def python(request):
    return request.param


@pytest.fixture(scope="module")
def user(python, tmp_path_factory):
    return Installation(tmp_path_factory.mktemp("wheel"), python, wheel(python))


def test_wheel_is_small_and_manylinux(python):
    assert wheel(python).stat().st_size < 30e6
    assert wheel(python).name.endswith(f"-abi3-{PLATFORM}.whl" if python == NEWEST else f"-{PLATFORM}.whl")
    report = check_output([sys.executable, "-m", "auditwheel", "show", wheel(python)], text=True)
    (glibc_minor,) = re.findall(r'platform\s+tag:\s+"manylinux_2_(\d+)_x86_64"', report)
    assert int(glibc_minor) <= 28


def test_wheel_needs_only_the_runtimes_and_nothing_of_the_build_machine(python):
    own = binaries(python)
    assert {"kilnexec", "libkiln.so.0.1", "libkiln_nvinfer.so.0.1"} < own.keys()
    for name, binary in own.items():
        for needed in dynamic_entries(binary, "needed"):
            assert needed in own or re.fullmatch(RUNTIMES, needed.partition(".so")[0]), name
        assert dynamic_entries(binary, "rpath") == [], name
        assert all(folder.startswith("$ORIGIN") for folder in dynamic_entries(binary, "runpath")), name
        assert bytes(CHECKOUT) not in binary, name


def test_wheel_runs_the_main_job(user):
    check_main_job(user, [user.python], [user.kilnexec])


def test_wheel_runs_the_main_job_on_the_oldest_runtimes(user):
    loader = [OLD_C_RUNTIME / "ld-2.28.so", "--library-path", OLD_C_RUNTIME]
    maps = check_main_job(
        user,
        [*loader, user.python],
        [*loader, user.package / "bin/kilnexec"],
        # This Python's RPATH has newer ones.
        LD_PRELOAD=f"{OLD_CXX_RUNTIME}/libgcc_s.so.1 {OLD_CXX_RUNTIME}/libstdc++.so.6",
        LD_BIND_NOW="1",
    )
    assert folders_of("libc", maps) == {OLD_C_RUNTIME.resolve()}
    assert folders_of("libstdc++", maps) == {OLD_CXX_RUNTIME.resolve()}


def test_cmake_project_builds_against_the_wheel_with_the_system_compiler(tmp_path):
    user = Installation(tmp_path, NEWEST, wheel(NEWEST))
    package = user.run(user.python, "-m", "tensorkiln", "--cmake-dir").strip()
    user.run(
        "cmake", "-S", CHECKOUT / "examples", "-B", "build", "-G", "Ninja", f"-DTensorKiln_DIR={package}"
    )
    user.run("cmake", "--build", "build")
    assert "y = 5.5 0 14.5 2\n" in user.run("build/dense_layer")
    assert "edges is 3 x 3" in user.run("build/tensorrt_program")
    # The library's exception reaches the program's handler.
    assert re.search(r"^error: .*absent", user.run("build/dense_layer", "absent/x.engine", status=1), re.M)


# Only NVRTC 12 serves sm_61, so a toolkit's NVRTC 13 cannot stand in for it.
@pytest.mark.parametrize(
    ("extra", "target", "nvrtc"),
    [("cuda", "cuda:sm_90", "libnvrtc.so.13"), ("cuda12", "cuda:sm_61", "libnvrtc.so.12")],
)
def test_cuda_extra_builds_for_a_gpu_with_its_own_nvrtc(extra, target, nvrtc, tmp_path):
    user = Installation(tmp_path, NEWEST, f"{wheel(NEWEST)}[{extra}]")
    (tmp_path / "model.onnx").write_bytes(classifier())
    maps = user.run(user.python, "-c", GPU_BUILD, target)
    (folder,) = folders_of(nvrtc, maps)
    assert folder.is_relative_to(user.site)
    assert b"\x7fELF" in (tmp_path / "gpu.engine").read_bytes()


def test_cuda_libs_extra_puts_its_libraries_where_libkiln_looks(tmp_path):
    user = Installation(tmp_path, NEWEST, f"{wheel(NEWEST)}[cuda-libs]")
    libkiln = binaries(NEWEST)["libkiln.so.0.1"]
    origin = str(user.package / "lib")
    folders = [Path(folder.replace("$ORIGIN", origin)) for folder in dynamic_entries(libkiln, "runpath")]
    for library in ["libnvrtc.so.13", "libcublasLt.so.13", "libcudnn.so.9"]:
        assert library.encode() in libkiln
        (path,) = [folder / library for folder in folders if (folder / library).exists()]
        user.run(user.python, "-c", f"import ctypes; ctypes.CDLL({str(path)!r})")


@pytest.mark.parametrize("source", ["sdist", "git"])
def test_source_installs_and_runs_the_main_job(source, tmp_path):
    (sdist,) = (CHECKOUT / "dist").glob("*.tar.gz")
    head = check_output(["git", "-C", CHECKOUT, "rev-parse", "HEAD"], text=True).strip()
    user = Installation(tmp_path, NEWEST, sdist if source == "sdist" else f"git+{CHECKOUT.as_uri()}@{head}")
    check_main_job(user, [user.python], [user.kilnexec])
