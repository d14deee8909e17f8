"""Engine.run with arrays in host memory."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import small_models
import tensorkiln
from small_models import assert_close, oracle, random

DTYPES = ["float16", "float32", "float64", ml_dtypes.bfloat16, "bool"]
DTYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
A, B = random(3, 4, seed=1), random(3, 4, seed=2)


@pytest.fixture(scope="module")
def subtract(target):
    shapes = dict.fromkeys("ab", ((0, 4), (3, 4), (8, 4)))
    return tensorkiln.build(small_models.subtraction(), target, shapes=shapes)


@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: np.dtype(dtype).name)
def test_every_type_passes_through(target, dtype):
    x = np.arange(6).reshape(2, 3).astype(dtype)
    y = tensorkiln.build(small_models.transposition(dtype), target, shapes={"x": (2, 3)}).run({"x": x})["y"]
    assert type(y) is np.ndarray and y.dtype == x.dtype and y.flags.writeable
    assert_array_equal(y, x.T)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def shifted(array, offset):
    return np.frombuffer(bytearray(offset) + array.tobytes(), array.dtype, offset=offset).reshape(array.shape)


LAYOUTS = {
    "column-major": np.asfortranarray(A),
    "strided": np.repeat(A, 2, axis=1)[:, ::2],
    "reversed": A[::-1].copy()[::-1],
    "big-endian": A.astype(">f4"),
    "read-only": read_only(A),
    "unaligned": shifted(A, 1),
    "element-aligned": shifted(A, 4),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_input_may_have_any_layout(subtract, layout):
    assert_array_equal(subtract.run({"b": B, "a": LAYOUTS[layout]})["y"], A - B)


def test_scalars_and_empty_arrays(subtract, target):
    assert subtract.run({"a": A[:0], "b": B[:0]})["y"].shape == (0, 4)
    y = tensorkiln.build(small_models.negation([]), target).run({"x": np.float32(2)})["y"]
    assert y.shape == () and y == -2


def test_outputs_outlive_later_runs_and_the_engine(target):
    engine = tensorkiln.build(small_models.negation([3, 4]), target)
    first, second = engine.run({"x": A}), engine.run({"x": B})
    del engine
    assert_array_equal([first["y"], second["y"]], [-A, -B])


def test_an_output_shape_may_depend_on_data(target):
    engine = tensorkiln.build(small_models.nonzero(), target, shapes={"x": (4,)})
    for values in ([0, 1, 0, 2], [0, 0, 0, 0], [1, 1, 1, 1]):
        assert_array_equal(engine.run({"x": np.float32(values)})["y"], np.nonzero(values))


def test_outputs_may_be_preallocated(subtract):
    y = shifted(np.zeros_like(A), 4)
    assert subtract.run({"a": A, "b": B}, outputs={"y": y})["y"] is y
    subtract.run({"a": B, "b": A})
    assert_array_equal(y, A - B)


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ({"z": A.copy()}, r"no output 'z'; the outputs are \['y'\]"),
        ({"y": np.empty((4, 3), np.float32)}, r"has shape \(3, 4\), but its array has shape \(4, 3\)"),
        ({"y": np.empty((3, 4))}, "float32, not float64"),
        ({"y": np.asfortranarray(A)}, "contiguous"),
        ({"y": read_only(A)}, "writable"),
        ({"y": A.tolist()}, "not list"),
        ({"y": A}, "shares memory with input 'a'"),
    ],
)
def test_a_bad_output_is_refused(subtract, outputs, message):
    with pytest.raises(tensorkiln.InvalidArgumentError, match=message):
        subtract.run({"a": A, "b": B}, outputs)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (A, "must be a dict"),
        ({"a": A}, "no array was given for input 'b'"),
        ({"a": A, "b": B, "c": B}, r"no input 'c'; the inputs are \['a', 'b'\]"),
        ({"a": A, "b": B.astype(np.float64)}, "'b' must have type float32, not float64"),
        ({"a": A, "b": B.astype(np.complex64)}, "not complex64"),
        ({"a": A, "b": "text"}, "'b' must be an array of float32"),
        ({"a": A, "b": None}, "'b' must be an array of float32"),
        ({"a": A, "b": B.ravel()}, "'b'"),
        ({"a": A, "b": random(3, 5)}, "'b'"),
        ({"a": A, "b": B[:2]}, "'b'"),
        ({"a": random(9, 4), "b": random(9, 4)}, "'a'.*8"),
    ],
)
def test_a_bad_input_is_refused_and_the_engine_still_runs(subtract, inputs, message):
    subtract.run({"a": A, "b": B})
    with pytest.raises(tensorkiln.InvalidArgumentError, match=message):
        subtract.run(inputs)
    assert_array_equal(subtract.run({"a": A, "b": B})["y"], A - B)


class Foreign:
    """The array of a library that TensorKiln knows only through DLPack and the array API."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __array_namespace__(self):
        return Foreign

    @staticmethod
    def from_dlpack(array):
        return Foreign(np.from_dlpack(array))


def test_any_dlpack_producer_gets_its_own_kind_of_array_back(subtract):
    y = subtract.run({"a": Foreign(A), "b": Foreign(B)})["y"]
    assert type(y) is Foreign
    assert_array_equal(y.array, A - B)


def test_pytorch_on_the_host(subtract):
    torch = pytest.importorskip("torch")
    a = torch.from_numpy(np.asfortranarray(A)).requires_grad_()
    y = subtract.run({"a": a, "b": B})["y"]
    assert type(y) is torch.Tensor
    assert_array_equal(y, A - B)


def test_threads_share_an_engine(target):
    model = small_models.classifier()
    engine = tensorkiln.build(model, target, allow_tf32=False)
    cases = [{"x": random(batch, 3, 8, 8)} for batch in range(1, 9)]
    expected = [oracle(model, inputs) for inputs in cases]
    with ThreadPoolExecutor(4) as pool:
        for actual, wanted in zip(pool.map(engine.run, cases * 20), expected * 20, strict=True):
            assert_close(actual, wanted)


def test_a_profile_times_each_layer(target):
    engine = tensorkiln.build(small_models.classifier(), target, shapes={"x": (2, 3, 8, 8)})
    times = engine.time_layers({"x": random(2, 3, 8, 8)})
    assert [time.name for time in times] == [layer.name for layer in engine.layers]
    assert all(time.milliseconds > 0 for time in times)


def test_a_numpy_scalar_is_not_written_to():
    engine, y = tensorkiln.build(small_models.negation([]), "cpu"), np.float32(0)
    with pytest.raises(tensorkiln.InvalidArgumentError, match="must be writable"):
        engine.run({"x": np.float32(1)}, {"y": y})
    assert y == 0
