"""kilnexec, run as a user runs it."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import small_models
import tensorkiln
from small_models import assert_close, oracle, random

KILNEXEC = Path(tensorkiln.__file__).parent / "bin" / "kilnexec"
MODEL = small_models.classifier()
PROFILE = "--minShapes=x:1x3x8x8 --optShapes=x:2x3x8x8 --maxShapes=x:4x3x8x8"
PREFIX = r"\[\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d\] "
NUMBER = r"[\d.e+-]+"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.onnx").write_bytes(MODEL)


@pytest.fixture(scope="module")
def engine_file(tmp_path_factory, target):
    folder = tmp_path_factory.mktemp("engine")
    (folder / "m.onnx").write_bytes(MODEL)
    path = folder / "m.engine"
    passes(f"--onnx={folder}/m.onnx --target={target} --noTF32 {PROFILE} --saveEngine={path} --skipInference")
    return path


@pytest.fixture
def load(engine_file, target):
    return f"--loadEngine={engine_file} --target={target}"


def run(flags):
    briefly = [] if "--skipInference" in flags else ["--warmUp=0", "--duration=0"]
    command = [KILNEXEC, *briefly, *flags.split()]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def passes(flags):
    result = run(flags)
    assert result.returncode == 0, result.stderr
    lines = result.stdout.splitlines()
    assert lines[0].startswith("&&&& RUNNING ") and lines[-1].startswith("&&&& PASSED ")
    assert all(re.match(PREFIX + r"\[[IV]\] ", line) for line in lines[1:-1])
    return result


def fails(flags):
    """Returns the one error message."""
    result = run(flags)
    assert result.returncode == 1
    assert result.stdout.splitlines()[-1].startswith("&&&& FAILED ")
    return "\n".join(re.findall(PREFIX + r"\[E\] (.*)", result.stderr))


def read_json(path):
    return json.loads(Path(path).read_text())


def read_outputs(dtype=np.float32):
    return {
        output["name"]: np.array(output["values"], dtype).reshape(
            [int(size) for size in re.findall(r"\d+", output["dimensions"])]
        )
        for output in read_json("out.json")
    }


def test_a_build_reports_its_time_size_and_device(target):
    result = passes(f"--onnx=m.onnx --target={target} --shapes=x:3x3x8x8 --saveEngine=e --skipInference")
    engine = tensorkiln.load("e", target)
    assert re.search(rf"Engine built in {NUMBER} sec\.", result.stdout)
    size = float(re.search(rf"Created engine with size: ({NUMBER}) MiB", result.stdout)[1])
    assert size == pytest.approx(Path("e").stat().st_size / 2**20, rel=1e-4)
    assert engine.device in result.stdout and "Throughput" not in result.stdout
    assert engine.inputs[0].min == engine.inputs[0].max == (3, 3, 8, 8)
    assert result.stderr == ""


@pytest.mark.parametrize(
    ("batch", "flags"),
    [
        (2, ""),
        (2, "--tacticSources=-cudnn,-CUBLAS_LT,+JIT_CONVOLUTIONS"),
        (1, "--shapes=x:1x3x8x8 --noCudaGraph"),
        (4, "--shapes=*:4x3x8x8 --includeDataTransfers"),
        (2, "--noDataTransfers"),
        (2, "--infStreams=3 --exposeDMA"),
        (2, "--streams=2 --threads"),
        (3, "--shapes=x:3x3x8x8 --allocationStrategy=runtime"),
    ],
)
def test_a_loaded_engine_computes_the_model(load, batch, flags):
    x = random(batch, 3, 8, 8)
    x.tofile("x.bin")
    passes(f"{load} {flags} --loadInputs=x:x.bin --exportOutput=out.json")
    assert_close(read_outputs(), oracle(MODEL, {"x": x}))


@pytest.mark.parametrize(("flag", "tolerance"), [("--fp16", 2e-3), ("--bf16", 2e-2)])
def test_reduced_precision(target, flag, tolerance):
    x = random(2, 3, 8, 8)
    x.tofile("x.bin")
    flags = f"--onnx=m.onnx --target={target} {flag} {PROFILE} --loadInputs=x:x.bin --exportOutput=out.json"
    result = passes(flags)
    assert_close(read_outputs(), oracle(MODEL, {"x": x}), tolerance)
    if target == "cpu":
        assert "runs in fp32" in result.stderr


def test_the_summary_has_trtexecs_lines_and_agrees_with_the_trace(load):
    flags = "--iterations=40 --percentile=50,97.5 --exportTimes=t.json --useCudaGraph --noDataTransfers"
    summary = passes(f"{load} {flags}").stdout.split("=== Performance summary ===\n")[1]
    lines = [line.split("[I] ")[1] for line in summary.splitlines()[:8]]
    fields = ["min", "max", "mean", "median", r"percentile\(50%\)", r"percentile\(97.5%\)"]
    row = ", ".join(f"{field} = ({NUMBER}) ms" for field in fields)
    labels = ["Latency", "Enqueue Time", "H2D Latency", "GPU Compute Time", "D2H Latency"]
    patterns = [f"Throughput: ({NUMBER}) qps", *(f"{label}: {row}" for label in labels)]
    patterns += [f"Total Host Walltime: ({NUMBER}) s", f"Total GPU Compute Time: ({NUMBER}) s"]
    numbers = [np.float64(re.fullmatch(*pair).groups()) for pair in zip(patterns, lines, strict=True)]

    times = np.sort([entry["computeMs"] for entry in read_json("t.json")])
    assert len(times) == 40 and times[0] > 0
    expected = [times[0], times[-1], times.mean(), np.median(times), times[19], times[38]]
    assert numbers[4] == pytest.approx(expected, rel=1e-4)
    assert numbers[0] == pytest.approx(40 / numbers[6], rel=1e-4)
    assert numbers[7] == pytest.approx(times.sum() / 1000, rel=1e-4)


def test_timing_lasts_for_the_duration(load):
    output = passes(f"{load} --iterations=1 --warmUp=10 --duration=0.1").stdout
    assert float(re.search(rf"Total Host Walltime: ({NUMBER}) s", output)[1]) >= 0.1


def test_layers_and_their_times_are_reported(load, engine_file, target):
    layers = tensorkiln.load(engine_file, target).layers
    flags = "--dumpLayerInfo --dumpProfile --exportLayerInfo=l.json --exportProfile=p.json"
    information, profile = passes(f"{load} {flags}").stdout.split("=== Profile (10 iterations) ===")
    for layer in layers:
        assert f"Name: {layer.name}, " in information and f"TacticName: {layer.tactic}, " in information
        assert f"   {layer.name}\n" in profile

    exported = read_json("l.json")
    assert [(row["Name"], row["TacticName"]) for row in exported["Layers"]] == [
        (layer.name, layer.tactic) for layer in layers
    ]
    assert exported["Bindings"] == ["x", "features", "logits"]
    first, last = exported["Layers"][0]["Inputs"], exported["Layers"][-1]["Outputs"]
    assert all(tensor.keys() == {"Name", "Dimensions", "Format/Datatype"} for tensor in first + last)
    assert [(tensor["Dimensions"], tensor["Format/Datatype"]) for tensor in last] == [([-1, 10], "Float")]
    count, *rows = read_json("p.json")
    assert count == {"count": 10} and [row["name"] for row in rows] == [layer.name for layer in layers]
    assert sum(row["percentage"] for row in rows) == pytest.approx(100)


def test_verbose_reports_passes_tactics_and_memory():
    flags = "--onnx=m.onnx --target=cpu --shapes=x:256x3x8x8 --skipInference --saveEngine=e"
    assert "[V]" not in passes(flags).stdout
    log = passes(f"{flags} --verbose").stdout
    assert re.search(r"After constant folding: \d+ layers", log)
    assert re.search("of weights, .* of activations, .* of scratch", log)
    timed = re.findall(rf"{NUMBER} us +(\S+)", log)
    assert any(layer.tactic in timed for layer in tensorkiln.load("e", "cpu").layers)


def test_progress_is_drawn_only_on_a_terminal():
    flags = f"--onnx=m.onnx --target=cpu {PROFILE} --skipInference"
    assert passes(flags).stderr == ""
    screen, terminal = pty.openpty()
    with subprocess.Popen([KILNEXEC, *flags.split()], stdout=subprocess.DEVNULL, stderr=terminal):
        os.close(terminal)
        drawn = b""
        try:
            while chunk := os.read(screen, 4096):
                drawn += chunk
        except OSError:
            os.close(screen)
    assert re.search(rb"\[=+ *\] \d+/\d+", drawn) and drawn.endswith(b"\r\x1b[K")


def test_without_shapes_it_warns_and_the_engine_accepts_any_size():
    warnings = passes("--onnx=m.onnx --target=cpu --saveEngine=e").stderr
    assert re.search(r"\[W\] .*batch", warnings) and re.search("--(opt)?[sS]hapes", warnings)
    assert "Output logits: float32 19x10" in passes("--loadEngine=e --shapes=x:19x3x8x8").stdout


@pytest.mark.parametrize(
    ("given", "expected"),
    [({"min": 2}, [2, 2, 2]), ({"min": 1, "max": 4}, [1, 4, 4]), ({"opt": 2, "max": 4}, [2, 2, 4])],
)
def test_a_missing_member_of_the_profile_is_copied(given, expected):
    flags = " ".join(f"--{member}Shapes=x:{batch}x3x8x8" for member, batch in given.items())
    assert "[W]" in passes(f"--onnx=m.onnx --target=cpu {flags} --saveEngine=e --skipInference").stderr
    (x,) = tensorkiln.load("e", "cpu").inputs
    assert [x.min[0], x.opt[0], x.max[0]] == expected


def test_names_may_hold_colons_and_commas():
    Path("m.onnx").write_bytes(small_models.subtraction("in:0", "a,b"))
    a, b = random(2, 4, seed=1), random(2, 4, seed=2)
    a.tofile("a")
    b.tofile("b")
    flags = "--shapes=in:0:2x4,'a,b':2x4 --loadInputs='in:0':a,*:b --exportOutput=out.json"
    passes(f"--onnx=m.onnx --target=cpu {flags}")
    assert_array_equal(read_outputs()["y"], a - b)


def test_an_exact_name_beats_a_pattern_and_a_later_pattern_an_earlier_one():
    names = ["a", "b1", "b2"]
    nodes = [onnx.helper.make_node("Concat", names, ["y"], axis=0)]
    inputs = {name: ("float32", [f"size of {name}"]) for name in names}
    Path("m.onnx").write_bytes(small_models.make_model(nodes, inputs, {"y": ("float32", ["sum"])}))
    log = passes("--onnx=m.onnx --target=cpu --shapes=b2:3,*:1,b*:2").stdout
    assert re.findall(r"Input (\w+): float32 (\d+)", log) == [("a", "1"), ("b1", "2"), ("b2", "3")]


@pytest.mark.parametrize("name", ["a,b", "(", 'a",b', "a\\"])
def test_a_dynamic_size_is_exported_as_one_whatever_its_name(name):
    Path("m.onnx").write_bytes(small_models.negation([name, 2]))
    passes("--onnx=m.onnx --target=cpu --skipInference --exportLayerInfo=layers.json")
    assert read_json("layers.json")["Layers"][0]["Inputs"][0]["Dimensions"] == [-1, 2]


def test_a_comparison_that_is_not_made_does_not_pass(absent_gpu):
    random(1, 10).tofile("y.bin")
    check = "--onnx=m.onnx --loadRefOutputs=logits:y.bin --accuracyThreshold=0"
    elsewhere = f"--target={absent_gpu} --saveEngine=e"
    assert "which --skipInference leaves out" in fails(f"{check} --skipInference")
    assert "--loadRefOutputs needs an inference, which cannot run here" in fails(f"{check} {elsewhere}")
    assert "--exportOutput has no effect" in passes(f"--onnx=m.onnx {elsewhere} --exportOutput=y").stderr


def test_names_stay_text_in_the_log_and_in_json():
    Path("m.onnx").write_bytes(MODEL.replace(b"the_conv", b'\x1b[2J\n\0"\xff'))
    result = passes("--onnx=m.onnx --target=cpu --verbose --dumpProfile --exportLayerInfo=layers.json")
    assert "\\x1b[2J" in result.stdout and '\\x00"\\xff' in result.stdout
    assert all(line.isprintable() for line in result.stdout.split("\n"))
    assert any('\x1b[2J\n\0"\\xff' in layer["Name"] for layer in read_json("layers.json")["Layers"])


@pytest.mark.parametrize(
    "values",
    [
        np.float32([np.nan, np.inf, -np.inf, 1 / 3]),
        np.float64([1 / 3, 1e300]),
        np.float16([0.1, 65504]),
        np.int64([-(2**63), 2**53 + 1]),
        np.uint64([2**64 - 1]),
        np.bool_([True, False]),
    ],
    ids=lambda values: values.dtype.name,
)
def test_exported_values_are_exact(values):
    Path("m.onnx").write_bytes(small_models.transposition(values.dtype))
    values.tofile("x")
    passes(f"--onnx=m.onnx --target=cpu --shapes=x:1x{len(values)} --loadInputs=x:x --exportOutput=out.json")
    assert_array_equal(read_outputs(values.dtype)["y"], values[:, None])


@pytest.mark.parametrize(("dtype", "low", "high"), [("float32", -1, 1), ("int32", -128, 127), ("bool", 0, 1)])
def test_random_inputs_fill_trtexecs_ranges(dtype, low, high):
    Path("m.onnx").write_bytes(small_models.transposition(dtype))
    passes("--onnx=m.onnx --target=cpu --shapes=x:64x64 --exportOutput=out.json")
    y = read_outputs()["y"]
    assert [y.min(), y.max()] == pytest.approx([low, high], abs=0.01)


def test_scalars_and_shapes_that_depend_on_data(target):
    Path("scalar.onnx").write_bytes(small_models.negation([]))
    np.float32(1.5).tofile("x")
    flags = f"--target={target} --loadInputs=x:x --dumpOutput"
    assert re.search(
        r"y: \(scalar\)\n.* -1.5\n", passes(f"--onnx=scalar.onnx --shapes=x:scalar {flags}").stdout
    )
    Path("nonzero.onnx").write_bytes(small_models.nonzero())
    np.float32([0, 7, 0, 7]).tofile("x")
    assert re.search(r"y: \(1x2\)\n.* 1 3\n", passes(f"--onnx=nonzero.onnx --shapes=x:4 {flags}").stdout)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "pass --onnx=FILE or --loadEngine=FILE"),
        ("--onnx=m.onnx --fp61", "unknown flag --fp61; did you mean --fp16?"),
        ("--onnx=m.onnx --save-engine=e", "unknown flag --save-engine; did you mean --saveEngine?"),
        ("--onnx=m.onnx --useSpinWiat", "did you mean --useSpinWait?"),
        ("--onnx=m.onnx --frobnicate", "unknown flag --frobnicate (--help"),
        ("--onnx=m.onnx stray", "unknown flag stray"),
        ("--onnx= --fp16", "--onnx= needs a value"),
        ("--onnx --fp16", "--onnx needs a value"),
        ("--onnx=m.onnx --fp16=0", "--fp16 takes no value"),
        ("--onnx=m.onnx --stronglyTyped --fp16", "--stronglyTyped excludes --fp16"),
        ("--onnx=m.onnx --int8 --stronglyTyped", "--stronglyTyped excludes --int8"),
        ("--onnx=m.onnx --avgTiming=often", "--avgTiming: 'often' is not a number"),
        ("--onnx=m.onnx --sparsity=half", "'half' is not one of disable, enable, force"),
        ("--onnx=m.onnx --infStreams=0", "--infStreams must be 1 to"),
        ("--onnx=m.onnx --getPlanVersionOnly", "needs --loadEngine"),
        ("--loadEngine=m.onnx --getPlanVersionOnly", "not a TensorKiln engine"),
        ("--onnx=m.onnx --timeRefit", "--timeRefit needs an engine that is built with --refit"),
        ("--onnx=m.onnx --staticPlugins=absent.so", "absent.so"),
        ("--onnx=m.onnx --target=tpu", "unknown target 'tpu'"),
        ("--onnx=m.onnx --iterations=many", "--iterations"),
        ("--onnx=m.onnx --duration=-2", "--duration must be zero or more"),
        ("--onnx=m.onnx --percentile=101", "--percentile must be 0 to 100"),
        ("--onnx=m.onnx --tacticSources=CUDNN", "'CUDNN' must start with + or -"),
        ("--onnx=m.onnx --tacticSources=-CUDNN,", "'' must start with + or -"),
        ("--onnx=m.onnx --tacticSources=-CUTLASS", "unknown source 'CUTLASS'"),
        ("--onnx=m.onnx --tacticSources=+cublasLt,-CUBLAS_LT", "CUBLAS_LT is switched both on and off"),
        ("--onnx=absent.onnx", "absent.onnx"),
        ("--onnx=.", "'.'"),
        ("--onnx=empty", "empty"),
        ("--onnx=text", "ONNX"),
        ("--onnx=truncated", "ONNX"),
        ("--loadEngine=absent.engine", "absent.engine"),
        ("--loadEngine=m.onnx", "engine"),
        ("--onnx=m.onnx --shapes=1x3x8x8", "not of the form name:value"),
        ("--onnx=m.onnx --shapes=x:1x3x8x", "'1x3x8x' is not a shape"),
        ("--onnx=m.onnx --shapes=x:-1x3x8x8", "is not a shape"),
        ("--onnx=m.onnx --shapes=x:1x3x8x8,x:2x3x8x8", "'x' is given twice"),
        ("--onnx=m.onnx --optShapes=y:1x3x8x8", "--optShapes: there is no input 'y'; the inputs are: 'x'"),
        ("--onnx=m.onnx --shapes=x:1x3x8", "'x'"),
        ("--onnx=m.onnx --shapes=x:1x4x8x8", "'x'"),
        ("--onnx=m.onnx --minShapes=x:4x3x8x8 --optShapes=x:2x3x8x8 --maxShapes=x:1x3x8x8", "'x'"),
        ("--onnx=m.onnx --loadInputs=x:absent.bin", "'absent.bin' cannot be read"),
        ("--onnx=m.onnx --saveEngine=absent/e", "there is no folder 'absent'"),
        ("--onnx=m.onnx --exportOutput=.", "is a folder"),
        ("--onnx=m.onnx --saveEngine=./m.onnx", "would overwrite"),
        ("--onnx=m.onnx --saveEngine=e --exportOutput=e", "would overwrite"),
    ],
)
def test_a_bad_command_gets_one_clear_message(flags, message):
    Path("empty").touch()
    Path("text").write_text("plain text\n" * 9)
    Path("truncated").write_bytes(MODEL[: len(MODEL) // 2])
    error = fails(f"--target=cpu {flags}")
    assert message in error and "\n" not in error
    assert Path("m.onnx").read_bytes() == MODEL


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--shapes=x:5x3x8x8", "5x3x8x8 is outside the profile of input 'x', whose axis 0 accepts 1 to 4"),
        ("--shapes=x:999999999999x3x8x8", "outside the profile"),
        ("--shapes=x:2x3x8x9", "axis 3 accepts only 8"),
        ("--shapes=x:2x3", "has rank 4"),
        ("--shapes=y:1", "there is no input 'y'"),
        ("--loadInputs=y:m.onnx", "--loadInputs: there is no input 'y'"),
        ("--loadInputs=x:m.onnx", f"has {len(MODEL)} bytes, but input 'x' (float32, 2x3x8x8) needs 1536"),
    ],
)
def test_bad_inputs_to_a_loaded_engine(load, flags, message):
    assert message in fails(f"{load} {flags}")


def test_a_damaged_engine_is_refused(engine_file):
    Path("e").write_bytes(engine_file.read_bytes()[:-8])
    assert "engine" in fails("--loadEngine=e")


def test_unsupported_operators_are_listed_and_an_earlier_engine_is_kept():
    Path("m.onnx").write_bytes(small_models.unsupported())
    Path("e").write_text("earlier")
    error = fails("--onnx=m.onnx --target=cpu --saveEngine=e")
    for word in ("Frobnicate", "first_odd_node", "Defenestrate", "second_odd_node"):
        assert word in error
    assert Path("e").read_text() == "earlier"


def test_a_flag_that_does_nothing_is_pointed_out(load):
    warnings = passes(f"{load} --fp16 --skipInference --dumpProfile").stderr
    assert "--fp16 has no effect with --loadEngine" in warnings
    assert "--dumpProfile has no effect with --skipInference" in warnings
    assert "--onnx has no effect with --loadEngine" in passes(f"{load} --onnx=m.onnx --skipInference").stderr
    assert "--bf16 has no effect with --fp16" in passes(f"{BUILD} --fp16 --bf16").stderr


def test_asking_for_a_missing_gpu_fails(without_gpu):
    assert re.search("NVIDIA|CUDA|GPU", fails("--onnx=m.onnx --target=cuda"))


def test_the_command_that_pip_installs_reaches_the_program():
    command = [sys.executable, "-c", "from tensorkiln._kilnexec import main; main()"]
    environment = os.environ | {"PYTHONPATH": str(KILNEXEC.parents[2])}
    for flag, expected in (("--version", tensorkiln.__version__), ("--help", "--loadEngine")):
        assert expected in subprocess.check_output([*command, flag], env=environment, text=True)


BUILD = "--onnx=m.onnx --target=cpu --shapes=x:8x3x8x8 --skipInference"


@pytest.fixture
def timed_model():
    """Replaces the model with one that has several tactics on every CPU."""
    nodes = [
        onnx.helper.make_node("Flatten", ["x"], ["flat"]),
        onnx.helper.make_node("MatMul", ["flat", "u"], ["wide"]),
        onnx.helper.make_node("MatMul", ["wide", "v"], ["y"]),
    ]
    ends = {"x": ("float32", ["batch", 3, 8, 8])}, {"y": ("float32", ["batch", 512])}
    model = small_models.make_model(nodes, *ends, {"u": random(192, 1024), "v": random(1024, 512)})
    Path("m.onnx").write_bytes(model)
    return model


def test_a_timing_cache_file_is_written_and_then_spares_all_timing(timed_model):
    assert "no entry" in fails(f"{BUILD} --timingCacheFile=c --errorOnTimingCacheMiss")
    passes(f"{BUILD} --timingCacheFile=c --cpuThreads=2 --saveEngine=cold")
    written = Path("c").stat().st_ino
    warm = passes(f"{BUILD} --timingCacheFile=c --cpuThreads=2 --saveEngine=warm --errorOnTimingCacheMiss")
    assert "; 0 layers timed" in warm.stdout and Path("c").stat().st_ino == written
    assert Path("cold").read_bytes() == Path("warm").read_bytes()
    passes(f"{BUILD} --timingCacheFile=c --cpuThreads=1 --errorOnTimingCacheMiss --allowTimingCacheMismatch")
    assert "no entry" in fails(
        f"{BUILD} --timingCacheFile=c --cpuThreads=2 --errorOnTimingCacheMiss --noBuilderCache"
    )


def test_a_bad_timing_cache_file_costs_a_warning_and_is_replaced_only_if_it_is_ours(timed_model):
    Path("damaged").write_bytes(tensorkiln.TimingCache().serialize()[:-1])
    assert "damaged" in passes(f"{BUILD} --timingCacheFile=damaged").stderr
    assert tensorkiln.TimingCache.load("damaged").size > 0
    assert "will not overwrite" in passes(f"{BUILD} --timingCacheFile=m.onnx").stderr
    assert Path("m.onnx").read_bytes() == timed_model
    assert "not saved" in passes(f"{BUILD} --timingCacheFile=no/folder").stderr
    assert "--timingCacheFile" in fails(f"{BUILD} --timingCacheFile=c --saveEngine=c")


def test_an_interrupted_build_saves_what_it_timed():
    nodes = [onnx.helper.make_node("MatMul", [f"t{i}", f"w{i}"], [f"t{i + 1}"]) for i in range(100)]
    weights = {f"w{i}": random(64 + i, 65 + i) for i in range(100)}
    ends = {"t0": ("float32", [64, 64])}, {"t100": ("float32", [64, 164])}
    Path("m.onnx").write_bytes(small_models.make_model(nodes, *ends, weights))
    command = [KILNEXEC, "--onnx=m.onnx", "--target=cpu", "--timingCacheFile=c", "--verbose"]
    # The build waits once the small pipe is full, so it cannot end before the signal.
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, pipesize=4096
    ) as process:
        next(line for line in process.stdout if b"chose" in line)
        process.send_signal(signal.SIGINT)
        assert b"interrupted" in process.stdout.read()
    assert process.returncode == 1 and 0 < tensorkiln.TimingCache.load("c").size < 100


def test_the_disk_cache_spares_timing_unless_it_is_switched_off(monkeypatch, timed_model):
    monkeypatch.setenv("KILN_CACHE_DIR", "cache")
    monkeypatch.delenv("KILN_CACHE_MIB")
    passes(f"{BUILD} --noBuilderCache --noCompilationCache")
    assert not Path("cache").exists()
    passes(f"{BUILD} --builderOptimizationLevel=0")
    assert "budget ran out" in passes(f"{BUILD} --buildBudget=0").stderr
    assert "no entry" in fails(f"{BUILD} --errorOnTimingCacheMiss")
    passes(BUILD)
    passes(f"{BUILD} --errorOnTimingCacheMiss")
    assert "0 to 5" in fails(f"{BUILD} --builderOptimizationLevel=6")
    assert "--buildBudget" in fails(f"{BUILD} --buildBudget=-1")


def test_a_workspace_size_has_a_unit_or_is_in_mib():
    for size in ("4096", "0.5G", "524288k", "1e30"):
        assert "workspace limit" not in passes(f"{BUILD} --memPoolSize=workspace:{size}").stderr
    for flag in ("--memPoolSize=workspace:1B", "--workspace=1B"):
        assert "workspace limit of 1" in passes(f"{BUILD} {flag}").stderr
    for pool in ("workspace:", "workspace:-1", "workspace:nan", "workspace:1T", "workspace:1MB", "dlaSRAM:1"):
        assert "--memPoolSize" in fails(f"{BUILD} --memPoolSize={pool}")


def test_an_engine_is_refitted_from_another_model():
    other = onnx.load_from_string(MODEL)
    other.graph.initializer[1].CopyFrom(onnx.numpy_helper.from_array(random(16, seed=1), "b"))
    onnx.save(other, "other.onnx")
    assert "head: float32 16x10" in passes(f"{BUILD} --refit --dumpRefit --saveEngine=e").stdout
    refit = "--loadEngine=e --target=cpu --refitFromOnnx=other.onnx --saveEngine=e --skipInference"
    passes(refit)
    inputs = {"x": random(8, 3, 8, 8)}
    assert_close(tensorkiln.load("e", "cpu").run(inputs), oracle(other.SerializeToString(), inputs))
    passes(f"{BUILD} --saveEngine=e")
    assert "not refittable" in fails(refit)
    assert "--refit" in fails(f"{BUILD} --refitFromOnnx=other.onnx")
