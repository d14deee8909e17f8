"""What ONNX's node tests leave out, against ONNX Runtime: dynamic sizes, old opsets, rare settings."""

import itertools
from dataclasses import dataclass

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import tensorkiln
from small_models import assert_close, oracle

MICROSOFT = "com.microsoft"
# Each model is built once, and run with each of these.
SIZES = [{"n": 2, "h": 7, "w": 10}, {"n": 1, "h": 12, "w": 5}]
LOWEST, HIGHEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


@dataclass
class Input:
    """Random values. A dimension is a number or a letter of SIZES."""

    shape: tuple
    dtype: type = np.float32
    low: float = -1
    high: float = 1

    def sample(self, random, sizes):
        shape = [sizes.get(size, size) for size in self.shape]
        return np.asarray(random.uniform(self.low, self.high, shape)).astype(self.dtype)


def real(*shape, low=-1, high=1):
    return Input(shape, np.float32, low, high)


def whole(*shape, low=0, high, dtype=np.int32):
    return Input(shape, dtype, low, high)


def weights(*shape):
    return np.random.default_rng(shape).uniform(-0.5, 0.5, shape).astype(np.float32)


def floats(*values):
    return np.array(values, np.float32)


def ints(*values):
    return np.array(values, np.int64)


@dataclass
class Node:
    op: str
    # An array is a constant, and None is left out.
    inputs: tuple
    outputs: tuple
    opset: int
    domain: str
    attributes: dict


def node(op, *inputs, outputs=(True,), opset=21, domain="", **attributes):
    return Node(op, inputs, outputs, opset, domain, attributes)


def model_of(nodes):
    """One model that has the nodes side by side, and the inputs that it takes."""
    protos, constants, inputs, outputs = [], [], {}, []
    for index, case in enumerate(nodes):
        names = ["" if value is None else f"in{index}_{i}" for i, value in enumerate(case.inputs)]
        for name, value in zip(names, case.inputs, strict=True):
            if isinstance(value, Input):
                inputs[name] = value
            elif value is not None:
                constants.append(numpy_helper.from_array(np.asarray(value), name))
        results = [f"out{index}_{i}" if wanted else "" for i, wanted in enumerate(case.outputs)]
        outputs += [helper.make_empty_tensor_value_info(name) for name in results if name]
        protos.append(helper.make_node(case.op, names, results, domain=case.domain, **case.attributes))
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype)), x.shape)
        for name, x in inputs.items()
    ]
    opsets = [helper.make_opsetid("", nodes[0].opset), helper.make_opsetid(MICROSOFT, 1)]
    graph = helper.make_graph(protos, "variants", declared, outputs, constants)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), inputs


def check(model, feeds, target, describe=str):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    engine = tensorkiln.build(model.SerializeToString(), target=target, allow_tf32=False)
    for feed in feeds:
        results = engine.run(feed)
        for output, expected in zip(model.graph.output, session.run(None, feed), strict=True):
            np.testing.assert_allclose(
                results[output.name],
                expected,
                rtol=1e-4,
                atol=1e-5,
                strict=True,
                err_msg=describe(output.name),
            )


IMAGE = real("n", 4, "h", "w")


def slices():
    bounds = [LOWEST, -8, -1, 0, 3, 9, HIGHEST]
    for start, end, step in itertools.product(bounds, bounds, [-3, 1]):
        # ONNX Runtime reads that end as "to the front", where ONNX says that the slice is empty.
        if not (end == HIGHEST and step < 0):
            yield node("Slice", real("h"), ints(start), ints(end), ints(0), ints(step))


def pads():
    for mode, amounts in itertools.product(["constant", "reflect", "edge"], [(1, 3, 2, 0), (-2, 1, 1, -1)]):
        yield node("Pad", IMAGE, ints(*amounts), np.float32(3), ints(2, -1), mode=mode)
    yield node("Pad", IMAGE, ints(3, 4), None, ints(3), mode="wrap")


def pools():
    for ceil_mode, (size, stride, padding) in itertools.product(
        [0, 1], [(3, 2, [1, 0, 2, 1]), (2, 3, [0, 1, 1, 1]), (1, 2, [0, 0, 0, 0])]
    ):
        window = {
            "kernel_shape": [size] * 2,
            "strides": [stride] * 2,
            "pads": padding,
            "ceil_mode": ceil_mode,
        }
        yield node("MaxPool", IMAGE, outputs=(True, True), storage_order=ceil_mode, **window)
        yield node("AveragePool", IMAGE, **window)
        yield node("AveragePool", IMAGE, count_include_pad=1, **window)
    yield node("AveragePool", IMAGE, kernel_shape=[3, 2], strides=[2, 2], auto_pad="SAME_LOWER")
    yield node("GlobalLpPool", IMAGE, p=3)


