"""A parsed network means what the model does, and can be walked and edited."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import small_models
import tensorkiln
from graph_writer import Graph
from small_models import make_model, oracle, random
from tensorkiln import backend, trt
from test_cases import FOLDERS, read_tensors
from test_onnx_nodes import all_cases, arrays, is_supported
from trt_harness import TYPES, Session, assert_close, infer, on_gpu

SHARDS = 8


def run_parsed(model, inputs):
    s = Session()
    s.parse(model)
    outputs = infer(s.engine().create_execution_context(), inputs)
    assert outputs is not None, s.log.errors
    return outputs


def with_constants(model, feed):
    """Every input but the first becomes an initializer, which is the form that most layers stand for."""
    edited = onnx.ModelProto()
    edited.CopyFrom(model)
    edited.graph.initializer.extend(
        numpy_helper.from_array(feed[value.name], value.name) for value in model.graph.input[1:]
    )
    return edited, dict(list(feed.items())[:1])


def needs_constants(model):
    try:
        tensorkiln.build(model.SerializeToString(), target="cpu", optimization_level=0)
    except tensorkiln.Error as error:
        return "must be a constant" in str(error) or "in training mode" in str(error)
    return False


@pytest.mark.parametrize("shard", range(SHARDS))
def test_onnx_nodes_give_what_a_direct_build_gives(shard):
    if on_gpu():
        pytest.skip("the parser is the same for every target")
    checked = 0
    for case in [case for case in all_cases() if is_supported(case) and len(case.model.graph.node) == 1][
        shard::SHARDS
    ]:
        given, expected = (arrays(values) for values in case.data_sets[0])
        if not all(x.dtype in TYPES for x in given + expected):
            continue
        feed = {value.name: x for value, x in zip(case.model.graph.input, given, strict=True)}
        for model, inputs in [(case.model, feed), with_constants(case.model, feed)]:
            if needs_constants(model):
                continue
            direct = backend.prepare(model, "CPU").run(inputs)
            for actual, wanted in zip(
                run_parsed(model.SerializeToString(), inputs).values(), direct, strict=True
            ):
                np.testing.assert_allclose(
                    actual, wanted, rtol=1e-4, atol=1e-5, err_msg=case.name, strict=True
                )
        checked += 1
    assert checked > 50


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_the_difficult_models_run_with_every_tensor_marked(folder):
    s = Session()
    s.parse((folder / "model.onnx").read_bytes())
    for layer in s.network:
        s.mark(*filter(None, map(layer.get_output, range(layer.num_outputs))))
    engine, data = s.engine(), folder / "test_data_set_0"
    inputs = {}
    for name, x in read_tensors(data, "input").items():
        bound = f"__{name}" if f"__{name}" in list(engine) else name
        inputs[bound] = x.astype(trt.nptype(engine.get_tensor_dtype(bound)))
    outputs = infer(engine.create_execution_context(), inputs)
    assert outputs is not None, s.log.errors
    for name, expected in read_tensors(data, "output").items():
        error = np.linalg.norm(outputs[name].astype(np.float64) - expected)
        assert error <= (1e-2 if expected.dtype == np.float16 else 1e-5) * np.linalg.norm(
            expected.astype(np.float64)
        ), name


def test_a_parsed_network_is_walked_and_edited():
    s = Session()
    s.parse(small_models.classifier())
    kinds = ["CONVOLUTION", "ACTIVATION", "REDUCE", "PLUGIN", "CONSTANT", "MATRIX_MULTIPLY"]
    assert [layer.type.name for layer in s.network] == kinds
    conv, relu, _, flatten, *_ = s.network
    assert "Flatten" in flatten.metadata
    assert flatten.get_output(0).shape == (-1, 16)
    conv.__class__ = trt.IConvolutionLayer
    assert_close(conv.bias, random(16))
    conv.kernel, conv.stride_nd = np.zeros((16, 3, 3, 3), np.float32), (2, 2)
    relu.set_input(0, s.add("unary", conv.get_output(0), trt.UnaryOperation.NEG))
    s.network.unmark_output(s.network.get_output(1))
    s.network.get_input(0).name = "image"
    outputs = infer(s.engine(flatten.get_output(0)).create_execution_context(), {"image": random(1, 3, 8, 8)})
    assert outputs["features"].shape == (1, 16, 4, 4)
    assert_close(outputs["flat"], np.maximum(-random(16), 0)[None])


def test_subgraphs_follow_the_tensors_that_they_capture():
    def branch(node):
        return helper.make_graph([node], "branch", [], [helper.make_empty_tensor_value_info(node.output[0])])

    choice = helper.make_node(
        "If",
        ["c"],
        ["y"],
        then_branch=branch(helper.make_node("Sub", ["a", "b"], ["t"])),
        else_branch=branch(helper.make_node("Neg", ["a"], ["e"])),
    )
    vector = ("float32", [2])
    s = Session()
    s.parse(make_model([choice], {"c": ("bool", []), "a": vector, "b": vector}, {"y": vector}))
    s.network.get_input(1).name, s.network.get_input(2).name = "b", "a"
    inputs = {"c": np.array(True), "a": np.float32([1, 2]), "b": np.float32([5, 7])}
    assert infer(s.engine().create_execution_context(), inputs)["y"].tolist() == [4, 5]


def test_types_that_tensorrt_lacks_are_converted_at_the_boundary():
    x = random(2, 3)
    np.testing.assert_array_equal(
        run_parsed(small_models.transposition("float64"), {"x": x})["y"], x.T, strict=True
    )


def test_every_unsupported_node_is_listed_and_nothing_is_added():
    s = Session()
    parser = trt.OnnxParser(s.network, s.log)
    assert parser.supports_model(small_models.unsupported()) == (False, [([1], True)])
    errors = [parser.get_error(i) for i in range(parser.num_errors)]
    assert [(e.code(), e.node(), e.node_name(), e.node_operator()) for e in errors] == [
        (trt.ErrorCode.UNSUPPORTED_NODE, 0, "first_odd_node", "Frobnicate"),
        (trt.ErrorCode.UNSUPPORTED_NODE, 2, "second_odd_node", "Defenestrate"),
    ]
    assert (s.network.num_layers, s.network.num_inputs) == (0, 0)
    parser.clear_errors()
    assert not parser.parse(b"no model")
    assert not parser.parse_from_file("missing.onnx")
    assert parser.get_error(0).code() == trt.ErrorCode.MODEL_DESERIALIZE_FAILED
    assert "missing.onnx" in str(parser.get_error(1))
    assert parser.parse(small_models.negation([2]))


def test_an_invalid_node_is_named():
    s = Session()
    parser = trt.OnnxParser(s.network, s.log)
    node = helper.make_node("Add", ["a", "b"], ["y"], "misfit")
    assert not parser.parse(
        make_model([node], {"a": ("float32", [2]), "b": ("float32", [3])}, {"y": ("float32", [2])})
    )
    assert (parser.get_error(0).code(), parser.get_error(0).node_name()) == (
        trt.ErrorCode.INVALID_NODE,
        "misfit",
    )


def test_external_data_is_found_beside_the_path(tmp_path):
    path, inputs = tmp_path / "m.onnx", {"x": random(1, 3, 8, 8)}
    onnx.save(
        onnx.load_from_string(small_models.classifier()), path, save_as_external_data=True, size_threshold=0
    )
    s = Session()
    assert trt.OnnxParser(s.network, s.log).parse(path.read_bytes(), str(path))
    small_models.assert_close(
        infer(s.engine().create_execution_context(), inputs), oracle(small_models.classifier(), inputs)
    )


@pytest.mark.parametrize(("opset", "division"), [(21, np.float32), (23, np.float16)])
def test_quantisation_divides_in_the_type_that_its_opset_says(opset, division):
    x, scale = random(64, 64).astype(np.float16), np.float16(0.0213)
    g = Graph(x=("f2", [64, 64]))
    s = Session()
    s.parse(g.model(g("QuantizeLinear", "x", scale, np.int8(0)), "i1", opset))
    codes = infer(s.engine().create_execution_context(), {"x": x})["y"]
    np.testing.assert_array_equal(codes, np.rint(x.astype(division) / division(scale)).clip(-128, 127))


def scaled_product(weight=1, scale=2, limit=100, inner=1, zero=0):
    """clip(x * weight * scale) + inner, with each number in another kind of constant."""
    branch = helper.make_graph(
        [helper.make_node("Add", ["clipped", "inner"], ["sum"])],
        "branch",
        [],
        [helper.make_empty_tensor_value_info("sum")],
        [numpy_helper.from_array(np.full(100, inner, np.float32), "inner")],
    )
    nodes = [
        helper.make_node("Constant", [], ["weight"], value=numpy_helper.from_array(np.float32([weight]))),
        helper.make_node("Constant", [], ["zero"], value_float=float(zero)),
        helper.make_node("Mul", ["x", "weight"], ["product"]),
        helper.make_node("Mul", ["product", "scale"], ["scaled"]),
        helper.make_node("Clip", ["scaled", "zero", "limit"], ["clipped"]),
        helper.make_node("If", ["c"], ["y"], then_branch=branch, else_branch=branch),
    ]
    scalars = {"scale": scale, "limit": limit, "unused": weight}
    vector = ("float32", [100])
    constants = {name: np.float32(value) for name, value in scalars.items()}
    return make_model(nodes, {"x": vector, "c": ("bool", [])}, {"y": vector}, constants)


@pytest.mark.parametrize("fixed", ["scale", "limit", "inner", "zero"])
def test_a_refit_refuses_a_model_whose_fixed_constants_differ(fixed):
    s = Session()
    s.parse(scaled_product())
    s.config.set_flag(trt.BuilderFlag.REFIT)
    engine = s.engine()
    refitter = trt.Refitter(engine, s.log)
    reader = trt.OnnxParserRefitter(refitter, s.log)
    assert not reader.refit_from_bytes(scaled_product(weight=5, **{fixed: 7}))
    assert f"'{fixed}' differs from the engine's" in reader.get_error(0).desc()
    assert reader.refit_from_bytes(scaled_product(weight=3)) and refitter.refit_cuda_engine()
    outputs = infer(engine.create_execution_context(), {"x": np.ones(100, np.float32), "c": np.array(True)})
    assert_close(outputs["y"], np.full(100, 3 * 2 + 1))
