"""Float models that the build quantises, through each front end."""

import logging
import struct
from pathlib import Path

import numpy as np
import pytest

import tensorkiln
from graph_writer import Graph
from small_models import assert_close, oracle, random
from tensorkiln import trt
from test_kilnexec import fails, passes, read_outputs
from trt_harness import Memory, Session, infer

# Of the relative error that four quantised layers may add.
LIMITS = {"int8": 0.04, "fp8": 0.1}
TYPES = {"int8": "int8", "fp8": "float8_e4m3fn"}


def residual_network():
    g = Graph(x=["n", 3, 12, 12])

    def conv(name, x, channels, size):
        weights = g.weights(32, channels, size, size, fan_in=channels * size * size)
        return g("Conv", x, weights, g.weights(32, fan_in=100), pads=[size // 2] * 4, name=name)

    x = g("Relu", conv("stem", "x", 3, 3), name="first")
    y = conv("wide", g("Relu", conv("narrow", x, 32, 1), name="second"), 32, 3)
    y = conv("joined", g("Concat", g("Relu", g("Add", x, y)), g("Sigmoid", y), axis=1), 64, 1)
    y = g("Reshape", g("Transpose", y, perm=[0, 2, 3, 1]), [0, -1, 32])
    return g.model(g("MatMul", y, g.weights(32, 16, fan_in=32), name="head"))


def one_product(batch="n"):
    g = Graph(x=[batch, 64])
    return g.model(g("MatMul", "x", g.weights(64, 32, fan_in=64), name="product"))


MODEL = residual_network()
SHAPES = {"x": (4, 3, 12, 12)}
SAMPLES = [{"x": random(4, 3, 12, 12, seed=seed)} for seed in range(1, 5)]
UNSEEN = {"x": random(4, 3, 12, 12)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build(target="cpu", precision="int8", **options):
    return tensorkiln.build(MODEL, target, precision, SHAPES, **options)


def reasons(engine):
    return [layer.unquantized_reason for layer in engine.layers if layer.unquantized_reason]


def count(engine, precision="int8"):
    return sum(layer.precision == precision for layer in engine.layers)


def ranges_in(cache):
    pairs = (line.rsplit(": ", 1) for line in cache.splitlines()[1:])
    return {name: 127 * struct.unpack(">f", bytes.fromhex(scale))[0] for name, scale in pairs}


@pytest.mark.parametrize("precision", ["int8", "fp8"])
@pytest.mark.parametrize("method", ["minmax", "entropy", "percentile"])
def test_a_calibrated_engine_stays_close(target, precision, method):
    engine = build(target, precision, calibration=iter(SAMPLES), calibration_method=method)
    for each in (
        engine,
        tensorkiln.load(engine.serialize(), target),
        tensorkiln.load(engine.serialize(), "cpu"),
    ):
        # The CPU widens FP8 operands.
        assert count(each, TYPES[precision]) == (0 if (precision, each.target) == ("fp8", "cpu") else 4)
        assert reasons(each) == ["it has too few input channels to gain"]
        assert_close(each.run(UNSEEN), oracle(MODEL, UNSEEN), LIMITS[precision])


def test_a_quantised_engine_takes_any_batch_of_its_profile(target):
    shapes = {"x": [(n, 3, 12, 12) for n in (1, 4, 9)]}
    engine = tensorkiln.build(MODEL, target, "int8", shapes, calibration=SAMPLES)
    for batch in (1, 4, 9):
        inputs = {"x": random(batch, 3, 12, 12)}
        assert_close(engine.run(inputs), oracle(MODEL, inputs), LIMITS["int8"])


@pytest.mark.parametrize(
    ("method", "least", "most"), [("minmax", 49.99, 50.01), ("percentile", 2.5, 2.66), ("entropy", 3, 10)]
)
def test_only_min_max_keeps_an_outlier_in_range(method, least, most):
    samples = [{"x": random(2000, 64, seed=seed)} for seed in range(3)]
    samples[-1]["x"][7, 7] = -50
    options = {"calibration_method": method, "calibration_percentile": 99, "calibration_cache": "ranges"}
    tensorkiln.build(one_product(2000), "cpu", "int8", calibration=samples, **options)
    assert least < ranges_in(Path("ranges").read_text())["x"] < most


def test_a_cache_builds_the_same_engine_without_the_data():
    first = build(calibration=SAMPLES, calibration_cache="ranges")
    assert Path("ranges").read_text().startswith("TRT-100000-MinMaxCalibration\n")
    for other in (build(calibration_cache="ranges"), build(calibration=SAMPLES)):
        assert_close(other.run(UNSEEN), first.run(UNSEEN), 1e-3)


def test_a_tensor_that_a_cache_lacks_leaves_its_reader_in_floats():
    Path("ranges").write_text("TRT-8601-EntropyCalibration2\r\nfirst_out: 3d214285\r\nx: 3c010a14\r\n")
    engine = build(calibration_cache="ranges")
    assert count(engine) == 1
    assert "its input 'second_out' has no range" in reasons(engine)
    assert_close(engine.run(UNSEEN), oracle(MODEL, UNSEEN), LIMITS["int8"])


def siblings():
    """The optimiser merges the first two convolutions, whose results differ a thousandfold."""
    g = Graph(x=[2, 32, 6, 6])
    branches = []
    for name, gain in {"loud": 1000, "quiet": 1}.items():
        x = g("Relu", g("Conv", "x", gain * g.weights(32, 32, 1, 1, fan_in=32)), name=name)
        branches.append(g("Conv", x, g.weights(32, 32, 3, 3, fan_in=288) / gain))
    return g.model(g("Concat", *branches, axis=1))


def test_merged_layers_keep_their_own_ranges(target):
    model, inputs = siblings(), {"x": random(2, 32, 6, 6)}
    first = tensorkiln.build(model, target, "int8", calibration=[inputs], calibration_cache="ranges")
    lines = Path("ranges").read_text().splitlines()
    # TensorRT would know only the model's own tensors.
    Path("ranges").write_text("\n".join(line for line in lines if not line.startswith("(")))
    for engine in (first, tensorkiln.build(model, target, "int8", calibration_cache="ranges")):
        assert (count(engine), reasons(engine)) == (3, [])
        assert_close(engine.run(inputs), oracle(model, inputs), LIMITS["int8"])


def test_a_cast_of_bytes_does_not_turn_calibration_off():
    g = Graph(x=[4, 64], table=("u1", [32, 16]))
    y = g("MatMul", g("MatMul", "x", g.weights(64, 32, fan_in=64)), g("Cast", "table", to=1))
    sample = {"x": random(4, 64), "table": np.ones((32, 16), "u1")}
    assert count(tensorkiln.build(g.model(y), "cpu", "int8", calibration=[sample])) == 1


def test_ranges_that_serve_no_product_are_pointed_out(caplog):
    Path("ranges").write_text("TRT-8601-X\nx: 3c010a14\n")
    assert count(build(calibration_cache="ranges")) == 0
    assert "nothing is quantised" in caplog.text


def test_named_layers_are_left_alone():
    engine = build(calibration=SAMPLES, unquantized_layers=["wide"], float32_layers=["head"])
    assert count(engine) == 2
    assert reasons(engine).count("the build options or the accuracy budget keep it so") == 2


def test_the_budget_spares_only_the_layer_with_outliers(target, caplog):
    g = Graph(x=[200, 64])
    gains = np.float32([1000] + [1] * 63)
    x = g("Tanh", g("MatMul", "x", g.weights(64, 64, fan_in=64), name="before"))
    x = g(
        "Tanh", g("MatMul", g("Mul", x, gains), g.weights(64, 64, fan_in=64) / gains[:, None], name="guilty")
    )
    model = g.model(g("MatMul", x, g.weights(64, 64, fan_in=64), name="after"))
    inputs = {"x": random(200, 64)}
    engine = tensorkiln.build(model, target, "int8", calibration=[inputs], tolerance=0.05)
    assert [layer.precision == "int8" for layer in engine.layers if layer.precision] == [True, False, True]
    assert caplog.text.rstrip().endswith("with 'guilty' not quantised")
    assert_close(engine.run(inputs), oracle(model, inputs), 0.05)


def test_the_build_reports_what_it_left(caplog):
    caplog.set_level(logging.INFO, "tensorkiln")
    build(calibration=SAMPLES)
    assert any("stem" in line and "too few input channels" in line for line in caplog.messages)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "the calibration data is empty"),
        ({"calibration": [SAMPLES[0], {"x": random(4, 3, 12, 11)}]}, "calibration sample 1: .*'x'"),
        ({"calibration": [{"z": SAMPLES[0]["x"]}]}, "calibration sample 0: .*'[xz]'"),
        ({"calibration": [{"x": np.full(SHAPES["x"], np.nan, "f4")}]}, "sample 0: input 'x' holds a NaN"),
        ({"calibration": [{"x": np.full(SHAPES["x"], np.inf, "f4")}]}, "sample 0: .* a NaN or an infinity"),
        ({"calibration": SAMPLES, "calibration_method": "median"}, "calibration_method must be one of"),
        ({"calibration": SAMPLES, "calibration_percentile": 0}, "percentile must be above 0"),
        ({"calibration": SAMPLES, "unquantized_layers": ["absent"]}, "'absent'"),
        ({"calibration": SAMPLES, "calibration_cache": "absent/ranges"}, "'absent/ranges' cannot be used"),
        ({"precision": "fp16", "calibration_cache": "ranges"}, "needs the precision 'int8' or 'fp8'"),
    ],
)
def test_bad_calibration_is_named(options, message):
    with pytest.raises(tensorkiln.InvalidArgumentError, match=message):
        build(**options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a calibration cache"),
        ("TRT-8601-X\nx: 3c010a14\nfirst_out 3c010a14\n", "line 3"),
        ("TRT-8601-X\nx: 3c01", "line 2"),
        ("TRT-8601-X\nx: 7fc00000\n", "line 2"),
        ("TRT-8601-X\nimages: 3c010a14\nconv1: 3c010a14\nx: 3c010a14\n", "for another model.*'conv1'"),
    ],
)
def test_a_bad_cache_is_named_and_kept(text, message):
    Path("ranges").write_text(text)
    with pytest.raises(tensorkiln.InvalidArgumentError, match=message):
        build(calibration=SAMPLES, calibration_cache="ranges")
    assert Path("ranges").read_text() == text


