"""Models that come quantised or sparse: they multiply their codes, and give ONNX Runtime's results."""

import ml_dtypes
import numpy as np
import pytest

import tensorkiln
from graph_writer import Graph
from small_models import assert_close, oracle, random

FP8 = ml_dtypes.float8_e4m3fn


def codes(dtype, *shape):
    if dtype is FP8:
        return (40 * random(*shape)).astype(FP8)
    info = ml_dtypes.iinfo(dtype)
    return np.random.default_rng(shape).integers(info.min, info.max + 1, shape).astype(dtype)


def scales(*shape):
    return (1 + np.abs(random(*shape))) / np.float32(1024)


def fake_quantized(g, x, zero, scale=0.03):
    parameters = g.constant(np.float32(scale)), g.constant(zero)
    return g("DequantizeLinear", g("QuantizeLinear", x, *parameters), *parameters)


def precisions(engine):
    return [layer.precision for layer in engine.layers if layer.precision]


def check(model, target, inputs, expected_precisions, limit=1e-5):
    """Also after a trip through the engine's file."""
    shapes = {name: value.shape for name, value in inputs.items()}
    engine = tensorkiln.build(model, target, shapes=shapes, allow_tf32=False)
    expected = oracle(model, inputs)
    for each in (engine, tensorkiln.load(engine.serialize(), target)):
        assert set(precisions(each)) == expected_precisions
        assert_close(each.run(inputs), expected, limit)
    return engine


ZERO_POINTS = [np.int8(0), np.int8(-128), np.int8(23), np.uint8(0), np.uint8(128), np.uint8(77)]


@pytest.mark.parametrize("zero", ZERO_POINTS, ids=repr)
@pytest.mark.parametrize(
    ("size", "window"),
    [(3, {"pads": [1] * 4}), (1, {}), (3, {"pads": [2, 0, 1, 1], "strides": [2, 1], "dilations": [1, 2]})],
)
def test_a_convolution_with_a_scale_for_each_output(target, zero, size, window):
    g = Graph(x=["n", 32, 9, 10])
    weights = g("DequantizeLinear", codes(np.int8, 48, 32, size, size), scales(48), axis=0)
    y = g("Conv", fake_quantized(g, "x", zero), weights, random(48), **window)
    check(g.model(y), target, {"x": random(3, 32, 9, 10)}, {"int8"})


@pytest.mark.parametrize("zero", [np.int8(0), np.uint8(77)], ids=repr)
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("transposed", [0, 1])
def test_a_gemm_whose_weights_have_zero_points(target, zero, dtype, transposed):
    g = Graph(x=["n", 80])
    shape = (24, 80) if transposed else (80, 24)
    weights = g("DequantizeLinear", codes(dtype, *shape), scales(24), codes(dtype, 24), axis=1 - transposed)
    y = g("Gemm", fake_quantized(g, "x", zero), weights, random(24), transB=transposed)
    check(g.model(y), target, {"x": random(7, 80)}, {"int8"})


def test_the_largest_products_do_not_saturate(target):
    g = Graph(x=[1, 64, 6, 6])
    weights = g("DequantizeLinear", np.full((16, 64, 3, 3), -128, np.int8), np.float32(1))
    engine = tensorkiln.build(g.model(g("Conv", fake_quantized(g, "x", np.uint8(0), 1), weights)), target)
    assert precisions(engine) == ["int8"]
    assert (engine.run({"x": np.full((1, 64, 6, 6), 1000, np.float32)})["y"] == -128 * 255 * 64 * 9).all()


