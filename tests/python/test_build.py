"""tensorkiln.build, save and load."""

import _thread
import logging
import pickle
import queue
import threading

import numpy as np
import onnx
import pytest
from onnx import helper

import small_models
import tensorkiln
from small_models import assert_close, make_model, oracle, random

MODEL = small_models.classifier()
SHAPES = {"x": ((1, 3, 8, 8), (2, 3, 8, 8), (4, 3, 8, 8))}


def assert_runs(engine, batch=2, tolerance=1e-5):
    inputs = {"x": random(batch, 3, 8, 8)}
    assert_close(engine.run(inputs), oracle(MODEL, inputs), tolerance)


@pytest.fixture(scope="module")
def engine(target):
    return tensorkiln.build(MODEL, target, shapes=SHAPES, allow_tf32=False)


@pytest.mark.parametrize("form", ["str", "path", "bytearray", "memoryview"])
def test_a_model_is_a_path_or_its_contents(form, tmp_path):
    path = tmp_path / "modèle.onnx"
    path.write_bytes(MODEL)
    model = {"str": str(path), "path": path, "bytearray": bytearray(MODEL), "memoryview": memoryview(MODEL)}
    assert_runs(tensorkiln.build(model[form], "cpu", shapes=SHAPES))


def test_external_data_is_found_beside_the_model(tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(onnx.load_from_string(MODEL), path, save_as_external_data=True, location="w", size_threshold=0)
    assert_runs(tensorkiln.build(path, "cpu", shapes=SHAPES))
    (tmp_path / "w").unlink()
    with pytest.raises(tensorkiln.Error, match="/w"):
        tensorkiln.build(path, "cpu", shapes=SHAPES)


def test_an_engine_describes_itself(engine, target):
    assert engine.target == target
    assert engine.inputs == (tensorkiln.TensorInfo("x", "float32", (-1, 3, 8, 8), *SHAPES["x"]),)
    assert [(o.name, o.shape) for o in engine.outputs] == [("features", (-1, 16, 8, 8)), ("logits", (-1, 10))]
    assert any({"the_conv", "the_relu"} <= set(layer.source_nodes) for layer in engine.layers)
    assert engine.memory_use.weights >= 4 * 16 * 27
    assert engine.device in repr(engine)


def test_a_saved_engine_loads_with_the_same_tactics(engine, target, tmp_path):
    path = tmp_path / "m.engine"
    engine.save(path)
    assert path.read_bytes() == engine.serialize()
    for source in (path, str(path), path.read_bytes()):
        loaded = tensorkiln.load(source, target=target)
        assert (loaded.layers, loaded.inputs) == (engine.layers, engine.inputs)
        assert_runs(loaded)


def test_an_engine_loads_on_any_target(engine):
    assert_runs(tensorkiln.load(engine.serialize(), target="cpu"))
    assert_runs(tensorkiln.load(engine.serialize()))


@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 2e-3), ("bf16", 2e-2)])
def test_reduced_precision_keeps_the_types_of_inputs_and_outputs(target, precision, tolerance):
    assert_runs(tensorkiln.build(MODEL, target, precision, SHAPES), tolerance=tolerance)


def test_one_shape_fixes_the_input():
    engine = tensorkiln.build(MODEL, "cpu", shapes={"x": [3, 3, 8, 8]})
    assert_runs(engine, batch=3)
    with pytest.raises(tensorkiln.InvalidArgumentError, match="'x'"):
        assert_runs(engine, batch=2)


def test_a_shape_of_rank_three_is_not_taken_for_a_range():
    engine = tensorkiln.build(small_models.negation(["a", "b", "c"]), "cpu", shapes={"x": (2, 3, 4)})
    assert engine.inputs[0].opt == (2, 3, 4)