class TestKilnexec:
    @pytest.fixture
    def flags(self, folder, target):
        Path("m.onnx").write_bytes(MODEL)
        UNSEEN["x"].tofile("x.bin")
        return f"--onnx=m.onnx --target={target} --shapes=x:4x3x12x12"

    def test_it_writes_a_cache_and_reads_it(self, flags, target):
        passes(f"{flags} --int8 --calib=ranges --loadInputs=x:x.bin --exportOutput=out.json")
        assert_close(read_outputs(), oracle(MODEL, UNSEEN), LIMITS["int8"])
        assert (
            "ranges from the calibration cache"
            in passes(f"{flags} --best --calib=ranges --saveEngine=e").stdout
        )
        assert count(tensorkiln.load("e", target)) == 4

    def test_it_warns_when_it_makes_ranges_up(self, flags, target):
        assert "ONLY GOOD FOR TIMING" in passes(f"{flags} --int8 --saveEngine=e").stderr
        assert count(tensorkiln.load("e", target)) == 4

    def test_a_layer_can_be_kept_out_of_int8(self, flags, target):
        passes(
            f"{flags} --int8 --precisionConstraints=obey --layerPrecisions=*:int8,wide:fp32 --saveEngine=e"
        )
        assert count(tensorkiln.load("e", target)) == 3

    def test_a_missing_cache_is_an_error(self, flags):
        assert "there is no file 'absent'" in fails(f"{flags} --int8 --calib=absent")


