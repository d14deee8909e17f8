"""kilnexec's flags about tensors: their formats, their precision, their files and their accuracy."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import small_models
import tensorkiln
from small_models import assert_close, oracle, random
from test_kilnexec import BUILD, MODEL, fails, passes, read_json, read_outputs

NEGATE = "--onnx=negate.onnx --target=cpu"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.onnx").write_bytes(MODEL)


@pytest.fixture(scope="module")
def for_ampere(absent_gpu):
    """The flag that builds for a GPU, present or not. The CPU has no 16-bit layers."""
    return f"--target={absent_gpu}"


def stored(x, layout):
    """NCHW in a layout such as chw4 or hwc8."""
    lanes = int(layout[3:] or 1)
    padded = np.pad(x, [(0, 0), (0, -x.shape[1] % lanes), (0, 0), (0, 0)])
    if layout.startswith("hwc"):
        return padded.transpose(0, 2, 3, 1)
    return padded.reshape(len(x), -1, lanes, *x.shape[2:]).transpose(0, 1, 3, 4, 2)


@pytest.mark.parametrize(
    ("given", "wanted"), [("chw", "hwc8"), ("chw4", "chw"), ("hwc", "chw2"), ("hwc8", "hwc")]
)
def test_files_have_the_io_formats_and_shapes_stay_logical(target, given, wanted):
    Path("negate.onnx").write_bytes(small_models.negation(["batch", 5, 2, 3]))
    shapes = "--minShapes=x:1x5x2x3 --optShapes=x:2x5x2x3 --maxShapes=x:4x5x2x3"
    formats = f"--inputIOFormats=fp16:{given} --outputIOFormats=fp16:{wanted}"
    passes(f"--onnx=negate.onnx --target={target} {shapes} {formats} --saveEngine=e --skipInference")

    x = random(3, 5, 2, 3).astype(np.float16)
    stored(x, given).tofile("x.bin")
    reports = "--exportOutput=out.json --dumpRawBindingsToFile --dumpOptimizationProfile"
    load = f"--loadEngine=e --target={target}"
    assert "max=4x5x2x3" in passes(f"{load} --shapes=x:3x5x2x3 --loadInputs=x:x.bin {reports}").stdout
    assert_array_equal(read_outputs()["y"], -x)
    assert_array_equal(np.fromfile("y.output.3.5.2.3.fp16.raw", np.float16), stored(-x, wanted).ravel())
    assert Path("x.input.3.5.2.3.fp16.raw").read_bytes() == Path("x.bin").read_bytes()
    assert "axis 1 accepts only 5" in fails(f"{load} --shapes=x:3x6x2x3")


def test_formats_go_by_position_and_row_major_is_the_preferred_alternative():
    passes(f"{BUILD} --inputIOFormats=hwc8+chw --outputIOFormats=dla_linear+hwc,fp16:chw --saveEngine=e")
    engine = tensorkiln.load("e", "cpu")
    assert [(tensor.dtype, tensor.shape) for tensor in (*engine.inputs, *engine.outputs)] == [
        ("float32", (8, 3, 8, 8)),
        ("float32", (8, 8, 8, 16)),
        ("float16", (8, 10)),
    ]


def test_one_float_format_for_all_leaves_integers_alone():
    Path("m.onnx").write_bytes(small_models.nonzero())
    result = passes(
        "--onnx=m.onnx --target=cpu --shapes=x:4 --inputIOFormats=fp16:chw --outputIOFormats=fp16:chw"
    )
    assert "Input x: float16" in result.stdout and "Output y: int64" in result.stdout
    assert "'y' stays int64" in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--inputIOFormats=fp64:chw", "'fp64' is not one of"),
        ("--inputIOFormats=fp16", "'fp16' is not a layout"),
        ("--inputIOFormats=fp16:dla_linear", "dla_linear is not supported"),
        ("--inputIOFormats=int8:chw", "int8 is not supported for 'x'"),
        ("--inputIOFormats=chw,chw", "has 2 formats"),
        ("--outputIOFormats=hwc", "'logits'"),
        ("--layerPrecisions=the_conv:float", "'float' is not one of"),
        ("--precisionConstraints=obey --layerPrecisions=the_conv:int8", "'the_conv' cannot be int8"),
        ("--precisionConstraints=obey --layerOutputTypes=*:fp16", "'*' cannot be fp16"),
        ("--markDebug=absent", "no tensor 'absent'"),
        ("--saveAllDebugTensors=raw", "built with --markDebug"),
        (
            "--markDebug=conv --saveDebugTensors=flat:f",
            "no debug tensor 'flat'; the debug tensors are: 'conv'",
        ),
        ("--markDebug=conv,flat --saveDebugTensors=*:f", "'f' is the file of several tensors"),
        ("--markDebug=conv --saveDebugTensors=conv:m.onnx", "would overwrite 'm.onnx'"),
        ("--loadRefOutputs=logits:m.onnx", "--accuracyThreshold"),
        ("--loadRefOutputs=z:m.onnx --accuracyThreshold=1", "there is no output 'z'"),
        ("--loadRefOutputs=logits:m.onnx --accuracyThreshold=1", "output 'logits' (float32, 2x10) needs 80"),
        ("--refPair=1", "--refPair=1 has no --loadRefOutputs"),
    ],
)
def test_a_bad_request_gets_one_clear_message(flags, message):
    error = fails(f"--onnx=m.onnx --target=cpu --shapes=x:2x3x8x8 {flags}")
    assert message in error and "\n" not in error
    assert Path("m.onnx").read_bytes() == MODEL


def test_constraints_that_cannot_apply_are_pointed_out():
    assert "no effect without --precisionConstraints" in passes(f"{BUILD} --layerPrecisions=*:fp32").stderr
    warnings = passes(
        f"{BUILD} --precisionConstraints=prefer --layerPrecisions=absent:fp32,the_*:int8"
    ).stderr
    assert "there is no layer 'absent'" in warnings and "'the_*' cannot be int8" in warnings


@pytest.mark.parametrize(
    ("constraint", "conv_type", "head_type"),
    [
        ("--layerPrecisions=*:fp16", "Half", "Half"),
        ("--layerPrecisions=the_conv:fp32,*:fp16", "Float", "Half"),
        ("--layerPrecisions=*:fp32,*conv:fp16", "Half", "Float"),
        ("--layerPrecisions=*:fp16 --layerOutputTypes=*head:fp32", "Half", "Float"),
    ],
)
def test_layers_are_kept_in_float32(for_ampere, constraint, conv_type, head_type):
    passes(f"{BUILD} {for_ampere} --fp16 --precisionConstraints=obey {constraint} --exportLayerInfo=l.json")
    conv, *_, head = read_json("l.json")["Layers"]
    assert [layer["Inputs"][1]["Format/Datatype"] for layer in (conv, head)] == [conv_type, head_type]


def test_debug_tensors_are_saved_from_a_loaded_engine_and_are_not_outputs(target):
    build = f"--onnx=m.onnx --target={target} --noTF32 --shapes=x:2x3x8x8 --skipInference"
    passes(f"{build} --markDebug=conv,logits --saveEngine=e")
    inputs = {"x": random(2, 3, 8, 8)}
    inputs["x"].tofile("x.bin")
    saves = "--saveDebugTensors=conv:conv.bin --saveAllDebugTensors=summary,numpy,string,raw"
    passes(f"--loadEngine=e --target={target} --loadInputs=x:x.bin {saves} --exportOutput=out.json")

    expected = oracle(MODEL, inputs)
    assert list(read_outputs()) == ["features", "logits"]
    conv = np.load("0000_conv.npy")
    assert_close({"features": np.maximum(conv, 0), "logits": np.load("0001_logits.npy")}, expected)
    assert Path("conv.bin").read_bytes() == Path("0000_conv.raw").read_bytes() == conv.tobytes()
    assert_array_equal(np.loadtxt("0000_conv.str", np.float32, skiprows=1), conv.ravel())
    summary = read_json("tensor_summary.json")["tensors"][0]
    assert (summary["name"], summary["shape"]) == ("conv", [2, 16, 8, 8]) and conv.min() < 0
    statistics = {"min": conv.min(), "max": conv.max(), "avg": conv.mean(dtype=np.float64)}
    assert summary["statistics"] == pytest.approx(statistics)


def test_dumped_files_stay_in_the_folder_and_replace_nothing_that_is_needed():
    Path("s.onnx").write_bytes(small_models.subtraction("../a", ".._a"))
    dump = "--onnx=s.onnx --target=cpu --shapes=*:2x4 --dumpRawBindingsToFile"
    passes(dump)
    a, b, y = (
        np.fromfile(f"{stem}.2.4.fp32.raw", np.float32) for stem in (".._a.input", "_.._a.input", "y.output")
    )
    assert_array_equal(y, a - b)
    reference = "--loadRefOutputs=y:y.output.2.4.fp32.raw --accuracyThreshold=0"
    assert "would overwrite" in fails(f"{dump} {reference}")


@pytest.mark.parametrize(
    "edits", ["", "--inputIOFormats=hwc --outputIOFormats=fp32:hwc,fp16:chw --markDebug=flat"]
)
def test_a_stripped_engine_is_smaller_and_runs_once_it_is_refitted(edits):
    other = onnx.load_from_string(MODEL)
    other.graph.initializer[1].CopyFrom(onnx.numpy_helper.from_array(random(16, seed=1), "b"))
    onnx.save(other, "other.onnx")
    passes(f"{BUILD} {edits} --refit --saveEngine=whole")
    passes(f"{BUILD} {edits} --stripWeights --saveEngine=e")
    assert Path("e").stat().st_size < Path("whole").stat().st_size
    assert "--refitFromOnnx" in fails("--loadEngine=e --target=cpu")

    x = random(8, 3, 8, 8)
    stored(x, "hwc" if edits else "chw").tofile("x.bin")
    passes(
        "--loadEngine=e --target=cpu --refitFromOnnx=other.onnx --loadInputs=x:x.bin --exportOutput=out.json"
    )
    expected = oracle(other.SerializeToString(), {"x": x})
    assert_close({"features": read_outputs()["features"]}, {"features": expected["features"]})


def write_pair(name, x, y):
    Path("negate.onnx").write_bytes(small_models.negation([len(x)]))
    np.float32(x).tofile(f"{name}.x")
    np.float32(y).tofile(f"{name}.y")
    return f"--loadInputs=x:{name}.x --loadRefOutputs=y:{name}.y"


@pytest.mark.parametrize(
    ("flags", "loss"),
    [
        ("", 2 / 4),
        ("--atol=1", 1 / 4),
        ("--accuracyAlgorithm=l0 --rtol=0.4", 0),
        ("--accuracyAlgorithm=l1", 2.5 / 4),
        ("--accuracyAlgorithm=l2", 4.25 / 4),
        ("--accuracyAlgorithm=lInf", 2),
        ("--accuracyAlgorithm=cos", 1 - 39.5 / np.sqrt(30 * 53.25)),
    ],
)
def test_each_loss_is_measured_and_held_to_the_threshold(flags, loss):
    command = f"{NEGATE} {write_pair('a', [-1, -2, -3, -4], [1, 2, 3.5, 6])} {flags}"
    log = passes(f"{command} --accuracyThreshold={loss * 1.001}").stdout
    assert float(re.search(r"Accuracy loss of y .* = (\S+)", log)[1]) == pytest.approx(loss, rel=1e-5)
    if loss > 0:
        assert "'y' (pair 0)" in fails(f"{command} --accuracyThreshold={loss * 0.999}")


@pytest.mark.parametrize("algorithm", ["l0", "l1", "l2", "lInf", "cos"])
def test_values_that_are_not_finite_match_only_themselves(algorithm):
    x = np.float32([np.nan, np.inf, 3])
    command = f"{NEGATE} --accuracyAlgorithm={algorithm}"
    passes(f"{command} {write_pair('a', x, -x)} --accuracyThreshold=0")
    for y in ([0, -np.inf, -3], [np.nan, np.inf, -3]):
        assert "loss is over" in fails(f"{command} {write_pair('a', x, y)} --accuracyThreshold=0.3")


def test_every_pair_runs_on_its_own_inputs(target):
    pairs = [write_pair("a", [1], [-1]), write_pair("b", [2], [-1]), write_pair("c", [3], [-3])]
    flags = " ".join(f"--refPair={number} {pair}" for number, pair in enumerate(pairs))
    error = fails(f"--onnx=negate.onnx --target={target} {flags} --accuracyThreshold=0")
    assert error.endswith(" for 'y' (pair 1)")
