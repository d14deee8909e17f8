"""Makes the sdist of the last commit, and the wheels of that sdist, in dist/."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from release import toolchain
from release.toolchain import CHECKOUT

# Without any one of these, a build succeeds with less of the CUDA back end.
CUDA_HEADERS = ("nvrtc.h", "crt/host_defines.h", "cublasLt.h", "cudnn_graph.h", "nvtx3/nvToolsExt.h")


def check_machine() -> None:
    if platform.machine() != "x86_64":
        sys.exit(f"release: wheels are built on x86_64, and this is {platform.machine()}")
    if not shutil.which("micromamba"):
        sys.exit("release: micromamba, which installs the compiler, is not on PATH")
    include = Path(os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda", "include")
    if missing := [header for header in CUDA_HEADERS if not (include / header).exists()]:
        sys.exit(f"release: {include} lacks {', '.join(missing)}; set CUDA_HOME to a toolkit with cuDNN 9")


def make_sdist(scratch: Path, destination: Path) -> Path:
    if subprocess.check_output(["git", "-C", CHECKOUT, "status", "--porcelain"]):
        print("release: changes that are not committed are left out", file=sys.stderr)
    archive = subprocess.check_output(["git", "-C", CHECKOUT, "archive", "--prefix=source/", "HEAD"])
    subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
    build = [sys.executable, "-m", "build", "--quiet", "--sdist"]
    subprocess.run([*build, "--outdir", destination, scratch / "source"], cwd=scratch, check=True)
    (sdist,) = destination.glob("*.tar.gz")
    return sdist


def make_wheel(sdist: Path, python: str, scratch: Path, destination: Path) -> None:
    print(f"release: building the wheel for Python {python}", flush=True)
    untagged = scratch / f"python{python}"
    pip: list[str | Path] = [toolchain.python(python), "-m", "pip", "wheel", "--no-deps"]
    subprocess.run(
        [*pip, "--wheel-dir", untagged, sdist], env=toolchain.build_environment(scratch), check=True
    )

    # It fails if a symbol is too new for the platform. It needs patchelf, which is beside this Python.
    repair = [sys.executable, "-m", "auditwheel", "repair", "--only-plat", "--plat", toolchain.PLATFORM]
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run([*repair, "--wheel-dir", destination, *untagged.iterdir()], env=environment, check=True)


def main() -> None:
    check_machine()
    toolchain.install()
    with tempfile.TemporaryDirectory(prefix="kiln-release-") as folder:
        scratch = Path(folder)
        made = scratch / "dist"
        sdist = make_sdist(scratch, made)
        for python in toolchain.PYTHONS:
            make_wheel(sdist, python, scratch, made)
        dist = CHECKOUT / "dist"
        shutil.rmtree(dist, ignore_errors=True)
        shutil.move(made, dist)
    for file in sorted(dist.iterdir()):
        print(f"{file.stat().st_size / 1e6:5.1f} MB  dist/{file.name}")


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"release: `{' '.join(map(str, error.cmd))}` failed with status {error.returncode}")
