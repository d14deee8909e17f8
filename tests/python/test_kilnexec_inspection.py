"""kilnexec's --report, --verify and --exportTrace, and the NVTX ranges of its layers."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from graph_writer import Graph
from test_cases import FOLDERS, read_tensors
from test_kilnexec import KILNEXEC, MODEL, NUMBER, fails, passes
from test_report import data_of

NVTX_RECORDER = KILNEXEC.resolve().parents[1] / "lib" / "libnvtx_recorder.so"
PLUGIN = NVTX_RECORDER.with_name("libhard_shrink_plugin.so")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.onnx").write_bytes(MODEL)


@pytest.fixture
def build(target):
    return f"--onnx=m.onnx --target={target} --shapes=x:2x3x8x8 --exportLayerInfo=layers.json"


@pytest.fixture
def perfetto():
    return pytest.importorskip("perfetto.protos.perfetto.trace.perfetto_trace_pb2")


def exported_layers():
    return json.loads(Path("layers.json").read_text())["Layers"]


def test_a_report_is_of_the_shapes_that_run(target):
    shapes = "--minShapes=x:1x3x8x8 --optShapes=x:2x3x8x8 --maxShapes=x:4x3x8x8"
    passes(f"--onnx=m.onnx --target={target} {shapes} --saveEngine=e --skipInference --report=tuned.html")
    passes(f"--loadEngine=e --target={target} --shapes=x:3x3x8x8 --report=run.html")
    tuned, run = (data_of(Path(name).read_text()) for name in ("tuned.html", "run.html"))
    assert (tuned["title"], run["title"]) == ("m.onnx", "e")
    assert "timing" not in tuned and run["timing"]["ms"] > 0
    assert (tuned["tensors"][0]["type"], run["tensors"][0]["type"]) == (
        "float32[2,3,8,8]",
        "float32[3,3,8,8]",
    )


def test_a_report_spells_out_a_name_that_is_not_utf8():
    Path("m.onnx").write_bytes(MODEL.replace(b"the_head", b"the_\xffead"))
    passes("--onnx=m.onnx --target=cpu --skipInference --report=r.html")
    assert "the_\\xffead" in data_of(Path("r.html").read_text())["layers"][-1]["sources"]


@pytest.mark.parametrize("flag", ["--report", "--exportTrace"])
def test_a_bad_destination_is_refused_before_the_build(flag):
    assert f"{flag}: there is no folder 'none'" in fails(f"--onnx=m.onnx {flag}=none/file")
    assert "would overwrite 'm.onnx'" in fails(f"--onnx=m.onnx {flag}=m.onnx")
    assert Path("m.onnx").read_bytes() == MODEL


def test_the_trace_nests_each_layer_in_each_inference(build, perfetto):
    passes(f"{build} --exportTrace=t.pftrace")
    trace = perfetto.Trace.FromString(Path("t.pftrace").read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size
    track, *packets = trace.packet
    assert {packet.track_event.track_uuid for packet in packets} == {track.track_descriptor.uuid}
    assert all(packet.trusted_packet_sequence_id for packet in trace.packet)
    times = [packet.timestamp for packet in packets]
    assert times == sorted(times) and times[-1] > times[0]

    begin, end = perfetto.TrackEvent.TYPE_SLICE_BEGIN, (perfetto.TrackEvent.TYPE_SLICE_END, "")
    layers = [event for layer in exported_layers() for event in ((begin, layer["Name"]), end)]
    events = [packet.track_event for packet in packets]
    assert [(event.type, event.name) for event in events] == 5 * [(begin, "Inference"), *layers, end]
    notes = {note.name: note.string_value for note in events[1].debug_annotations}
    assert notes["tactic"] == exported_layers()[0]["TacticName"] and "[2,3,8,8]" in notes["inputs"]


@pytest.mark.parametrize("precision", ["--noTF32", "", "--fp16", "--bf16", "--int8"])
def test_a_sound_engine_is_verified(build, precision):
    result = passes(f"{build} {precision} --verify")
    assert "Every output agrees" in result.stdout and "The kernel of" not in result.stderr
    assert len(re.findall(rf"Output \w+: error {NUMBER}", result.stdout)) == 2


@pytest.mark.parametrize("case", FOLDERS, ids=lambda folder: folder.name)
def test_each_kind_of_model_is_verified_and_traced(case, target):
    inputs = read_tensors(case / "test_data_set_0", "input")
    for number, array in enumerate(inputs.values()):
        array.tofile(f"{number}.bin")
    shapes = ",".join(f"'{name}':{'x'.join(map(str, x.shape)) or 'scalar'}" for name, x in inputs.items())
    files = ",".join(f"'{name}':{number}.bin" for number, name in enumerate(inputs))
    Path("m.onnx").write_bytes((case / "model.onnx").read_bytes())
    flags = f"--onnx=m.onnx --target={target} --noTF32 --shapes={shapes} --loadInputs={files}"
    assert "The kernel of" not in passes(f"{flags} --verify --exportTrace=t").stderr
    assert b"Inference" in Path("t").read_bytes()


def test_verification_names_the_layer_that_magnifies_rounding(target):
    graph = Graph(x=[8, 256])
    hidden = graph("MatMul", "x", graph.weights(256, 256, fan_in=256), name="calm")
    sums = graph("CumSum", hidden, np.int64(0), name="also_calm")
    wild = graph("Softmax", graph("Sin", graph("Mul", sums, np.float32(1e7))), name="wild")
    Path("m.onnx").write_bytes(graph.model(graph("CumSum", wild, np.int64(0), name="after")))
    flags = f"--onnx=m.onnx --target={target} --noTF32 --verify"
    assert re.fullmatch(r"--verify: the output 'y' differs .* drifts is 'wild[^']*': .*", fails(flags))
    passes(f"{flags} --verifyTolerance=10")


def test_verification_takes_a_plugins_results_from_the_engine():
    graph = Graph(x=[4, 8])
    Path("m.onnx").write_bytes(graph.model(graph("Tanh", graph("HardShrink", graph("Neg", "x")))))
    assert "Every output agrees" in passes(f"--onnx=m.onnx --target=cpu --plugins={PLUGIN} --verify").stdout


def test_a_drift_does_not_hide_behind_a_plugin():
    graph = Graph(x=[8, 256])
    hidden = graph("MatMul", "x", graph.weights(256, 256, fan_in=256), name="wild")
    wild = graph("Sin", graph("Mul", graph("Tanh", hidden), np.float32(1e7)))
    Path("m.onnx").write_bytes(graph.model(graph("HardShrink", wild, name="shrink")))
    message = fails(f"--onnx=m.onnx --target=cpu --plugins={PLUGIN} --verify")
    assert re.match(r"--verify: input 0 of the plugin 'shrink' differs .* drifts is 'wild", message)


def test_a_tolerance_without_verification_gets_a_warning():
    assert "no effect without --verify" in passes("--onnx=m.onnx --target=cpu --verifyTolerance=1").stderr


@pytest.mark.skipif(not NVTX_RECORDER.exists(), reason="needs NVTX's headers")
def test_a_profiler_sees_a_range_for_each_inference_and_layer(build, monkeypatch):
    monkeypatch.setenv("NVTX_INJECTION64_PATH", str(NVTX_RECORDER))
    result = passes(f"{build} --noCudaGraph --iterations=2")
    calls = re.findall(r"^nvtx (.*)", result.stderr, re.M)
    layers = [call for layer in exported_layers() for call in (f"push {layer['Name']}", "pop")]
    inference = ["push Inference", *layers, "pop"]
    assert len(calls) >= 2 * len(inference) and calls == inference * (len(calls) // len(inference))


def verify_flags(model, **inputs):
    Path("v.onnx").write_bytes(model)
    for name, array in inputs.items():
        array.tofile(f"{name}.bin")
    files = ",".join(f"{name}:{name}.bin" for name in inputs)
    return f"--onnx=v.onnx --target=cpu --verify --loadInputs={files}"


def test_verify_accepts_attention_with_a_row_that_is_masked_throughout():
    g = Graph(q=[1, 2, 8, 16], mask=[1, 1, 8, 8])
    scores = g("Add", g("MatMul", "q", g("Transpose", "q", perm=[0, 1, 3, 2])), "mask")
    model = g.model(g("MatMul", g("Softmax", scores), "q"))
    mask = np.zeros((1, 1, 8, 8), "f4")
    mask[..., 5:, :] = -1e9
    q = np.random.default_rng(0).standard_normal((1, 2, 8, 16), "f4")
    passes(verify_flags(model, q=q, mask=mask))


def test_verify_fails_when_it_has_checked_nothing():
    g = Graph(x=[4])
    flags = verify_flags(g.model(g("Sqrt", "x")), x=np.full(4, -1, "f4"))
    assert "'y' is all NaN in the reference" in fails(flags)
    assert "which --skipInference leaves out" in fails(f"{flags} --skipInference")


def test_verify_says_when_only_the_reference_overflows():
    g = Graph(x=("f2", [4]))
    flags = verify_flags(g.model(g("Sqrt", g("Mul", "x", "x")), "f2"), x=np.float16([1, 2, 300, 4]))
    assert "the reference gives NaN or infinity where it does not" in fails(flags)
