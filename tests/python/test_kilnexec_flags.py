"""How kilnexec answers the flags of trtexec, and whether the manual agrees."""

import functools
import re
import subprocess
from pathlib import Path

import pytest

import tensorkiln
from test_kilnexec import BUILD, KILNEXEC, MODEL, NUMBER, fails, passes, run

MANUAL = Path(__file__).parents[2] / "docs" / "kilnexec.md"
UNNECESSARY = ["Unnecessary here", "Accepted with a warning"]
REFUSED = ["Refused without GPU fallback", "Refused"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.onnx").write_bytes(MODEL)


@functools.cache
def help_groups():
    """By title, the flags of --help, each with the form of its value."""
    _, *parts = re.split(r"^=== (.*) ===$", subprocess.check_output([KILNEXEC, "-h"], text=True), flags=re.M)
    return {
        title: [
            (name, value)
            for names, value in re.findall(r"^  (--\w+(?:, --\w+)*)(?:=(\S+))?", entries, re.M)
            for name in names.split(", ")
        ]
        for title, entries in zip(parts[::2], parts[1::2], strict=True)
    }


def uses_of(title):
    """An argument for each flag of a group, and for each of its listed values."""
    forms = {"--tacticSources": "{}=+{}", "--memPoolSize": "{}={}:1"}
    for name, values in help_groups()[title]:
        for value in ["1"] if re.fullmatch("[A-Z]+", values) else values.split("|"):
            yield name, forms.get(name, "{}={}").format(name, value) if value else name


def test_the_manual_lists_every_flag_under_its_verdict():
    sections = dict(re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", MANUAL.read_text(), re.M))
    working = help_groups().keys() - {*UNNECESSARY, *REFUSED}
    assert len(working) > 5
    for heading, titles in {
        "Flags": working,
        "Unnecessary flags": UNNECESSARY,
        "Refused flags": REFUSED,
    }.items():
        first_cells = " ".join(re.findall(r"^\| (`.*?) \| ", sections[heading], re.M))
        in_help = {name for title in titles for name, _ in help_groups()[title]}
        assert set(re.findall(r"--\w+", first_cells)) == in_help


@pytest.mark.parametrize(
    ("title", "level", "flags"),
    [
        ("Unnecessary here", "I", ""),
        ("Accepted with a warning", "W", ""),
        ("Refused without GPU fallback", "W", "--allowGPUFallback"),
    ],
)
def test_a_flag_that_changes_nothing_gets_one_line_that_says_why(title, level, flags):
    names, arguments = zip(*uses_of(title), strict=True)
    result = passes(f"{BUILD} {' '.join(arguments)} {flags}")
    answer = rf"\[{level}\] (--\w+)\S* (?:is unnecessary|changes nothing): \S"
    assert tuple(re.findall(answer, result.stdout + result.stderr)) == names


@pytest.mark.parametrize("title", REFUSED)
def test_a_refused_flag_is_named_before_anything_is_built(title):
    uses = list(uses_of(title))
    assert uses
    for name, argument in uses:
        assert re.match(rf"{name}\S* is not supported: \S", fails(f"{BUILD} --saveEngine=e {argument}"))
    assert not Path("e").exists()


def test_the_status_lines_are_trtexecs_and_the_log_says_who_wrote_them():
    for flags, status in ((BUILD, "PASSED"), (f"{BUILD} --safe", "FAILED")):
        first, second, *_, last = run(flags).stdout.splitlines()
        rest = f"TensorRT.trtexec [TensorRT v101600] [b0] # {KILNEXEC} {flags}"
        assert (first, last) == (f"&&&& RUNNING {rest}", f"&&&& {status} {rest}")
        assert f"TensorKiln {tensorkiln.__version__}" in second


def test_a_command_for_tensorrt_8_runs():
    old = "--explicitBatch --workspace=512 --minTiming=1 --nvtxMode=verbose --int8 --best --buildOnly"
    log = passes(f"--onnx m.onnx --target=cpu --optShapes=x:2x3x8x8 {old}").stdout
    assert re.search(rf"Created engine with size: {NUMBER} MiB", log) and "Throughput" not in log


def test_the_version_of_an_engine_is_read_without_loading_it():
    passes(f"{BUILD} --saveEngine=e")
    header = Path("e").read_bytes()[:64]
    Path("e").write_bytes(header[:8] + (77).to_bytes(4, "little") + header[12:])
    assert "format version 77" in passes("--loadEngine=e --getPlanVersionOnly").stdout


def test_a_device_is_chosen_among_the_visible_ones(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert "--device=99: there is no such GPU" in fails("--onnx=m.onnx --device=99")
    assert "--device has no effect with --target=cpu" in passes(f"{BUILD} --device=99").stderr
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert "CUDA_VISIBLE_DEVICES is only '0'" in fails("--onnx=m.onnx --device=1")
    passes("--onnx=m.onnx --device=0 --skipInference")