def calibrator_of(kind, samples, cache=None):
    class Calibrator(kind):
        def __init__(self):
            kind.__init__(self)
            self.batches, self.cache = [Memory(sample["x"]) for sample in samples], cache

        def get_batch_size(self):
            return 1

        def get_batch(self, names):
            assert names == ["x"]
            self.held = self.batches.pop() if self.batches else None
            return self.held and [self.held.address]

        def read_calibration_cache(self):
            return self.cache

        def write_calibration_cache(self, text):
            self.cache = bytes(text)

    return Calibrator()


def int8_session(calibrator):
    s = Session()
    s.parse(MODEL)
    s.profile(x=[(1, 3, 12, 12), SHAPES["x"], SHAPES["x"]])
    s.config.set_flag(trt.BuilderFlag.INT8)
    s.config.int8_calibrator = calibrator
    s.config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    return s


def assert_is_quantised(engine):
    outputs, expected = infer(engine.create_execution_context(), UNSEEN), oracle(MODEL, UNSEEN)
    assert_close(outputs, expected, LIMITS["int8"])
    assert "Int8" in engine.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.JSON)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (trt.IInt8MinMaxCalibrator, b"MinMaxCalibration"),
        (trt.IInt8EntropyCalibrator2, b"EntropyCalibration2"),
    ],
)
def test_a_tensorrt_calibrator_gives_batches_and_then_its_cache(target, kind, name):
    first = calibrator_of(kind, SAMPLES)
    assert_is_quantised(int8_session(first).engine())
    assert first.batches == []
    assert first.cache.startswith(b"TRT-100000-" + name)
    second = calibrator_of(kind, SAMPLES, first.cache)
    assert_is_quantised(int8_session(second).engine())
    assert len(second.batches) == len(SAMPLES)


def test_a_tensorrt_calibrator_without_batches_is_an_error():
    assert (
        "calibration data is empty"
        in int8_session(calibrator_of(trt.IInt8MinMaxCalibrator, [])).build_error()
    )


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_tensorrt_calibrator_that_raises_fails_the_build():
    calibrator = calibrator_of(trt.IInt8MinMaxCalibrator, SAMPLES)
    calibrator.batches[0] = "has no address"
    assert "the calibrator failed" in int8_session(calibrator).build_error()
    assert calibrator.cache is None


def test_dynamic_ranges_take_the_place_of_a_calibrator():
    s = Session()
    x = s.input(np.float32([[0.4, 1.6, -2.5, 300] * 4]))
    x.dynamic_range = (-127, 127)
    s.config.set_flag(trt.BuilderFlag.INT8)
    (y,) = s.run(
        s.add(
            "matrix_multiply",
            x,
            trt.MatrixOperation.NONE,
            s.constant(np.eye(16), "f4"),
            trt.MatrixOperation.NONE,
        )
    )
    np.testing.assert_allclose(y, [[0, 2, -2, 127] * 4], rtol=1e-6)