def convolutions():
    for auto_pad in ["VALID", "SAME_UPPER", "SAME_LOWER"]:
        yield node("Conv", IMAGE, weights(6, 2, 3, 2), weights(6), group=2, strides=[2, 3], auto_pad=auto_pad)
        yield node("ConvTranspose", IMAGE, weights(4, 3, 3, 4), group=2, strides=[2, 3], auto_pad=auto_pad)
    yield node(
        "ConvTranspose",
        real("n", 4, "w"),
        weights(4, 2, 3),
        dilations=[2],
        pads=[1, 2],
        strides=[3],
        output_padding=[2],
    )


def resizes():
    coordinates = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    for mode, transformation in itertools.product(["nearest", "linear", "cubic"], coordinates):
        settings = {"mode": mode, "coordinate_transformation_mode": transformation}
        yield node("Resize", IMAGE, None, floats(1, 1, 2, 0.73), **settings)
        yield node("Resize", IMAGE, None, None, ints(1, 13), axes=[2, 3], **settings)
        yield node("Resize", real("n", 3, 1, "w"), None, floats(1, 1, 3, 2), **settings)
    for transformation, rounding in itertools.product(
        ["asymmetric", "half_pixel"], ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
    ):
        settings = {"coordinate_transformation_mode": transformation, "nearest_mode": rounding}
        yield node("Resize", IMAGE, None, floats(1, 1, 2, 3), **settings)
    yield node("Resize", IMAGE, None, floats(1, 1, 1.3, 0.43), mode="linear")
    yield node(
        "Resize", IMAGE, None, None, ints(3, 4), axes=[2, 3], mode="linear", antialias=1, exclude_outside=1
    )


def samplers():
    grid = real("n", 3, 5, 2, low=-2.5, high=2.5)
    for mode, padding in itertools.product(["nearest", "linear"], ["zeros", "border", "reflection"]):
        yield node("GridSample", IMAGE, grid, mode=mode, padding_mode=padding, align_corners=len(mode) % 2)
    boxes = floats(0, 1, 9, 6, -3, 2, 4, 15, 2, 2, 2.5, 3).reshape(3, 4)
    for mode, ratio in itertools.product(["avg", "max"], [0, 2]):
        yield node("RoiAlign", IMAGE, boxes, ints(0, 0, 0), mode=mode, sampling_ratio=ratio, output_height=2)


def recurrent_layers():
    x, lengths, state = real("h", "n", 3), whole("n", low=1, high=7), real(2, "n", 4)
    common = {"direction": "bidirectional", "hidden_size": 4}

    def operands(gates):
        return x, weights(2, gates * 4, 3), weights(2, gates * 4, 4), weights(2, gates * 8), lengths, state

    activations = {
        "activations": ["LeakyRelu", "HardSigmoid"],
        "activation_alpha": [0.3, 0.4],
        "activation_beta": [0.5, 0.5],
    }
    yield node("RNN", *operands(1), outputs=(True,) * 2, **activations, **common)
    for first in [0, 1]:
        yield node("GRU", *operands(3), outputs=(True,) * 2, linear_before_reset=first, clip=0.6, **common)
        yield node(
            "LSTM",
            *operands(4),
            state,
            weights(2, 12),
            outputs=(True,) * 3,
            input_forget=first,
            clip=0.6,
            **common,
        )


def einsums():
    yield node("Einsum", real("n", "h", 3), real("n", 3, "w"), real("w"), equation="bij,bjk,k->ib")
    yield node("Einsum", real(1, 2, "h", 3), real("n", 1, 3, 4), equation="...ij,...jk->...ik")
    yield node("Einsum", real("h", 2, "h"), real("w"), equation="ici,b")
    yield node("Einsum", real("n", "h"), real("n", "h"), equation="ab,ab->ba")


def selections():
    yield node("Unique", whole("h", "w", high=9, dtype=np.int64), outputs=(True,) * 4, sorted=0)
    yield node("Unique", whole("h", 2, high=2, dtype=np.int64), outputs=(True,) * 4, axis=0)
    yield node("NonZero", whole("n", "h", "w", high=2))
    yield node("Compress", IMAGE, ints(1, 0, 0, 1, 1) > 0, axis=3)
    yield node(
        "ScatterElements", IMAGE, whole(1, 3, 2, 5, low=-4, high=4), real(1, 3, 2, 5), axis=2, reduction="add"
    )
    yield node("GatherElements", IMAGE, whole(1, 3, 2, 5, low=-4, high=4), axis=2)
    yield node("GatherND", IMAGE, whole("n", 3, 2, low=-3, high=3, dtype=np.int64), batch_dims=1)
    yield node("Tile", real("n", 1, "w"), ints(2, 3, 1))


