"""Targets other than the machine's own best: a narrower CPU, and a GPU that is not there."""

import platform
import subprocess
from pathlib import Path

import pytest

import small_models
import tensorkiln
from small_models import assert_close, oracle, random

KILNEXEC = Path(tensorkiln.__file__).parent / "bin" / "kilnexec"
LOADER = Path("/lib64/ld-linux-x86-64.so.2")
TOOLKIT_NVRTC = Path("/usr/local/cuda/lib64/libnvrtc.so.13")


@pytest.fixture(scope="module")
def for_ampere():
    try:
        return tensorkiln.build(small_models.negation([4]), "cuda:sm_86")
    except tensorkiln.DeviceError as error:
        pytest.skip(str(error))


def test_an_engine_for_an_absent_gpu_runs_only_once_it_is_loaded_elsewhere(for_ampere, target):
    assert (for_ampere.target, for_ampere.device) == ("cuda", "an absent GPU (sm_86, 64 SMs)")
    x = random(4)
    with pytest.raises(tensorkiln.DeviceError, match="only compiled for"):
        for_ampere.run({"x": x})
    file = for_ampere.serialize()
    assert b"\x7fELF" in file
    assert_close(tensorkiln.load(file, target).run({"x": x}), {"y": -x})


def test_kilnexec_adds_a_gpu_to_an_engine_and_skips_inference_only_if_it_saves(for_ampere, tmp_path):
    def kilnexec(*flags):
        command = [KILNEXEC, "--loadEngine=one", "--target=cuda:sm_89:128", *flags]
        return subprocess.run(command, capture_output=True, text=True, timeout=60, cwd=tmp_path)

    for_ampere.save(tmp_path / "one")
    saved = kilnexec("--saveEngine=two")
    assert saved.returncode == 0 and "Skipped inference" in saved.stdout
    assert (tmp_path / "two").read_bytes().count(b"\x7fELF") == 2
    unsaved = kilnexec()
    assert unsaved.returncode == 1 and "only compiled for" in unsaved.stderr


@pytest.mark.skipif(
    not (LOADER.exists() and TOOLKIT_NVRTC.exists()), reason="needs x86-64 and a CUDA 13 toolkit"
)
def test_a_toolkit_that_the_loader_does_not_know_compiles(for_ampere, tmp_path):
    for_ampere.save(tmp_path / "one")
    kilnexec = [KILNEXEC.resolve(), "--loadEngine=one", "--target=cuda:sm_89", "--saveEngine=two"]
    subprocess.run(
        [LOADER, "--inhibit-cache", *kilnexec], env={"KILN_CACHE_MIB": "0"}, cwd=tmp_path, check=True
    )
    assert (tmp_path / "two").read_bytes().count(b"\x7fELF") == 2


@pytest.mark.gpu
def test_an_engine_compiled_for_this_architecture_gives_the_right_answer():
    model, inputs = small_models.classifier(), {"x": random(2, 3, 8, 8)}
    architecture = tensorkiln.build(small_models.negation([1])).device.split("(")[-1].split(",")[0]
    file = tensorkiln.build(model, f"cuda:{architecture}:50", "fp16", {"x": (2, 3, 8, 8)}).serialize()
    assert_close(tensorkiln.load(file, "cuda").run(inputs), oracle(model, inputs), 3e-3)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names the instruction sets of x86-64")
def test_a_cap_on_the_instruction_set_holds_for_builds_and_loads():
    model, inputs = small_models.classifier(), {"x": random(2, 3, 8, 8)}
    widest = tensorkiln.build(model, "cpu")
    sets = ["ssse3", "avx2", "avx512"]
    own = next(index for index, name in enumerate(sets) if f"({name}" in widest.device)
    for index, cap in enumerate(sets):
        for engine in (
            tensorkiln.build(model, f"cpu:{cap}"),
            tensorkiln.load(widest.serialize(), f"cpu:{cap}"),
        ):
            assert f"({sets[min(index, own)]}" in engine.device
            assert_close(engine.run(inputs), oracle(model, inputs))


@pytest.mark.parametrize(
    "name",
    [
        "cpu:",
        "cpu:mmx",
        "cuda:",
        "cuda:0",
        "cuda:sm_",
        "cuda:sm_8x",
        "cuda:sm_-86",
        "cuda:sm_86:",
        "cuda:sm_86:0",
        "cuda:sm_99999999999",
    ],
)
def test_a_malformed_target_is_refused(name):
    with pytest.raises(tensorkiln.InvalidArgumentError, match=r"unknown (target|instruction set)"):
        tensorkiln.build(small_models.negation([1]), name)