def test_activations_stay_bytes_between_layers(target):
    g = Graph(x=[2, 32, 8, 8])
    x = fake_quantized(g, "x", np.int8(0), 2**-5)
    for size in (3, 1, 3):
        weights = g("DequantizeLinear", codes(np.int8, 32, 32, size, size), np.float32(2**-10))
        x = fake_quantized(g, g("Relu", g("Conv", x, weights, pads=[size // 2] * 4)), np.int8(-128), 2**-5)
    # With powers of two for scales, nothing rounds but the quantisation itself.
    engine = check(g.model(x), target, {"x": random(2, 32, 8, 8)}, {"int8"}, limit=0)
    assert len(engine.layers) <= 4
    assert all(tensor.dtype in ("int8", "uint8") for layer in engine.layers[:-1] for tensor in layer.outputs)


def test_an_fp8_matmul(target):
    g = Graph(x=["n", 64])
    weights = g("DequantizeLinear", codes(FP8, 64, 48), np.float32(0.01))
    y = g("MatMul", fake_quantized(g, "x", np.zeros((), FP8), 2**-8), weights)
    # Tensor cores add FP8 products with fewer bits than a float32 has.
    precision, limit = ("float8_e4m3fn", 1e-3) if target == "cuda" else ("float32", 1e-5)
    check(g.model(y), target, {"x": random(70, 64)}, {precision}, limit)


def test_dynamic_quantisation(target):
    g = Graph(x=[5, 96])
    x, scale, zero = g("DynamicQuantizeLinear", "x", outputs=3)
    sums = g("MatMulInteger", x, codes(np.int8, 96, 40) // 2, zero)
    y = g("Mul", g("Cast", sums, to=1), g("Mul", scale, scales(40)))
    check(g.model(y), target, {"x": random(5, 96)}, {"int8"})


@pytest.mark.parametrize("rows", [1, 5, 70])
@pytest.mark.parametrize(
    ("dtype", "has_zero_points"), [(ml_dtypes.int4, False), (ml_dtypes.uint4, True), (np.int8, True)]
)
def test_weights_in_blocks_stay_packed(target, rows, dtype, has_zero_points):
    g = Graph(x=["n", 256])
    zero_points = [codes(dtype, 8, 136)] if has_zero_points else []
    weights = g(
        "DequantizeLinear", codes(dtype, 256, 136), scales(8, 136), *zero_points, axis=0, block_size=32
    )
    bits = ml_dtypes.iinfo(dtype).bits
    engine = check(g.model(g("MatMul", "x", weights)), target, {"x": random(rows, 256)}, {f"int{bits}"})
    if target == "cpu":
        assert len(engine.serialize()) < 256 * 136 * 2


@pytest.mark.parametrize(("dtype", "block"), [(ml_dtypes.uint4, 128), (ml_dtypes.int4, 32), (np.int8, 1024)])
def test_packed_weights_serve_a_range_of_rows_in_fp16(target, dtype, block):
    g = Graph(x=["n", 1024])
    shape = 1024 // block, 520
    operands = codes(dtype, 1024, 520), scales(*shape), codes(dtype, *shape)
    y = g("MatMul", "x", g("DequantizeLinear", *operands, axis=0, block_size=block))
    model = g.model(g("Add", g("Relu", y), random(520)))
    shapes = {"x": ((1, 1024), (300, 1024), (900, 1024))}
    engine = tensorkiln.build(model, target, shapes=shapes, precision="fp16")
    loaded = tensorkiln.load(engine.serialize(), target)
    assert precisions(loaded) == [f"int{ml_dtypes.iinfo(dtype).bits}"]
    for rows in (1, 17, 300, 900):
        inputs = {"x": random(rows, 1024)}
        assert_close(loaded.run(inputs), oracle(model, inputs), 1e-3)


@pytest.mark.parametrize("depth", [128, 72])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_matmul_n_bits(target, depth, has_zero_points):
    g = Graph(x=[2, 3, depth])
    blocks = -(-depth // 32)
    zero_points = [codes(np.uint8, 20 * -(-blocks // 2))] if has_zero_points else []
    operands = "x", codes(np.uint8, 20, blocks, 16), scales(20 * blocks), *zero_points
    y = g("MatMulNBits", *operands, domain="com.microsoft", K=depth, N=20, bits=4, block_size=32)
    check(g.model(y), target, {"x": random(2, 3, depth)}, {"int4"})


def test_a_layer_that_stays_in_floats_says_why(target):
    g = Graph(x=[1, 32, 6, 6])
    weights = g("DequantizeLinear", codes(np.int8, 32, 1, 3, 3), np.float32(0.01))
    x = g("Conv", fake_quantized(g, "x", np.int8(0)), weights, group=32)
    y = g("Conv", x, random(16, 32, 3, 3))
    engine = check(g.model(y), target, {"x": random(1, 32, 6, 6)}, {"float32"})
    reasons = [layer.unquantized_reason for layer in engine.layers if layer.precision]
    assert reasons == ["its groups are too narrow to gain", "the model does not quantise its weights"]


def test_forced_sparsity_keeps_the_larger_two_of_each_four(target):
    g = Graph(x=("f2", [256, 128]))
    ranks = np.argsort(random(32, 4, 256), axis=1)
    x, weights = (
        random(256, 128).astype("f2"),
        ((1 + ranks) * np.sign(random(32, 4, 256, seed=1))).astype("f2"),
    )
    model = g.model(g("MatMul", "x", weights.reshape(128, 256)), "f2")
    for sparsity, kept in {"enable": weights, "force": np.where(ranks < 2, 0, weights)}.items():
        expected = (x.astype("f4") @ kept.reshape(128, 256).astype("f4")).astype("f2")
        engine = tensorkiln.build(model, target, sparsity=sparsity)
        for each in (engine, tensorkiln.load(engine.serialize(), target)):
            np.testing.assert_allclose(each.run({"x": x})["y"], expected, rtol=2e-3, atol=2e-3)
    with pytest.raises(tensorkiln.InvalidArgumentError, match="cannot be forced"):
        tensorkiln.build(model, target, sparsity="force", refit=True)


@pytest.mark.parametrize("zeros", [1, 2])
def test_sparsity_warns_if_no_weights_suit_it(zeros, absent_gpu, caplog):
    weights = np.tile(np.float16([0, 0, 1, 1])[:, None], (16, 64))
    weights[0, 0] = 2 - zeros
    g = Graph(x=("f2", [8, 64]))
    tensorkiln.build(g.model(g("MatMul", "x", weights), "f2"), absent_gpu, sparsity="enable")
    assert ("no layer can use a sparse kernel" in caplog.text) == (zeros == 1)


def test_forced_sparsity_leaves_the_constants_of_other_operators_alone():
    g = Graph(x=[2, 64, 1])
    model, inputs = g.model(g("DFT", "x")), {"x": random(2, 64, 1)}
    assert_close(tensorkiln.build(model, "cpu", sparsity="force").run(inputs), oracle(model, inputs))


def test_corrections_for_zero_points_survive_fp16(target):
    g = Graph(x=[64, 768])
    weights = np.uint8(np.clip(25 * random(768, 64) + 100, 0, 255))
    x, scale, zero = g("DynamicQuantizeLinear", "x", outputs=3)
    sums = g("Cast", g("MatMulInteger", x, weights, zero, np.uint8(100)), to=1)
    model = g.model(g("Add", g("Mul", sums, scale), g("Mul", g("Transpose", sums), scale)))
    inputs = {"x": random(64, 768)}
    assert_close(tensorkiln.build(model, target, "fp16").run(inputs), oracle(model, inputs), 1e-3)


def test_a_dequantised_zero_has_no_sign(target):
    g = Graph(x=("u1", [8, 32]))
    weights = g("DequantizeLinear", np.full((32, 16), -1, "i1"), np.float32(1))
    product = g("MatMul", g("DequantizeLinear", "x", np.float32(0.5)), weights)
    step = np.float32(64), np.int8(0)
    model = g.model(g("DequantizeLinear", g("QuantizeLinear", product, *step), *step))
    y = tensorkiln.build(model, target).run({"x": np.ones((8, 32), "u1")})["y"]
    assert y.tobytes() == bytes(y.nbytes)


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize(
    ("opset", "attributes", "division"), [(21, {}, "f4"), (23, {}, "f2"), (23, {"precision": 1}, "f4")]
)
def test_the_precision_in_which_an_fp16_scale_divides(target, is_constant, opset, attributes, division):
    x, scale = random(64, 64).astype("f2"), np.float16(0.0213)
    g = Graph() if is_constant else Graph(x=("f2", [64, 64]))
    y = g("QuantizeLinear", x if is_constant else "x", scale, np.int8(0), **attributes)
    engine = tensorkiln.build(g.model(y, "i1", opset), target)
    expected = np.clip(np.rint(x.astype(division) / scale.astype(division)), -128, 127)
    np.testing.assert_array_equal(engine.run({} if is_constant else {"x": x})["y"], expected)