def old_opset():
    yield node("Softmax", IMAGE, opset=9)
    yield node("Upsample", IMAGE, floats(1, 1, 2, 3), mode="linear")
    yield node("Upsample", IMAGE, floats(1, 1, 1.5, 2))
    yield node("Slice", IMAGE, starts=[1, -3], ends=[1000, -1], axes=[2, 3])
    yield node("Pad", IMAGE, pads=[0, 0, 1, 2, 0, 0, 3, 0], value=2.0)
    yield node("Clip", IMAGE, min=-0.5)
    yield node("TopK", IMAGE, outputs=(True, True), k=3, axis=2)
    yield node("Split", IMAGE, outputs=(True, True), split=[1, 3], axis=1)
    yield node("Unsqueeze", IMAGE, axes=[5, 0])
    yield node("ReduceL2", IMAGE, axes=[-1, 1], keepdims=0)


def first_resize():
    for mode in ["nearest", "linear"]:
        yield node("Resize", IMAGE, floats(1, 1, 0.6, 1.5), mode=mode, opset=10)
    yield node("Resize", IMAGE, real(4, low=0.7, high=0.9))


def fused_operators():
    def fused(op, *inputs, **settings):
        return node(op, *inputs, domain=MICROSOFT, **settings)

    x, scale, bias = real("n", "h", 8), weights(8) + 1, weights(8)
    yield fused("Gelu", x)
    yield fused("BiasGelu", x, bias)
    yield fused("FastGelu", x, bias)
    yield fused("QuickGelu", x, alpha=1.5)
    yield fused("FusedMatMul", real("h", "n", 8), real("n", 3, 8), transBatchA=1, transB=1, alpha=0.5)
    with_sum = (True, False, False, True)
    yield fused("SkipLayerNormalization", x, x, scale, bias, bias, outputs=with_sum)
    yield fused("SkipSimplifiedLayerNormalization", x, x, scale, bias, outputs=with_sum, epsilon=0.1)
    yield node("SimplifiedLayerNormalization", x, scale)
    ids, flags = whole("n", "h", high=20), whole("n", "h", high=2)
    tables = weights(20, 8), weights(16, 8), weights(2, 8)
    yield fused("EmbedLayerNormalization", ids, flags, *tables, scale, bias, flags, outputs=(True,) * 3)

    projection = x, weights(8, 24), weights(24)
    for mask in [None, whole("n", low=1, high=7), flags, whole("n", "h", "h", low=0.8, high=2)]:
        yield fused("Attention", *projection, mask, num_heads=2)
    yield fused(
        "Attention",
        *projection,
        None,
        real(2, "n", 2, "w", 4),
        outputs=(True, True),
        num_heads=2,
        unidirectional=1,
    )
    yield fused(
        "Attention", *projection, None, None, real(1, 2, "h", "h"), num_heads=2, qkv_hidden_sizes=[6, 6, 12]
    )
    memory, past = real("n", "w", 8), real("n", 2, 3, 4)
    yield fused(
        "MultiHeadAttention", x, memory, memory, weights(24), whole("n", "w", low=0.8, high=2), num_heads=2
    )
    yield fused(
        "MultiHeadAttention",
        x,
        x,
        x,
        None,
        None,
        None,
        past,
        past,
        outputs=(True,) * 3,
        num_heads=2,
        unidirectional=1,
    )


FAMILIES = [
    slices,
    pads,
    pools,
    convolutions,
    resizes,
    samplers,
    recurrent_layers,
    einsums,
    selections,
    old_opset,
    first_resize,
    fused_operators,
]


@pytest.mark.parametrize("family", FAMILIES)
def test_operators_match_onnx_runtime(family, target):
    nodes = list(family())
    model, inputs = model_of(nodes)
    random = np.random.default_rng(0)
    feeds = [{name: x.sample(random, sizes) for name, x in inputs.items()} for sizes in SIZES]
    check(model, feeds, target, lambda output: f"{output} of {nodes[int(output[3:].split('_')[0])]}")


def program(signature, body, opset=21):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : {opset}]> main {signature} {{ {body} }}'
    )


