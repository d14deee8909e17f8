"""Plugin libraries, and the operator EfficientNMS_TRT."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

import tensorkiln
from small_models import make_model, random
from tensorkiln import trt
from trt_harness import Session, assert_close, infer

PACKAGE = Path(tensorkiln.__file__).parent
LIBRARY = (PACKAGE / "bin").resolve().parent / "lib" / "libhard_shrink_plugin.so"


def shrinking(op="HardShrink", domain="example"):
    nodes = [
        helper.make_node("Neg", ["x"], ["t"]),
        helper.make_node(op, ["t"], ["y"], "the_shrink", domain=domain, threshold=0.5),
    ]
    return make_model(nodes, {"x": ("float32", ["n"])}, {"y": ("float32", ["n"])})


def kilnexec(*flags):
    command = [PACKAGE / "bin" / "kilnexec", "--target=cpu", "--duration=0", "--warmUp=0", *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.fixture
def library():
    if not LIBRARY.exists():
        pytest.skip("needs the example plugin of a build tree")
    return LIBRARY


def test_a_library_serves_unknown_nodes(library):
    tensorkiln.load_plugin_library(library)
    engine = tensorkiln.load(tensorkiln.build(shrinking(), target="cpu").serialize(), target="cpu")
    for x in (random(5), random(9)):
        assert_close(engine.run({"x": x})["y"], np.where(abs(x) > 0.5, -x, 0))
    with pytest.raises(tensorkiln.InvalidArgumentError, match="cannot load the plugin library"):
        tensorkiln.load_plugin_library("missing.so")


@pytest.mark.parametrize("flag", ["--staticPlugins", "--dynamicPlugins", "--plugins"])
def test_an_engine_names_the_plugin_that_it_lacks(library, flag, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.onnx").write_bytes(shrinking())
    np.float32([0.25, 2]).tofile("x.bin")
    assert "example.HardShrink" in kilnexec("--onnx=m.onnx").stderr
    assert kilnexec("--onnx=m.onnx", f"{flag}={library}", "--saveEngine=m.engine").returncode == 0
    assert "needs the plugin 'HardShrink'" in kilnexec("--loadEngine=m.engine").stderr
    kilnexec(
        "--loadEngine=m.engine",
        f"{flag}={library}",
        "--shapes=x:2",
        "--loadInputs=x:x.bin",
        "--exportOutput=y.json",
    )
    assert json.loads(Path("y.json").read_text())[0]["values"] == [0, -2]


def overlap(a, b):
    sides = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0)
    return sides.prod() / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - sides.prod())


def greedy_detections(corners, scores, most, is_agnostic):
    """For one image. `corners` has a box for each class, of which the first is the background."""
    kept = []
    for box, kind in sorted(
        np.argwhere(scores[:, 1:] >= 0.6) + np.array([0, 1]), key=lambda at: -scores[tuple(at)]
    ):
        if all(overlap(corners[box, kind], corners[at]) < 0.3 for at in kept if is_agnostic or at[1] == kind):
            kept.append((box, kind))
    at, missing = tuple(np.array(kept[:most]).T), most - len(kept[:most])
    return (
        [most - missing],
        np.pad(corners[at], [(0, missing), (0, 0)]),
        np.pad(scores[at], (0, missing)),
        np.pad(at[1], (0, missing)),
    )


NMS_OUTPUTS = {
    "count": ("int32", None),
    "boxes_out": ("float32", None),
    "scores_out": ("float32", None),
    "classes": ("int32", None),
}


@pytest.mark.parametrize("most", [4, 200])
@pytest.mark.parametrize("is_agnostic", [False, True])
@pytest.mark.parametrize("form", ["corners", "by class", "anchors"])
def test_efficient_nms(target, form, is_agnostic, most):
    logits, centres, sizes = random(2, 30, 4), random(2, 30, 4, 2), 1 + abs(random(2, 30, 4, 2, seed=1))
    if form != "by class":
        centres, sizes = centres[:, :, :1].repeat(4, 2), sizes[:, :, :1].repeat(4, 2)
    corners = np.concatenate([centres - sizes / 2, centres + sizes / 2], -1)
    inputs = {"boxes": corners if form == "by class" else corners[:, :, 0].copy(), "scores": logits}
    if form == "anchors":
        inputs["boxes"] = np.concatenate([(centres - 1) / 2, np.log(sizes / 2)], -1)[:, :, 0].copy()
        inputs["anchors"] = np.tile(np.float32([1, 1, 2, 2]), (1, 30, 1))
    node = helper.make_node(
        "EfficientNMS_TRT",
        list(inputs),
        list(NMS_OUTPUTS),
        domain="TRT",
        plugin_version="1",
        score_threshold=0.6,
        iou_threshold=0.3,
        max_output_boxes=most,
        background_class=0,
        score_activation=1,
        class_agnostic=int(is_agnostic),
        box_coding=int(form == "anchors"),
    )
    declared = {
        name: ("float32", x.shape if name == "anchors" else ["n", *x.shape[1:]]) for name, x in inputs.items()
    }
    actual = tensorkiln.build(
        make_model([node], declared, NMS_OUTPUTS), target=target, optimization_level=0
    ).run(inputs)
    for image in range(2):
        expected = greedy_detections(corners[image], 1 / (1 + np.exp(-logits[image])), most, is_agnostic)
        for name, wanted in zip(NMS_OUTPUTS, expected, strict=True):
            assert_close(actual[name][image], wanted)


def test_efficient_nms_comes_from_the_registry():
    s = Session()
    assert trt.init_libnvinfer_plugins(s.log, "")
    creator = trt.get_plugin_registry().get_plugin_creator("EfficientNMS_TRT", "1")
    assert "iou_threshold" in [field.name for field in creator.field_names]
    fields = [
        trt.PluginField("max_output_boxes", np.int32([2]), trt.PluginFieldType.INT32),
        trt.PluginField("score_threshold", np.float32([0.25]), trt.PluginFieldType.FLOAT32),
    ]
    boxes, scores = (
        np.float32([[[0, 0, 1, 1], [0, 0, 1, 1], [2, 2, 3, 3]]]),
        np.float32([[[0.5], [0.75], [0.25]]]),
    )
    layer = s.network.add_plugin_v2(
        [s.input(boxes), s.input(scores)], creator.create_plugin("nms", trt.PluginFieldCollection(fields))
    )
    found = layer.get_output(2)
    assert infer(s.engine(found).create_execution_context(), s.inputs)[found.name].tolist() == [[0.75, 0.25]]