def test_without_shapes_it_warns_and_accepts_any_size(target, caplog):
    engine = tensorkiln.build(MODEL, target, allow_tf32=False)
    (warning,) = [record.message for record in caplog.records if record.levelno == logging.WARNING]
    assert "batch" in warning and "shapes" in warning
    for batch in (1, 37, 0, 5):
        assert_runs(engine, batch)


def test_the_log_follows_pythons_level(caplog):
    tensorkiln.build(MODEL, "cpu", shapes=SHAPES)
    assert not caplog.records
    with caplog.at_level(logging.DEBUG, logger="tensorkiln"):
        tensorkiln.build(MODEL, "cpu", shapes=SHAPES)
    assert any(record.levelno == logging.DEBUG for record in caplog.records)


def test_progress_is_reported_to_the_end():
    steps = []
    tensorkiln.build(MODEL, "cpu", shapes=SHAPES, progress=lambda *step: steps.append(step))
    assert steps[-1][0] == "Packing weights" and all(done <= total for _, done, total in steps)


def test_an_exception_from_progress_ends_the_build():
    def give_up(phase, done, total):
        raise ZeroDivisionError(phase)

    with pytest.raises(ZeroDivisionError, match=r"\w"):
        tensorkiln.build(MODEL, "cpu", shapes=SHAPES, progress=give_up)


