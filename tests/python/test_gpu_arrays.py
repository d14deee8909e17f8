"""Engine.run with arrays that are already on the GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import helper

import small_models
import tensorkiln
from small_models import assert_close, oracle, random

pytestmark = pytest.mark.gpu

MODEL = small_models.classifier()
# Tens of milliseconds, in which work that went to the wrong stream would overtake.
DELAY_CYCLES = 100_000_000


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(scope="module")
def saved():
    shapes = {"x": ((1, 3, 8, 8), (2, 3, 8, 8), (512, 3, 8, 8))}
    return tensorkiln.build(MODEL, "cuda", shapes=shapes, allow_tf32=False).serialize()


@pytest.fixture
def engine(saved):
    return tensorkiln.load(saved, "cuda")


def assert_matches(outputs, x):
    on_host = {name: y.get() if hasattr(y, "get") else y.cpu().numpy() for name, y in outputs.items()}
    assert_close(on_host, oracle(MODEL, {"x": x}))


def test_pytorch_in_gives_pytorch_out(engine, torch):
    x = random(2, 3, 8, 8)
    tensor = torch.from_numpy(x).cuda()
    offset = torch.cat([tensor.new_zeros(1), tensor.flatten()])[1:].view(x.shape)
    for given in (tensor, tensor.to(memory_format=torch.channels_last).requires_grad_(), offset):
        outputs = engine.run({"x": given})
        assert all(type(y) is torch.Tensor and y.is_cuda for y in outputs.values())
        assert_matches(outputs, x)


def test_work_is_queued_in_the_current_stream_without_waiting(engine, torch):
    x = random(2, 3, 8, 8)
    source = torch.from_numpy(x).cuda()
    tensor = torch.zeros_like(source)
    torch.cuda.synchronize()
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        outputs = engine.run({"x": tensor})
        for _ in range(3):
            engine.run({"x": tensor}, outputs)
        torch.cuda._sleep(DELAY_CYCLES)
        tensor.copy_(source)
        engine.run({"x": tensor}, outputs)
        assert not stream.query()
        assert_matches(outputs, x)


@pytest.mark.parametrize("batch", [2, 3])
def test_a_captured_run_survives_other_runs(engine, torch, batch):
    tensor = torch.zeros(batch, 3, 8, 8, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = engine.run({"x": tensor})
    for seed in range(2):
        engine.run({"x": torch.ones(512, 3, 8, 8, device="cuda")})
        x = random(batch, 3, 8, 8, seed=seed)
        tensor.copy_(torch.from_numpy(x))
        graph.replay()
        assert_matches(outputs, x)


def test_threads_run_in_their_own_streams(engine, torch):
    def work(batch):
        x = random(batch, 3, 8, 8)
        with torch.cuda.stream(torch.cuda.Stream()):
            tensor = torch.from_numpy(x).cuda()
            for outputs in [engine.run({"x": tensor}) for _ in range(10)]:
                assert_matches(outputs, x)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [1, 2, 200, 500]))


def test_blocks_that_wait_for_one_another_share_the_gpu_with_other_streams(torch):
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["p"]),
        helper.make_node("LayerNormalization", ["p", "g"], ["y"]),
    ]
    w, g = random(256, 1024), random(1024)
    model = small_models.make_model(
        nodes, {"x": ("float32", ["n", 256])}, {"y": ("float32", ["n", 1024])}, {"w": w, "g": g}
    )
    shapes = {"x": ((1, 256), (8192, 256), (40000, 256))}
    engine = tensorkiln.build(model, "cuda", precision="fp16", shapes=shapes, optimization_level=0)
    if torch.cuda.get_device_capability() == (9, 0):
        assert any("wgmma_norm" in layer.tactic for layer in engine.layers)

    def work(rows):
        with torch.cuda.stream(torch.cuda.Stream(priority=-(rows % 3))):
            x = torch.randn(rows, 256, device="cuda")
            expected = torch.nn.functional.layer_norm(
                x @ torch.from_numpy(w).cuda(), [1024], torch.from_numpy(g).cuda()
            )
            first = engine.run({"x": x})["y"]
            assert (first - expected).norm() < 2e-3 * expected.norm()
            for _ in range(10):
                assert all(torch.equal(y, first) for y in [engine.run({"x": x})["y"] for _ in range(10)])

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, [1, 8192, *range(100, 40000, 2900)]))


def test_a_shape_that_depends_on_data(torch):
    engine = tensorkiln.build(small_models.nonzero(), "cuda", shapes={"x": (4,)})
    for values in ([0.0, 1, 0, 2], [0.0, 0, 0, 0]):
        assert_array_equal(engine.run({"x": torch.tensor(values).cuda()})["y"].cpu(), np.nonzero(values))


def test_cupy_in_gives_cupy_out(engine, cupy):
    x = random(2, 3, 8, 8)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        array = cupy.asarray(x)
        outputs = engine.run({"x": cupy.asfortranarray(array)})
        assert all(type(y) is cupy.ndarray for y in outputs.values())
        assert_matches(outputs, x)

        stream.begin_capture()
        engine.run({"x": array}, outputs)
        graph = stream.end_capture()
        array *= 2
        graph.launch(stream)
        assert_matches(outputs, 2 * x)


def test_any_dlpack_producer_gets_arrays_that_export_dlpack(engine, torch):
    x = random(2, 3, 8, 8)
    tensor = torch.from_numpy(x).cuda()

    class Foreign:
        __dlpack__ = tensor.__dlpack__
        __dlpack_device__ = tensor.__dlpack_device__

    assert_matches({name: torch.from_dlpack(y) for name, y in engine.run({"x": Foreign()}).items()}, x)


def test_arrays_in_the_wrong_place_are_refused(torch, cupy):
    a = torch.zeros(3, 4, device="cuda")
    cases = [
        ("cpu", a, "on cuda:0, but the engine runs on the CPU"),
        ("cuda", random(3, 4), "'b' is on the CPU, but input 'a' is on cuda:0"),
        ("cuda", cupy.zeros((3, 4), "float32"), "would not share a stream"),
    ]
    for target, b, message in cases:
        with pytest.raises(tensorkiln.InvalidArgumentError, match=message):
            tensorkiln.build(small_models.subtraction(), target).run({"a": a, "b": b})


def branching_model():
    """Three rounds of ten branches, more than there are lanes, whose results are concatenated."""
    nodes, weights, value = [], {}, "x"
    for block in range(3):
        ends = []
        for branch in range(10):
            end = value
            for layer in range(2 + branch % 3):
                name = f"{block}.{branch}.{layer}"
                shape = (16, 16 if layer else 160, 3, 3)
                weights[f"w{name}"] = random(*shape, seed=len(nodes)) / np.float32(3 * shape[1] ** 0.5)
                nodes.append(helper.make_node("Conv", [end, f"w{name}"], [f"c{name}"], pads=[1] * 4))
                nodes.append(helper.make_node("Tanh", [f"c{name}"], [end := name]))
            ends.append(end)
        nodes.append(helper.make_node("Concat", ends, [value := f"block{block}"], axis=1))
    tensor = ("float32", [1, 160, 12, 12])
    return small_models.make_model(nodes, {"x": tensor}, {value: tensor}, weights)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_thousand_replays_of_branches_give_the_bits_of_a_plain_run(torch, precision):
    model, x = branching_model(), random(1, 160, 12, 12)
    engine = tensorkiln.build(model, "cuda", precision, allow_tf32=False, optimization_level=0)
    inputs = {"x": torch.from_numpy(x).cuda()}
    outputs = engine.run(inputs)
    [(name, y)] = outputs.items()
    first = y.clone()
    assert_close({name: first.cpu().numpy()}, oracle(model, {"x": x}), 1e-5 if precision == "fp32" else 1e-2)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        engine.run(inputs, outputs)
    for replay in (graph.replay, lambda: engine.run(inputs, outputs)):
        for _ in range(1000):
            y.fill_(torch.nan)
            replay()
            assert torch.equal(y, first)