# Each takes x, of any length, and k.
PROGRAMS = {
    "branches of different shape": """
        zero = Constant<value_int = 0>()
        positive = Greater(k, zero)
        y = If(positive) <
            then_branch = twice () => (float[?] a) { a = Concat<axis = 0>(x, x) },
            else_branch = some () => (float[?] b) {
                half = Constant<value_float = 0.5>()
                large = Greater(x, half)
                b = Compress(x, large)
            }>""",
    "state that grows": """
        y = Loop(k, , x) <body = grow (int64 i, bool go, float[?] state) => (bool on, float[?] next) {
            on = Identity(go)
            negated = Neg(x)
            next = Concat<axis = 0>(negated, state)
        }>""",
    "exit that the data decides": """
        yes = Constant<value = bool {1}>()
        last, sums = Loop(, yes, x) <
            body = step (int64 i, bool go, float[?] state) => (bool on, float[?] next, float sum) {
                next = Add(state, x)
                sum = ReduceSum<keepdims = 0>(next)
                on = Less(i, k)
            }>
        y = Concat<axis = 0>(last, sums)""",
    "reversed scan": """
        start = Cast<to = 1>(k)
        last, y = Scan(start, x) <
            num_scan_inputs = 1, scan_input_directions = [1], scan_output_directions = [1],
            body = step (float total, float item) => (float next, float out) {
                next = Add(total, item)
                out = Mul(next, item)
            }>""",
    "reshape by data": """
        axes = Constant<value_ints = [0]>()
        rest = Constant<value_ints = [-1]>()
        count = Unsqueeze(k, axes)
        inferred = Min(count, rest)
        shape = Concat<axis = 0>(count, inferred)
        matrix = Reshape(x, shape)
        y = ReduceSum<keepdims = 0>(matrix, axes)""",
    "sequence": """
        sizes = Constant<value_ints = [2, 2, 2]>()
        parts = SplitToSequence(x, sizes)
        two = Constant<value_int = 2>()
        position = Min(k, two)
        chosen = SequenceAt(parts, position)
        more = SequenceInsert(parts, chosen)
        y = ConcatFromSequence<axis = 0>(more)""",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_match_onnx_runtime(name, target):
    model = program("(float[n] x, int64 k) => (float[?] y)", PROGRAMS[name])
    x = floats(0.1, 0.9, 0.4, 0.7, 0.2, 0.6)
    check(model, [{"x": x, "k": np.array(k, np.int64)} for k in [0, 1, 3]], target)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint32])
def test_arithmetic_on_sizes_wraps_in_a_narrow_type(dtype, target):
    body = f"""
        shape = Shape(x)
        narrow = Cast<to = {helper.np_dtype_to_tensor_dtype(np.dtype(dtype))}>(shape)
        square = Mul(narrow, narrow)
        difference = Sub(narrow, square)
        y = Cast<to = 7>(difference)"""
    model = program("(float[n] x) => (int64[1] y)", body)
    engine = tensorkiln.build(model.SerializeToString(), target, shapes={"x": ((1,), (2,), (100,))})
    for size in [1, 2, 100]:
        assert engine.run({"x": np.zeros(size, np.float32)})["y"] == ints(size - size * size).astype(dtype)


# In float32, 41 * (1 / 41) is below 1.
QUOTIENTS = {
    "largest": "q = Div(x, d) picked = ReduceMax(q)",
    "pooled": "q = Div(x, d) picked = MaxPool<kernel_shape = [2]>(q)",
    "sorted": "q = Div(x, d) k = Constant<value_ints = [1]>() picked, place = TopK(q, k)",
    "scattered": """
        q = Div(x, d)
        places = Constant<value = int64[1, 1, 2] {1, 0}>()
        picked = ScatterElements<axis = 2>(x, places, q)""",
    "from a branch": """
        picked = If(c) <
            then_branch = divided () => (float[1, 1, 2] a) { a = Div(x, d) },
            else_branch = negated () => (float[1, 1, 2] b) { b = Neg(x) }>""",
}


@pytest.mark.parametrize("name", QUOTIENTS)
def test_a_quotient_that_is_rounded_later_is_exact(name, target):
    body = f"d = Constant<value_float = 41.0>() {QUOTIENTS[name]} y = Floor(picked)"
    model = program("(float[1, 1, 2] x, bool c) => (float[1, 1, ?] y)", body)
    check(model, [{"x": floats(41, 82).reshape(1, 1, 2), "c": np.array(True)}], target)


@pytest.mark.parametrize("dtype", ["float", "bool"])
def test_a_mask_of_dynamic_length_hides_the_keys_that_it_leaves_out(dtype, target):
    signature = f"(float[1, 2, 3, 4] q, float[1, 2, n, 4] k, {dtype}[3, m] mask) => (float[1, 2, 3, 4] y)"
    model = program(signature, "y = Attention(q, k, k, mask)", opset=24).SerializeToString()
    engine = tensorkiln.build(model, target, allow_tf32=False)
    q, k = weights(1, 2, 3, 4), weights(1, 2, 5, 4)
    for length in [1, 3, 5]:
        mask = weights(3, length) if dtype == "float" else np.tri(3, length, 1, bool)
        expected = oracle(model, {"q": q, "k": k[:, :, :length], "mask": mask})
        assert_close(engine.run({"q": q, "k": k, "mask": mask}), expected)
    with pytest.raises(tensorkiln.InvalidArgumentError, match="mask must not be longer than the keys"):
        engine.run({"q": q, "k": k[:, :, :4], "mask": mask})
