"""Joining requests, and reading them from HTTP bodies. None of this needs Ray."""

import io
from types import SimpleNamespace

import numpy as np
import pytest
from onnx import helper

import small_models
import tensorkiln
from small_models import assert_close, random
from tensorkiln._batching import check_batchable, run_on_columns, run_together
from tensorkiln._payloads import from_json, from_npz, to_npz


def test_requests_of_one_form_share_a_run_and_a_bad_one_harms_no_other():
    engine = tensorkiln.build(small_models.negation(["rows", "columns"]), "cpu")
    shapes = []
    spy = SimpleNamespace(run=lambda inputs: shapes.append(inputs["x"].shape) or engine.run(inputs))
    arrays = [random(2, 3), random(1, 5), np.ones((1, 3), np.int32), random(4, 3)]
    results = run_together(spy, [{"x": each} for each in arrays])
    assert shapes == [(6, 3), (1, 5), (1, 3)]
    assert "must have type float32" in str(results[2])
    for index in (0, 1, 3):
        assert_close(results[index], {"y": -arrays[index]})


def test_outputs_without_a_row_for_each_input_are_not_divided():
    tensor = ("float32", ["n"])
    twice = small_models.make_model(
        [helper.make_node("Concat", ["x", "x"], ["y"], axis=0)], {"x": tensor}, {"y": ("float32", ["m"])}
    )
    results = run_together(tensorkiln.build(twice, "cpu"), [{"x": np.float32([1])}, {"x": np.float32([2])}])
    assert [each["y"].tolist() for each in results] == [[1, 1], [2, 2]]


@pytest.mark.parametrize(
    ("shapes", "message"), [((4,), "no dynamic first axis"), (((1,), (2,), (4,)), "was built for 1 to 4")]
)
def test_an_engine_must_take_every_size_of_batch(shapes, message):
    engine = tensorkiln.build(small_models.negation(["n"]), "cpu", shapes={"x": shapes})
    with pytest.raises(tensorkiln.InvalidArgumentError, match=message):
        check_batchable(engine, 8)


def test_outputs_take_the_place_of_the_inputs_columns_and_of_no_other():
    engine = tensorkiln.build(small_models.negation(["n"]), "cpu")
    x, labels = random(3), np.arange(3)
    assert_close(run_on_columns(engine, {"x": x, "label": labels}), {"label": labels, "y": -x})
    with pytest.raises(tensorkiln.InvalidArgumentError, match="'y' would replace the column"):
        run_on_columns(engine, {"x": x, "y": labels})


def test_an_output_needs_a_row_for_each_of_the_columns_that_stay():
    engine = tensorkiln.build(small_models.nonzero(), "cpu")
    x = np.float32([0, 1, 2])
    assert run_on_columns(engine, {"x": x})["y"].tolist() == [[1, 2]]
    with pytest.raises(tensorkiln.InvalidArgumentError, match=r"shape \(1, 2\) for 3 rows"):
        run_on_columns(engine, {"x": x, "label": np.arange(3)})


BYTES = [tensorkiln.TensorInfo("x", "uint8", (-1,), (0,), (1,), (-1,))]


def test_arrays_survive_both_formats():
    assert_close(from_json(b'{"x": [1, 255]}', BYTES), {"x": np.uint8([1, 255])}, tolerance=0)
    assert_close(from_npz(to_npz({"file": random(2, 3)})), {"file": random(2, 3)}, tolerance=0)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"{", "not JSON"),
        (b'{"y": [1]}', r"the keys \['x'\]"),
        *(
            (b'{"x": %s}' % lists, "hold uint8")
            for lists in (
                b"[1.5]",
                b"[256]",
                b"[-1.0]",
                b"[NaN]",
                b"[Infinity]",
                b"[[1], []]",
                b'["1"]',
                b"null",
            )
        ),
    ],
)
def test_json_that_would_lose_something_is_refused(body, message):
    with pytest.raises(tensorkiln.InvalidArgumentError, match=message):
        from_json(body, BYTES)


@pytest.mark.parametrize(("dtype", "numbers"), [("uint64", [2**63 + 1, 1]), ("int64", [2**53 + 1, 1.0])])
def test_large_integers_in_json_are_exact(dtype, numbers):
    info = tensorkiln.TensorInfo("x", dtype, (2,), (2,), (2,), (2,))
    assert from_json(f'{{"x": {numbers}}}'.encode(), [info])["x"].tolist() == numbers


def test_a_damaged_compressed_archive_is_a_bad_request():
    archive = io.BytesIO()
    np.savez_compressed(archive, x=np.arange(1000))
    body = archive.getvalue()
    with pytest.raises(tensorkiln.InvalidArgumentError, match=r"not an \.npz file"):
        from_npz(body[:55] + b"\xff" * 50 + body[105:])