def test_ctrl_c_ends_a_build():
    # put() is native code that takes three arguments, so the interpreter never gets to notice the signal.
    phases = queue.SimpleQueue()

    def interrupt_once_begun():
        phases.get()
        _thread.interrupt_main()

    # This thread can run only because the build releases the GIL.
    threading.Thread(target=interrupt_once_begun, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        tensorkiln.build(MODEL, "cpu", shapes={"x": (16384, 3, 8, 8)}, progress=phases.put)
    assert "Packing weights" not in [phases.get() for _ in range(phases.qsize())]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": "tpu"}, "unknown target 'tpu'"),
        ({"target": 0}, "such as 'cpu' or 'cuda', not 0"),
        ({"precision": "half"}, "'int8' or 'fp8', not 'half'"),
        ({"cpu_threads": -1}, "cpu_threads"),
        ({"tactic_sources": ["cutlass"]}, "'cublas_lt' and 'cudnn', not"),
        ({"tactic_sources": "cudnn"}, "must be a list"),
        ({"shapes": (1, 3, 8, 8)}, "dict by input name"),
        ({"shapes": {"nope": (1, 3, 8, 8)}}, "nope"),
        ({"shapes": {"x": "1x3x8x8"}}, "must be a shape"),
        ({"shapes": {"x": (1.5, 3, 8, 8)}}, "must be a shape"),
        ({"shapes": {"x": (2**70, 3, 8, 8)}}, "must be a shape"),
        ({"shapes": {"x": SHAPES["x"][:2]}}, "must be a shape"),
        ({"shapes": {"x": (1, 3, 8)}}, "'x'"),
        ({"shapes": {"x": (1, 4, 8, 8)}}, "'x'"),
        ({"shapes": {"x": (-1, 3, 8, 8)}}, "'x'"),
        ({"shapes": {"x": SHAPES["x"][::-1]}}, "'x'"),
        ({"model": 5}, "a path or bytes, not int"),
        ({"model": onnx.ModelProto()}, "SerializeToString"),
        ({"model": "absent.onnx"}, "absent.onnx"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises(tensorkiln.InvalidArgumentError, match=message):
        tensorkiln.build(**{"model": MODEL, "target": "cpu"} | arguments)


@pytest.mark.parametrize("contents", [b"", b"plain text\n" * 9, MODEL[:-30], MODEL[:100]], ids=len)
def test_a_damaged_model_is_refused(contents):
    with pytest.raises(tensorkiln.InvalidModelError):
        tensorkiln.build(contents, "cpu")


def test_unsupported_operators_are_listed_at_once():
    with pytest.raises(tensorkiln.UnsupportedError) as caught:
        tensorkiln.build(small_models.unsupported(), "cpu")
    for word in ("Frobnicate", "first_odd_node", "Defenestrate", "second_odd_node"):
        assert word in str(caught.value)


def test_an_error_carries_its_node_even_across_processes():
    node = onnx.helper.make_node("Add", ["a", "b"], ["y"], "mismatched")
    inputs = {"a": ("float32", [3]), "b": ("float32", [4])}
    with pytest.raises(tensorkiln.InvalidModelError) as caught:
        tensorkiln.build(small_models.make_model([node], inputs, {"y": ("float32", [3])}), "cpu")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.node, str(copy)) == ("mismatched", str(caught.value))


def test_a_damaged_engine_is_refused(engine):
    saved = engine.serialize()
    flipped = bytearray(saved)
    flipped[len(saved) // 2] ^= 1
    for contents in (b"", MODEL, saved[:-1], saved[:20], flipped):
        with pytest.raises(tensorkiln.InvalidModelError):
            tensorkiln.load(contents)


def test_missing_files_and_folders_are_named(engine, tmp_path):
    with pytest.raises(tensorkiln.InvalidArgumentError, match="absent"):
        tensorkiln.load(tmp_path / "absent")
    with pytest.raises(tensorkiln.InvalidArgumentError, match="absent"):
        engine.save(tmp_path / "absent" / "m.engine")


def test_asking_for_a_missing_gpu_is_a_device_error(without_gpu):
    with pytest.raises(tensorkiln.DeviceError, match=r"NVIDIA|CUDA|GPU"):
        tensorkiln.build(MODEL, "cuda")


def test_weights_that_live_only_in_packed_form_are_saved_whole(tmp_path):
    nodes = [
        helper.make_node("Conv", ["x", "filters"], ["image"], group=2),
        helper.make_node("Flatten", ["image"], ["flat"]),
        helper.make_node("Gemm", ["flat", "once"], ["a"], transB=1),
        helper.make_node("MatMul", ["a", "shared"], ["b"]),
        helper.make_node("Tanh", ["b"], ["c"]),
        helper.make_node("MatMul", ["c", "shared"], ["d"]),
        helper.make_node("MatMul", ["d", "table"], ["y"]),
        helper.make_node("Gather", ["table", "rows"], ["z"]),
    ]
    shapes = {"filters": (202, 99, 1, 1), "once": (151, 202), "shared": (151, 151), "table": (151, 173)}
    model = make_model(
        nodes,
        {"x": ("float32", [3, 198, 1, 1]), "rows": ("int64", [2])},
        {"y": ("float32", [3, 173]), "z": ("float32", [2, 173])},
        {name: random(*shape) / 12 for name, shape in shapes.items()},
    )
    inputs = {"x": random(3, 198, 1, 1), "rows": np.array([70, 99])}
    engine = tensorkiln.build(model, "cpu")
    saved = engine.serialize()
    engine.save(tmp_path / "model.engine")
    loaded = tensorkiln.load(tmp_path / "model.engine", "cpu")
    assert loaded.serialize() == saved
    for each in (engine, loaded):
        assert_close(each.run(inputs), oracle(model, inputs))


@pytest.mark.parametrize("path", [None, 3, "a\0b"])
def test_what_is_no_path_is_an_invalid_argument(engine, path):
    cache = tensorkiln.TimingCache()
    for call in (engine.save, tensorkiln.load, tensorkiln.load_plugin_library, cache.save, cache.load):
        with pytest.raises(tensorkiln.InvalidArgumentError, match="path"):
            call(path)


def test_numpys_integers_are_integers():
    one = np.int64(1)
    engine = tensorkiln.build(small_models.negation([2]), "cpu", optimization_level=one, cpu_threads=one)
    loaded = tensorkiln.load(engine.serialize(), "cpu", cpu_threads=one).with_profile(one - 1)
    assert_close(loaded.run({"x": random(2)}), {"y": -random(2)})
