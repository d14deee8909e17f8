"""Each of TensorRT's layers, against its definition written in NumPy."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from small_models import random
from tensorkiln import trt
from trt_harness import Session, assert_close, infer

Op = trt.ElementWiseOperation
i32 = np.int32


@pytest.fixture
def s():
    return Session()


def windows(x, size, stride, before, after, fill=0.0):
    """[..., out height, out width, height, width]"""
    padded = np.pad(x, [(0, 0)] * (x.ndim - 2) + list(zip(before, after, strict=True)), constant_values=fill)
    return sliding_window_view(padded, size, (-2, -1))[..., :: stride[0], :: stride[1], :, :]


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


@pytest.mark.parametrize("leading", [(), (2,), (2, 3)])
@pytest.mark.parametrize(
    ("mode", "before", "after"),
    [
        ("EXPLICIT_ROUND_DOWN", (1, 0), (0, 1)),
        ("EXPLICIT_ROUND_UP", (1, 0), (1, 2)),
        ("SAME_UPPER", (1, 0), (1, 1)),
        ("SAME_LOWER", (1, 1), (1, 0)),
    ],
)
def test_convolution(s, leading, mode, before, after):
    x, w, b = random(*leading, 4, 7, 8), random(6, 2, 3, 3), random(6)
    y = s.add(
        "convolution_nd",
        s.input(x),
        6,
        (3, 3),
        w,
        b,
        num_groups=2,
        stride_nd=(2, 2),
        pre_padding=(1, 0),
        post_padding=(0, 1),
        padding_mode=trt.PaddingMode[mode],
    )
    patches = windows(x, (3, 3), (2, 2), before, after)
    grouped = patches.reshape(*leading, 2, 2, *patches.shape[-4:])
    expected = np.einsum("...gchwij,gkcij->...gkhw", grouped, w.reshape(2, 3, 2, 3, 3))
    s.check(y, expected.reshape(*leading, 6, *expected.shape[-2:]) + b[:, None, None])


@pytest.mark.parametrize(("size", "crop"), [(1, slice(None)), (3, slice(0, -1)), (4, slice(1, -1))])
def test_deconvolution_with_its_kernel_as_an_input(s, size, crop):
    x, w = random(1, 2, 3, 3), random(2, 5, size, size)
    y = s.add(
        "deconvolution_nd",
        s.input(x),
        5,
        (size, size),
        None,
        input_1=s.input(w),
        stride_nd=(2, 2),
        padding_mode=trt.PaddingMode.SAME_UPPER,
    )
    full = np.zeros((1, 5, 4 + size, 4 + size), np.float32)
    for i, j in itertools.product(range(3), repeat=2):
        full[:, :, 2 * i : 2 * i + size, 2 * j : 2 * j + size] += np.einsum("nc,ckij->nkij", x[:, :, i, j], w)
    s.check(y, full[:, :, crop, crop])


@pytest.mark.parametrize("excludes", [False, True])
def test_blended_pooling(s, excludes):
    x = random(2, 3, 6, 6)
    y = s.add(
        "pooling_nd",
        s.input(x),
        trt.PoolingType.MAX_AVERAGE_BLEND,
        (3, 3),
        stride_nd=(2, 2),
        padding_nd=(1, 1),
        blend_factor=0.25,
        average_count_excludes_padding=excludes,
    )
    patches = windows(x, (3, 3), (2, 2), (1, 1), (1, 1), np.nan)
    average = np.nanmean(patches, (-2, -1)) if excludes else np.nansum(patches, (-2, -1)) / 9
    s.check(y, 0.75 * np.nanmax(patches, (-2, -1)) + 0.25 * average)


def test_lrn(s):
    x = random(5, 3, 3)
    squares = sliding_window_view(np.pad(x**2, [(1, 1), (0, 0), (0, 0)]), 3, 0).sum(-1)
    s.check(s.add("lrn", s.input(x), 3, 0.5, 0.75, 2.0), x / (2 + 0.5 / 3 * squares) ** 0.75)


def test_padding_crops_too(s):
    x = random(1, 2, 4, 4)
    s.check(
        s.add("padding_nd", s.input(x), (1, -1), (0, 2)), np.pad(x[..., 1:], [(0, 0), (0, 0), (1, 0), (0, 2)])
    )


def test_resize(s):
    x = random(1, 2, 2, 3)
    given = s.input(x)
    nearest = s.add("resize", given, scales=[1, 1, 2, 2])
    linear = s.add(
        "resize",
        given,
        input_1=s.constant([1, 2, 2, 5], i32),
        resize_mode=trt.InterpolationMode.LINEAR,
        coordinate_transformation=trt.ResizeCoordinateTransformation.ALIGN_CORNERS,
    )
    actual = s.run(nearest, linear)
    assert_close(actual[0], x.repeat(2, 2).repeat(2, 3))
    assert_close(actual[1], np.apply_along_axis(lambda row: np.interp(np.arange(5) / 2, range(3), row), 3, x))


def test_grid_sample(s):
    x, grid = random(1, 2, 3, 3), np.float32([[[[-1, -1], [0.5, 0], [5, 1]]]])
    y = s.add("grid_sample", s.input(x), s.input(grid), align_corners=True, sample_mode=trt.SampleMode.CLAMP)
    s.check(y, np.stack([x[..., 0, 0], x[..., 1, 1:].mean(-1), x[..., 2, 2]], -1)[:, :, None])


ERF = np.vectorize(math.erf)
ALPHA, BETA = 0.25, 1.5
ACTIVATIONS = {
    "RELU": lambda x: np.maximum(x, 0),
    "SIGMOID": lambda x: 1 / (1 + np.exp(-x)),
    "TANH": np.tanh,
    "LEAKY_RELU": lambda x: np.where(x > 0, x, ALPHA * x),
    "ELU": lambda x: np.where(x > 0, x, ALPHA * np.expm1(x)),
    "SELU": lambda x: BETA * np.where(x > 0, x, ALPHA * np.expm1(x)),
    "SOFTSIGN": lambda x: x / (1 + abs(x)),
    "SOFTPLUS": lambda x: ALPHA * np.log1p(np.exp(BETA * x)),
    "CLIP": lambda x: x.clip(ALPHA, BETA),
    "HARD_SIGMOID": lambda x: (ALPHA * x + BETA).clip(0, 1),
    "SCALED_TANH": lambda x: ALPHA * np.tanh(BETA * x),
    "THRESHOLDED_RELU": lambda x: np.where(x > ALPHA, x, 0),
    "GELU_ERF": lambda x: x * (1 + ERF(x / math.sqrt(2))) / 2,
    "GELU_TANH": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
}


def test_activations(s):
    x = 2 * random(40)
    given = s.input(x)
    outputs = [s.add("activation", given, kind, alpha=ALPHA, beta=BETA) for kind in trt.ActivationType]
    for kind, actual in zip(trt.ActivationType, s.run(*outputs), strict=True):
        assert_close(actual, ACTIVATIONS[kind.name](x))


def test_unary_operations(s):
    x = np.float32([0.25, 0.5, -0.75, 1.5, 2.5])
    given, truth = s.input(x), s.input(x > 0)
    special = {"RECIP": np.reciprocal, "NEG": np.negative, "ERF": ERF, "NOT": lambda x: x <= 0}
    outputs = [s.add("unary", truth if op.name == "NOT" else given, op) for op in trt.UnaryOperation]
    for op, actual in zip(trt.UnaryOperation, s.run(*outputs), strict=True):
        name = op.name.lower()
        function = special.get(op.name) or getattr(
            np, "arc" + name[1:] if name[:4] in ("asin", "acos", "atan") else name
        )
        with np.errstate(invalid="ignore"):
            assert_close(actual, function(x))


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_elementwise_operations(s, dtype):
    a, b = np.array([[7, -7, 2]], dtype), np.array([[2], [3]], dtype)
    expected = {
        "SUM": a + b,
        "PROD": a * b,
        "MAX": np.maximum(a, b),
        "MIN": np.minimum(a, b),
        "SUB": a - b,
        "DIV": (a / b).astype(dtype),
        "POW": a**b,
        "FLOOR_DIV": a // b,
        "EQUAL": a == b,
        "GREATER": a > b,
        "LESS": a < b,
    }
    p, q = a > 0, b > 2
    logical = {"AND": p & q, "OR": p | q, "XOR": p ^ q}
    numbers, truths = (s.input(a), s.input(b)), (s.input(p), s.input(q))
    outputs = [s.add("elementwise", *(truths if op.name in logical else numbers), op) for op in Op]
    for op, actual in zip(Op, s.run(*outputs), strict=True):
        assert_close(actual, (expected | logical)[op.name])


def test_mixed_types_are_promoted(s):
    x = random(3)
    floats = s.add("elementwise", s.input(x), s.constant([1, 2, 3], np.float16), Op.SUM)
    integers = s.add("concatenation", [s.add("shape", floats), s.constant([5], i32)])
    actual = s.run(floats, integers)
    assert_close(actual[0], x + np.float32([1, 2, 3]))
    assert actual[1].tolist() == [3, 5]


@pytest.mark.parametrize(
    ("mode", "shape"), [("UNIFORM", (1,)), ("CHANNEL", (3, 1, 1)), ("ELEMENTWISE", (3, 2, 4))]
)
def test_scale(s, mode, shape):
    x, shift, scale = random(2, 3, 2, 4), random(*shape), random(*shape, seed=1)
    y = s.add("scale", s.input(x), trt.ScaleMode[mode], shift, scale, np.full(shape, 2, np.float32))
    s.check(y, (x * scale + shift) ** 2)


def test_casts_select_and_prelu(s):
    x, slopes = 3 * random(2, 3), random(1, 3)
    given = s.input(x)
    whole = s.add("identity", given)
    s.layer.set_output_type(0, trt.int32)
    sloped = s.add("parametric_relu", given, s.constant(slopes))
    y = s.add("select", s.add("cast", whole, trt.bool), sloped, s.constant([[9]], np.float32))
    s.check(y, np.where(x.astype(i32) != 0, np.where(x > 0, x, x * slopes), 9))


@pytest.mark.parametrize(
    ("op", "function"),
    [("SUM", np.sum), ("PROD", np.prod), ("MAX", np.max), ("MIN", np.min), ("AVG", np.mean)],
)
def test_reduce(s, op, function):
    x = random(2, 3, 4)
    s.check(s.add("reduce", s.input(x), trt.ReduceOperation[op], 0b101, False), function(x, (0, 2)))


@pytest.mark.parametrize(("shape", "axis"), [((2, 3), 0), ((2, 3, 4), 0), ((2, 3, 4, 5), 1)])
def test_softmax_defaults_to_the_channels(s, shape, axis):
    x = random(*shape)
    y = s.add("softmax", s.input(x))
    assert s.layer.axes == 1 << axis
    s.check(y, softmax(x, axis))


def test_ragged_softmax(s):
    x = random(1, 2, 4)
    expected = [[[*softmax(x[0, 0, :3]), 0], [0, 0, 0, 0]]]
    s.check(s.add("ragged_softmax", s.input(x), s.input(i32([[[3], [0]]]))), expected)


def test_topk_and_cumulative(s):
    x = random(5, 3)
    given = s.input(x)
    least = s.add("topk", given, trt.TopKOperation.MIN, 1, 1, input_1=s.input(i32(2)))
    places = s.layer.get_output(1)
    sums = s.add("cumulative", given, s.constant(0, i32), trt.CumulativeOperation.SUM, True, True)
    actual = s.run(least, places, sums)
    assert_close(actual[0], np.sort(x, 0)[:2])
    assert_close(actual[1], np.argsort(x, 0)[:2])
    assert_close(actual[2], np.cumsum(x[::-1], 0)[::-1] - x)


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 0.01)


@pytest.mark.parametrize("axes", [(3,), (2, 3), (1,), (0, 2)])
def test_normalization(s, axes):
    x, gain, bias = random(2, 4, 3, 5), random(1, 4, 1, 1), random(1, 4, 1, 1, seed=1)
    y = s.add(
        "normalization_v2",
        s.input(x),
        s.constant(gain),
        s.constant(bias),
        sum(1 << axis for axis in axes),
        epsilon=0.01,
    )
    s.check(y, standardised(x, axes) * gain + bias)


@pytest.mark.parametrize(("kind", "count"), [("normalization", 2), ("normalization_v2", 4)])
def test_group_normalization(s, kind, count):
    x, gain = random(2, 4, 3, 5), random(1, count, 1, 1)
    y = s.add(kind, s.input(x), s.constant(gain), s.constant(gain), 0b1100, epsilon=0.01, num_groups=2)
    s.check(y, (standardised(x.reshape(2, 2, -1), 2).reshape(x.shape) + 1) * gain.repeat(4 // count, 1))


@pytest.mark.parametrize(("first", "second"), list(itertools.product(["ik", "ki", "k"], ["kj", "jk", "k"])))
def test_matrix_multiply(s, first, second):
    sizes, ways = {"i": 3, "j": 5, "k": 4}, {"ik": "NONE", "kj": "NONE", "k": "VECTOR"}
    a, b = random(2, *map(sizes.get, first)), random(1, *map(sizes.get, second), seed=1)
    way = [trt.MatrixOperation[ways.get(side, "TRANSPOSE")] for side in (first, second)]
    y = s.add("matrix_multiply", s.input(a), way[0], s.constant(b), way[1])
    s.check(y, np.einsum(f"...{first},...{second}", a, b))


def test_fully_connected_and_einsum(s):
    x, w, b = random(2, 3, 2, 2), random(5, 12), random(5)
    y = s.add("fully_connected", s.input(x), 5, w, b)
    assert y.shape == (2, 5, 1, 1)
    s.check(
        s.add("einsum", [y, y], "nkij,mkij->nm"),
        (x.reshape(2, 12) @ w.T + b) @ (x.reshape(2, 12) @ w.T + b).T,
    )


@pytest.mark.parametrize("kind", ["causal", "bool", "added"])
def test_attention(s, kind):
    q, k, v = random(1, 4, 3, 8), random(1, 2, 3, 8, seed=1), random(1, 2, 3, 8, seed=2)
    visible = np.tril(np.ones((1, 1, 3, 3), bool))
    bias = np.where(visible, 0, -np.inf).astype(np.float32)
    attention = s.network.add_attention(
        s.input(q), s.input(k), s.input(v), trt.AttentionNormalizationOp.SOFTMAX, kind == "causal"
    )
    if kind != "causal":
        attention.mask = s.input(visible if kind == "bool" else bias)
    s.check(attention.get_output(0), softmax(q @ k.repeat(2, 1).swapaxes(2, 3) + bias) @ v.repeat(2, 1))


def test_rotary_embedding_and_cache_update(s):
    x, angles, cache = random(1, 2, 3, 4), random(6, 2), random(1, 2, 6, 4)
    positions = np.int64([[1, 2, 3]])
    turned = s.add(
        "rotary_embedding",
        s.input(x),
        s.constant(np.cos(angles)),
        s.constant(np.sin(angles)),
        False,
        0,
        input_3=s.input(positions),
    )
    y = s.add("kv_cache_update", s.input(cache), turned, s.input(i32([1])), trt.KVCacheMode.LINEAR)
    z = (x[..., :2] + 1j * x[..., 2:]) * np.exp(1j * angles[1:4])
    s.check(y, np.concatenate([cache[:, :, :1], np.concatenate([z.real, z.imag], -1), cache[:, :, 4:]], 2))


def test_mixture_of_experts(s):
    x, chosen, scores = (
        random(2, 3, 4),
        np.random.default_rng(0).integers(0, 5, (2, 3, 2), i32),
        random(2, 3, 2),
    )
    gate, up, down = random(5, 4, 6), random(5, 4, 6, seed=1), random(5, 6, 4)
    biases = random(5, 6), random(5, 6, seed=1), random(5, 4)
    y = s.add("moe", s.input(x), s.input(chosen), s.input(scores))
    s.layer.set_gated_weights(*map(s.constant, (gate, up, down)), trt.MoEActType.SILU)
    s.layer.set_gated_biases(*map(s.constant, biases))
    g, u = (
        np.einsum("bsh,bskhi->bski", x, w[chosen]) + b[chosen]
        for w, b in zip((gate, up), biases, strict=False)
    )
    experts = np.einsum("bski,bskih->bskh", g / (1 + np.exp(-g)) * u, down[chosen]) + biases[2][chosen]
    s.check(y, np.einsum("bskh,bsk->bsh", experts, scores))


def test_shuffle(s):
    x = random(2, 3, 4)
    y = s.add(
        "shuffle",
        s.input(x, (-1, 3, 4)),
        first_transpose=(1, 0, 2),
        reshape_dims=(0, -1, 2, 2),
        second_transpose=(3, 0, 1, 2),
    )
    assert y.shape == (2, 3, -1, 2)
    s.check(y, x.transpose(1, 0, 2).reshape(3, -1, 2, 2).transpose(3, 0, 1, 2))


def test_squeeze_and_unsqueeze(s):
    x = random(1, 3)
    s.check(
        s.add("unsqueeze", s.add("squeeze", s.input(x), s.constant([0], i32)), s.constant([-1], i32)), x.T
    )


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize(
    ("start", "size", "stride"), [(1, 3, 2), (5, 6, -1), (4, 2, -3), (2, 3, 0), (3, 0, 1)]
)
def test_slice(s, is_dynamic, start, size, stride):
    x = random(2, 6)
    inputs = {"input_1": s.input(i32([start])), "input_2": s.input(i32([size]))} if is_dynamic else {}
    y = s.add("slice", s.input(x), (start,), (size,), (stride,), axes=(-1,), **inputs)
    s.check(y, x[:, start + stride * np.arange(size)])


@pytest.mark.parametrize(
    ("mode", "padding"), [("WRAP", "wrap"), ("CLAMP", "edge"), ("FILL", "constant"), ("REFLECT", "reflect")]
)
def test_slice_outside(s, mode, padding):
    x = random(3, 4)
    y = s.add("slice", s.input(x, (3, -1)), (-1, -5), (5, 7), (1, 2), mode=trt.SampleMode[mode])
    s.check(y, np.pad(x, [(1, 1), (5, 4)], padding)[:, ::2])


def test_a_strict_slice_does_not_leave_its_input(s):
    y = s.add("slice", s.input(random(4), (-1,)), (2,), (3,), (1,))
    assert y.shape == (3,)
    context = s.engine(y).create_execution_context()
    assert infer(context, {"input0": random(4)}) is None
    assert_close(infer(context, {"input0": random(5)})[y.name], random(5)[2:])


@pytest.mark.parametrize("dtype", [trt.float32, trt.int32])
def test_fill(s, dtype):
    line = s.add("fill", (4,), trt.FillOperation.LINSPACE, dtype, alpha=3, beta=-2)
    numbers = trt.nptype(dtype)
    plane = s.add(
        "fill",
        (),
        trt.FillOperation.LINSPACE,
        dtype,
        input_0=s.add("shape", s.input(random(2, 3), (-1, 3))),
        input_1=s.constant(1, numbers),
        input_2=s.constant([10, 1], numbers),
    )
    assert [value.tolist() for value in s.run(line, plane)] == [[3, 1, -1, -3], [[1, 2, 3], [11, 12, 13]]]


def test_gather(s):
    x, indices = random(2, 3, 4), i32([[[3, 0]], [[1, 1]]])
    given, at = s.input(x), s.input(indices)
    actual = s.run(
        s.add("gather", given, at, 2),
        s.add("gather", given, at, 2, num_elementwise_dims=1),
        s.add("gather_v2", given, at, trt.GatherMode.ELEMENT, axis=2),
        s.add("gather_v2", given, s.constant([[1, 2]], i32), trt.GatherMode.ND),
    )
    assert_close(actual[0], x[:, :, indices])
    assert_close(actual[1], np.stack([x[row][:, indices[row]] for row in range(2)]))
    assert_close(actual[2], np.take_along_axis(x[:, :1], indices, 2))
    assert_close(actual[3], x[None, 1, 2])


def test_scatter_and_one_hot(s):
    hot = s.add("one_hot", s.input(i32([2, 0])), s.constant([0, 1], np.float32), s.constant(3, i32), -1)
    y = s.add(
        "scatter",
        hot,
        s.constant([[0], [2]], i32),
        s.constant([[5], [6]], np.float32),
        trt.ScatterMode.ELEMENT,
        axis=1,
    )
    s.check(
        s.add("scatter", y, s.constant([[0, 1]], i32), s.constant([7], np.float32), trt.ScatterMode.ND),
        [[5, 7, 1], [1, 0, 6]],
    )


def test_reverse_sequence(s):
    x = random(4, 3, 2)
    expected = x.copy()
    expected[:3, :, 0], expected[:2, :, 1] = x[2::-1, :, 0], x[1::-1, :, 1]
    s.check(
        s.add("reverse_sequence", s.input(x), s.input(i32([3, 2])), batch_axis=2, sequence_axis=0), expected
    )


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize(("limit", "count"), [(100, 4), (3, 2)])
def test_nms_orders_by_image_and_then_score(s, per_class, limit, count):
    boxes = np.float32([[[0, 0, 1, 1], [0, 0, 1, 1.1], [5, 5, 6, 6]]] * 2)
    scores = np.float32([[[0.8, 0.1], [0.9, 0.2], [0.3, 0.85]]] * 2)
    rows = s.add(
        "nms",
        s.input(boxes[:, :, None].repeat(2, 2) if per_class else boxes),
        s.input(scores),
        s.constant(9, i32),
        input_3=s.constant(0.5, np.float32),
        topk_box_limit=limit,
    )
    actual = s.run(rows, s.layer.get_output(1))
    best = [[0, 1], [1, 2], [0, 2], [1, 1]][:count]
    assert actual[0].tolist() == [[image, *row] for image in range(2) for row in best]
    assert actual[1] == 2 * count


@pytest.mark.parametrize(("shape", "repeats"), [((), None), ((3,), None), ((3, 2), 4)])
def test_quantize_and_dequantize(s, shape, repeats):
    x, scales = 9 * random(3, 8), abs(random(*shape)) + np.float32(0.05)
    scale = s.constant(scales)
    y = s.add("dequantize", s.add("quantize", s.input(x), scale, axis=0), scale, axis=0)
    spread = scales.repeat(repeats, 1) if repeats else np.reshape(scales, (-1, 1))
    s.check(y, np.round(x / spread).clip(-128, 127) * spread)


def test_packed_weights(s):
    pairs = np.uint8([0x21, 0xF8])
    codes = s.add("constant", (4,), trt.Weights(trt.int4, pairs.ctypes.data, 4))
    assert codes.dtype == trt.int4
    s.check(s.add("dequantize", codes, s.input(np.float32(0.5))), [0.5, 1, -4, -0.5])


def test_dynamic_quantize(s):
    x = random(2, 32)
    codes = s.add(
        "dynamic_quantize", s.input(x), 1, 16, trt.fp4, trt.fp8, input_1=s.constant(0.5, np.float32)
    )
    scales = s.add("dequantize", s.layer.get_output(1), s.constant(0.5, np.float32))
    stored = (abs(x).reshape(2, 2, 16).max(2) / 6 / 0.5).astype(ml_dtypes.float8_e4m3fn).astype(
        np.float32
    ).repeat(16, 1) * 0.5
    s.check(
        s.add("dequantize", codes, scales),
        (x / stored).clip(-6, 6).astype(ml_dtypes.float4_e2m1fn).astype(np.float32) * stored,
    )


def test_an_assertion_is_checked_for_each_shape(s):
    x = s.input(random(2), (-1,))
    s.network.add_assertion(
        s.add("elementwise", s.add("shape", x), s.constant([3], np.int64), Op.LESS), "too long"
    )
    context = s.engine(s.add("identity", x)).create_execution_context()
    assert infer(context, s.inputs) is not None
    assert infer(context, {"input0": random(3)}) is None
    assert "too long" in s.log.errors


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (
            lambda s, x: s.add("convolution_nd", x, 2, (3, 3), random(5)),
            "5 weights do not fill the shape [2,3,3,3]",
        ),
        (lambda s, x: s.add("slice", x, (0, 0, 0, 2), (1, 3, 4, 4), (1, 1, 1, 1)), "outside axis 3"),
        (lambda s, x: s.add("softmax", x, axes=3), "one axis"),
        (lambda s, x: s.add("reduce", x, trt.ReduceOperation.SUM, 16, True), "no axis 4"),
        (lambda s, x: s.add("elementwise", x, s.constant([[[[1]]]], i32), Op.SUM), "float32 and int32"),
        (lambda s, x: s.add("fill", (2,), trt.FillOperation.RANDOM_NORMAL), "random numbers"),
        (
            lambda s, x: s.add(
                "dist_collective", x, trt.CollectiveOperation.ALL_REDUCE, trt.ReduceOperation.SUM, 0, []
            ),
            "one device",
        ),
        (lambda s, x: s.add("resize", x), "neither output dimensions nor scales"),
    ],
)
def test_a_bad_layer_is_named(s, make, cause):
    y = make(s, s.input(random(1, 3, 4, 4)))
    s.layer.name = "culprit"
    assert y.shape is None
    assert cause in s.build_error(y)
    assert "culprit" in s.log.errors


def test_shapes_follow_edits(s):
    x = s.input(random(1, 3, 8, 8))
    pooled = s.add("pooling_nd", x, trt.PoolingType.MAX, (2, 2))
    pool = s.layer
    y = s.add("shuffle", pooled, reshape_dims=(-1,))
    assert y.shape == (3 * 7 * 7,)
    pool.stride_nd = (2, 2)
    assert y.shape == (3 * 4 * 4,)
    x.shape = (2, 3, 8, 8)
    assert y.shape == (2 * 3 * 4 * 4,)
    pool.set_input(0, y)
    assert "its own output" in s.build_error(y)


def test_pooling_that_rounds_up_keeps_a_window_in_the_padding(s):
    x = random(1, 1, 5, 5)
    mode = trt.PaddingMode.EXPLICIT_ROUND_UP
    y = s.add(
        "pooling_nd",
        s.input(x),
        trt.PoolingType.MAX,
        (2, 2),
        stride_nd=(2, 2),
        padding_nd=(1, 1),
        padding_mode=mode,
    )
    (actual,) = s.run(y)
    assert actual.shape == (1, 1, 4, 4)
    assert_close(actual[..., :3, :3], windows(x, (2, 2), (2, 2), (1, 1), (1, 1), -np.inf).max((-2, -1)))


@pytest.mark.parametrize("shape", [(5,), (-1,)])
def test_a_resize_by_a_fraction_maps_coordinates_by_the_sizes(s, shape):
    x = s.input(np.arange(5, dtype=np.float32), shape)
    y = s.add("resize", x, scales=[1.5], resize_mode=trt.InterpolationMode.LINEAR)
    s.check(y, np.minimum(np.arange(7) * 5 / 7, 4))


def test_a_fully_connected_layer_takes_its_depth_from_its_weights(s):
    x, weights = random(2, 3, 1, 2), random(4, 6)
    y = s.add("fully_connected", s.input(x, (2, -1, 1, 2)), 4, weights, trt.Weights())
    s.check(y, (x.reshape(2, 6) @ weights.T).reshape(2, 4, 1, 1))
