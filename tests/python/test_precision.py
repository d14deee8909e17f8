"""A network with each kind of fast kernel, at each precision, at tuned and untuned sizes."""

import logging
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import tensorkiln
from small_models import assert_close, make_model, oracle, random

WIDTH, HEADS = 64, 2


def hybrid():
    """A convolutional stem, a residual block, an upsampling and a transformer layer: x[batch,3,h,w] -> y"""
    nodes, constants = [], {}

    def node(op, *inputs, **attributes):
        names = []
        for value in inputs:
            names.append(value if isinstance(value, str) else f"c{len(constants)}")
            if not isinstance(value, str):
                constants[names[-1]] = np.asarray(value)
        nodes.append(helper.make_node(op, names, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def weights(fan_in, *shape):
        return random(*shape, seed=len(constants)) / np.float32(np.sqrt(fan_in))

    def conv(x, channels, size, **attributes):
        w = weights(channels * size * size, WIDTH, channels, size, size)
        return node("Conv", x, w, weights(4, WIDTH), pads=[size // 2] * 4, **attributes)

    def linear(x):
        return node("MatMul", x, weights(WIDTH, WIDTH, WIDTH))

    def heads(x, order):
        return node("Transpose", node("Reshape", linear(x), [0, 0, HEADS, WIDTH // HEADS]), perm=order)

    x = node("Relu", conv("x", 3, 5, strides=[2, 2]))
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = node("Add", x, conv(conv(node("Relu", conv(x, WIDTH, 3)), 1, 3, group=WIDTH), WIDTH, 1))
    x = node("ConvTranspose", x, weights(4 * WIDTH, WIDTH, WIDTH, 4, 4), strides=[2, 2], pads=[1] * 4)
    x = node("Transpose", node("Reshape", x, [0, WIDTH, -1]), perm=[0, 2, 1])
    x = node("LayerNormalization", x, weights(1, WIDTH), weights(4, WIDTH))
    scores = node("MatMul", heads(x, [0, 2, 1, 3]), heads(x, [0, 2, 3, 1]))
    mixed = node("MatMul", node("Softmax", node("Mul", scores, np.float32(0.125))), heads(x, [0, 2, 1, 3]))
    y = node("Add", x, linear(node("Reshape", node("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, WIDTH])))
    nodes.append(helper.make_node("Identity", [y], ["y"]))
    inputs = {"x": ("float32", ["batch", 3, "height", "width"])}
    return make_model(nodes, inputs, {"y": ("float32", ["batch", "tokens", WIDTH])}, constants)


# A few roundings of the narrowest type that each precision may use.
@pytest.mark.parametrize(
    ("precision", "tf32", "limit"),
    [("fp32", False, 1e-5), ("fp32", True, 2e-3), ("fp16", True, 2e-3), ("bf16", True, 1.6e-2)],
)
def test_a_reloaded_engine_is_accurate_and_repeatable(target, precision, tf32, limit, tmp_path):
    model = hybrid()
    shapes = {"x": ((1, 3, 8, 8), (4, 3, 48, 40), (64, 3, 128, 128))}
    built = tensorkiln.build(model, target, precision, shapes, allow_tf32=tf32)
    built.save(tmp_path / "hybrid.engine")
    engine = tensorkiln.load(tmp_path / "hybrid.engine", target)
    oracle = onnxruntime.InferenceSession(model)
    for shape in [(1, 3, 8, 9), (37, 3, 30, 21), (2, 3, 97, 64), (4, 3, 48, 40)]:
        inputs = {"x": random(*shape)}
        (expected,) = oracle.run(None, inputs)
        first = engine.run(inputs)["y"]
        assert np.linalg.norm(first - expected) < limit * np.linalg.norm(expected), shape
        np.testing.assert_array_equal(built.run(inputs)["y"], first)
    # Launches overlap on a GPU, so a missing wait would show as a rare difference.
    for _ in range(1000 if target == "cuda" else 3):
        assert np.array_equal(engine.run(inputs)["y"], first)


def overflowing():
    """The input of the layer "shrink" is beyond float16's range."""
    gains = {"first": 1, "grow": 300, "grow_more": 3000, "shrink": 1e-3, "shrink_more": 1e-3, "last": 1}
    nodes, weights, value = [], {}, "x"
    for name, gain in gains.items():
        weights[f"w_{name}"] = random(WIDTH, WIDTH, seed=len(nodes)) * np.float32(gain / 6)
        nodes.append(helper.make_node("MatMul", [value, f"w_{name}"], [f"t_{name}"], name))
        nodes.append(helper.make_node("Relu", [f"t_{name}"], [value := f"r_{name}"], f"{name}_relu"))
    tensor = ("float32", [32, WIDTH])
    return make_model(nodes, {"x": tensor}, {value: tensor}, weights)


def test_an_accuracy_budget_repairs_an_overflow_and_names_the_layer(target, caplog):
    model, unseen = overflowing(), {"x": random(32, WIDTH, seed=7)}
    samples = ({"x": random(32, WIDTH, seed=seed)} for seed in range(3))
    with caplog.at_level(logging.WARNING):
        engine = tensorkiln.build(model, target, "fp16", calibration=samples, tolerance=0.01)
    assert_close(tensorkiln.load(engine.serialize(), target).run(unseen), oracle(model, unseen), 0.01)
    raised = [layer.source_nodes[0] for layer in engine.layers if layer.float32_reason]
    assert raised == (["shrink"] if target == "cuda" else [])
    if target == "cuda":
        assert "with 'shrink' in float32" in caplog.text
        assert not np.isfinite(tensorkiln.build(model, target, "fp16").run(unseen)["r_last"]).all()
        by_name = tensorkiln.build(model, target, "fp16", float32_layers=["shrink"])
        assert_close(by_name.run(unseen), oracle(model, unseen), 0.01)


@pytest.mark.gpu
def test_an_accuracy_budget_gives_up_tf32_and_needs_its_gpu(caplog):
    model, sample = hybrid(), {"x": random(2, 3, 32, 32)}
    options = {"shapes": {"x": (2, 3, 32, 32)}, "calibration": [sample], "optimization_level": 0}
    engine = tensorkiln.build(model, "cuda", "fp32", tolerance=1e-5, **options)
    assert "no TF32" in caplog.text
    assert_close(engine.run(sample), oracle(model, sample), 2e-5)
    with pytest.raises(tensorkiln.InvalidArgumentError, match="needs the GPU"):
        tensorkiln.build(model, "cuda:sm_75", tolerance=1e-5, **options)


def test_kilnexec_holds_a_tolerance_on_its_inputs(target, tmp_path):
    (tmp_path / "m.onnx").write_bytes(overflowing())
    random(32, WIDTH).tofile(tmp_path / "x.bin")
    flags = f"--onnx=m.onnx --target={target} --fp16 --tolerance=0.01 --loadInputs=x:x.bin --skipInference"
    kilnexec = Path(tensorkiln.__file__).parent / "bin" / "kilnexec"
    result = subprocess.run([kilnexec, *flags.split()], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0 and "no effect" not in result.stdout + result.stderr
    assert ("'shrink' in float32" if target == "cuda" else "met as it is") in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tolerance": 0.1}, "calibration data is empty"),
        ({"tolerance": "tight"}, "must be a number"),
        ({"tolerance": 0.1, "calibration": {"x": random(32, WIDTH)}}, "iterable of dicts"),
        ({"tolerance": 0.1, "calibration": [random(32, WIDTH)]}, "sample 0 must be a dict"),
        ({"tolerance": 0.1, "calibration": [{"x": "text"}]}, "must be an array of numbers"),
        ({"tolerance": 0.1, "calibration": [{"x": np.zeros((32, WIDTH))}]}, "sample 0: .*float32"),
        ({"float32_layers": "shrink"}, "list of node names"),
        ({"float32_layers": ["absent"]}, "no layer named 'absent'"),
    ],
)
def test_bad_accuracy_options_are_named(options, message):
    with pytest.raises(tensorkiln.InvalidArgumentError, match=message):
        tensorkiln.build(overflowing(), "cpu", **options)
