"""Modules that are compiled ahead of time."""

import copy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest

import tensorkiln
from torch_harness import (
    Interrupted,
    fresh_inference,  # noqa: F401
    is_whole,
    just_in_time,
    nn,
    small_network,
    torch,
    triple,
)

assert_close = torch.testing.assert_close
Dim = torch.export.Dim
make_fx = torch.fx.experimental.proxy_tensor.make_fx


@pytest.fixture(scope="module")
def batched():
    model = Interrupted()
    return model, tensorkiln.torch.compile(
        model, (torch.randn(3, 4),), dynamic_shapes=({0: Dim("n", max=9)},)
    )


def test_one_engine_serves_every_batch(target):
    model = small_network(target)
    example = torch.randn(4, 3, 8, 8, device=target)
    compiled = tensorkiln.torch.compile(model, example, dynamic_shapes=({0: Dim("batch", max=32)},))
    (described,) = compiled.report.engines[0].inputs
    assert is_whole(compiled.report) and (described.opt[0], described.max[0]) == (4, 32)
    for batch in (1, 4, 32, 0):
        x = torch.randn(batch, 3, 8, 8, device=target)
        assert_close(compiled(x), model(x))


def test_sizes_may_be_derived_from_each_other():
    def pair(a, b):
        return a.reshape(-1, 2).sum(1) + b[1:]

    n = Dim("n", max=50)
    compiled = tensorkiln.torch.compile(
        pair, (torch.ones(8), torch.ones(5)), dynamic_shapes=({0: 2 * n}, {0: n + 1})
    )
    a, b = torch.randn(12), torch.randn(7)
    assert_close(compiled(a, b), pair(a, b))
    with pytest.raises(tensorkiln.InvalidArgumentError, match=r"b.shape\[0\] must be .* not 6"):
        compiled(a, b[:6])


@pytest.mark.parametrize("example_rows", [3, 4])
def test_a_transposed_result_takes_every_size(example_rows):
    def transposed(x):
        return x.exp().T

    example = torch.ones(example_rows, 4)
    compiled = tensorkiln.torch.compile(transposed, example, dynamic_shapes=({0: Dim("n")},))
    for rows in (3, 4, 5):
        x = torch.randn(rows, 4)
        assert_close(compiled(x), transposed(x))


def test_float16_is_divided_by_a_size_that_it_cannot_hold():
    def share(x):
        return x / x.shape[0]

    x = torch.full((70000,), 700, dtype=torch.float16)
    compiled = tensorkiln.torch.compile(share, x[:8], dynamic_shapes=({0: Dim.DYNAMIC},))
    assert is_whole(compiled.report)
    assert_close(compiled(x), share(x))


def test_float16_is_compared_with_the_nearest_to_a_size():
    def equals_length(x):
        return x == x.shape[0]

    compiled = tensorkiln.torch.compile(equals_length, torch.ones(3).half(), dynamic_shapes=({0: Dim("n")},))
    assert is_whole(compiled.report)
    for length, expected in [(2049, True), (2047, False)]:
        assert compiled(torch.full((length,), 2048).half()).tolist() == [expected] * length


def test_a_size_may_depend_on_data(target):
    def positives(x):
        return triple(x[x > 0] + 1).exp()

    compiled = tensorkiln.torch.compile(positives, torch.ones(6, device=target))
    for x in (torch.randn(6, device=target), -torch.ones(6, device=target)):
        assert_close(compiled(x), positives(x))
    assert len(compiled.report.engines) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.ones(10, 4),), r"x.shape\[0\] <= 9 \(here x.shape\[0\] = 10\)"),
        ((torch.ones(2, 5),), r"x.shape\[1\] must be 4, not 5"),
        ((torch.ones(4),), "x must have 2 axes, not 1"),
        ((torch.ones(2, 4).int(),), "x must have type torch.float32, not torch.int32"),
        ((torch.ones(2, 4, device="meta"),), "x must be on cpu, not meta"),
        ((torch.ones(2, 4).to_sparse(),), "x must have the layout torch.strided, not torch.sparse_coo"),
        ((torch.nested.nested_tensor([torch.ones(4)], layout=torch.jagged),), "x must not be a nested"),
        (([1.0],), "x must be a tensor, not list"),
        ((), r"compiled for the arguments \['x'\]"),
    ],
)
def test_a_wrong_argument_is_named(batched, arguments, message):
    with pytest.raises(tensorkiln.InvalidArgumentError, match=message):
        batched[1](*arguments)


def test_gradients_are_refused_rather_than_lost(batched):
    model, compiled = batched
    x = torch.ones(2, 4, requires_grad=True)
    with torch.enable_grad(), pytest.raises(tensorkiln.InvalidArgumentError, match="requires gradients"):
        compiled(x)
    assert_close(compiled(x), model(x))


def test_tangents_are_refused_rather_than_lost(batched):
    forward_ad, x = torch.autograd.forward_ad, torch.ones(2, 4)
    with forward_ad.dual_level(), pytest.raises(tensorkiln.InvalidArgumentError, match="has a tangent"):
        batched[1](forward_ad.make_dual(x, x))


@pytest.mark.parametrize(
    "transform",
    [
        lambda model, x: make_fx(model)(x),
        lambda model, x: make_fx(model, pre_dispatch=True)(x),
        lambda model, x: torch.export.export(model, (x,)),
        lambda model, x: torch.vmap(model)(x[None]),
        lambda model, x: torch.func.functionalize(model)(x),
    ],
)
def test_a_trace_that_would_miss_the_engines_is_refused(batched, transform):
    with pytest.raises(tensorkiln.UnsupportedError, match="cannot be traced or transformed"):
        transform(nn.Sequential(batched[1]), torch.ones(2, 4))


@pytest.mark.filterwarnings("error:Dynamo")
def test_torch_compile_calls_it_between_graphs(batched):
    model, compiled = batched
    outer = torch.compile(lambda x: compiled(x + 1) * 2, backend="aot_eager")
    for x in torch.randn(2, 3, 4):
        assert_close(outer(x), model(x + 1) * 2)


def test_types_cannot_be_changed(batched):
    with pytest.raises(tensorkiln.InvalidArgumentError, match="precision="):
        batched[1].half()


def test_arguments_and_results_may_be_nested_named_or_constant():
    def combine(pair, scale, *, bias):
        return {"sum": (pair[0] + pair[1]) * scale + bias, "rest": [None, scale]}

    same = torch.ones(3)
    compiled = tensorkiln.torch.compile(combine, ((same, same), 2), {"bias": same})
    a, b, c = torch.randn(3, 3)
    assert_close(compiled(bias=c, scale=2, pair=(a, b)), combine((a, b), 2, bias=c))
    with pytest.raises(tensorkiln.InvalidArgumentError, match="scale was compiled as the constant 2"):
        compiled((a, b), 3, bias=c)


def test_a_write_to_overlapping_inputs_is_refused():
    compiled = tensorkiln.torch.compile(lambda a, b: a.mul_(2) + b, (torch.ones(2), torch.ones(2)))
    shared = torch.ones(3)
    with pytest.raises(tensorkiln.InvalidArgumentError, match="shares memory"):
        compiled(shared[:2], shared[1:])
    assert shared.tolist() == [1, 1, 1]


def test_a_write_to_overlapping_buffers_is_refused():
    class Window(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("history", torch.zeros(3))
            self.register_buffer("recent", self.history[1:])

        def forward(self, x):
            self.history.add_(x)
            return self.recent * 2

    with pytest.raises(tensorkiln.UnsupportedError, match="buffer that shares memory"):
        tensorkiln.torch.compile(Window(), torch.ones(3))


def test_autocast_is_not_lost_where_the_whole_graph_stays_in_pytorch():
    def square(x):
        return x.mul_(2)[0], x @ x

    def square_with_autocast(x):
        with torch.autocast("cpu"):
            return square(x)

    with torch.autocast("cpu"), pytest.raises(tensorkiln.UnsupportedError, match="autocast inside the model"):
        tensorkiln.torch.compile(square, torch.ones(2, 2))
    compiled = tensorkiln.torch.compile(square_with_autocast, torch.ones(2, 2))
    assert_close(compiled(torch.ones(2, 2)), square_with_autocast(torch.ones(2, 2)))


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.randn(3))
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        self.total += x * triple(self.scale)
        chosen = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        return self.total * self.scale + chosen + torch.rand(3)


def test_the_module_has_its_own_state_and_saves_it(tmp_path):
    model, x = Stateful(), torch.ones(3)
    twin = copy.deepcopy(model)
    compiled = tensorkiln.torch.compile(model, x)
    model.scale.zero_()
    compiled(x), twin(x)
    compiled.save(tmp_path / "module")
    loaded = tensorkiln.torch.load(tmp_path / "module")
    for seed, sign in enumerate([1, -1]):
        torch.manual_seed(seed)
        expected = twin(sign * x)
        torch.manual_seed(seed)
        assert_close(loaded(sign * x), expected)
    assert loaded.report.fallbacks == compiled.report.fallbacks and not model.total.any()


def test_a_module_that_an_earlier_release_saved_still_runs():
    """The file names the classes that it is made of, so renaming one needs a migration."""
    compiled = tensorkiln.torch.load(Path(__file__).parents[1] / "fixtures/module-1/model.kiln")
    for rows in (2, 5):
        x = torch.randn(rows, 4)
        result = compiled(x)
        assert_close(result["sum"], 4 * (x @ torch.arange(8.0).reshape(4, 2)).relu().T)
    assert len(compiled.report.engines) == 2


def test_it_pickles_inside_another_module(batched, tmp_path):
    model, compiled = batched
    torch.save(nn.Sequential(compiled, nn.ReLU()), tmp_path / "outer.pt")
    x = torch.randn(7, 4)
    assert_close(torch.load(tmp_path / "outer.pt", weights_only=False)(x), model(x).relu())


@torch.library.custom_op("kiln_test::increment", mutates_args=("x",))
def increment(x: torch.Tensor) -> None:
    x.add_(1)


def test_a_custom_operator_that_writes_is_saved(tmp_path):
    def odd(x):
        doubled = x * 2
        increment(doubled)
        return doubled

    tensorkiln.torch.compile(odd, torch.ones(3)).save(tmp_path / "module")
    assert tensorkiln.torch.load(tmp_path / "module")(torch.arange(3.0)).tolist() == [1, 3, 5]


class Scores(NamedTuple):
    logits: torch.Tensor


def test_a_missing_class_of_results_is_named(tmp_path, monkeypatch):
    tensorkiln.torch.compile(lambda x: Scores(x + 1), torch.ones(3)).save(tmp_path / "module")
    monkeypatch.delitem(globals(), "Scores")
    with pytest.raises(tensorkiln.InvalidModelError, match=r"needs the class .*'Scores'"):
        tensorkiln.torch.load(tmp_path / "module")


def test_a_bad_file_is_named(batched, tmp_path):
    path = tmp_path / "module"
    with pytest.raises(tensorkiln.InvalidArgumentError, match="No such file"):
        tensorkiln.torch.load(path)
    batched[1].save(path)
    with pytest.raises(tensorkiln.DeviceError, match="there is no cuda:99"):
        tensorkiln.torch.load(path, "cuda:99")
    whole = path.read_bytes()
    flipped = whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]
    for contents, message in [(whole[:-20], "damaged"), (flipped, "damaged"), (b"text", "not a module")]:
        path.write_bytes(contents)
        with pytest.raises(tensorkiln.InvalidModelError, match=message):
            tensorkiln.torch.load(path)


def test_threads_share_a_module(batched):
    model, compiled = batched
    inputs = [torch.randn(1 + index % 9, 4) for index in range(200)]
    with ThreadPoolExecutor(4) as threads:
        assert_close(list(threads.map(compiled, inputs)), [model(x) for x in inputs])


@pytest.mark.gpu
def test_a_module_moves_between_devices(batched, tmp_path):
    model, compiled = batched
    compiled.save(tmp_path / "module")
    moved = tensorkiln.torch.load(tmp_path / "module", "cuda")
    x = torch.randn(5, 4)
    assert [engine.target for engine in moved.report.engines] == ["cuda", "cuda"]
    assert_close(moved(x.cuda()).cpu(), model(x))
    assert_close(moved.cpu()(x), model(x))


@pytest.mark.gpu
def test_host_tensors_may_take_part():
    def mixed(x, scale):
        return (x * scale + torch.tensor(2.0)).cpu().exp()

    x, scale = torch.randn(4, device="cuda"), torch.tensor(3.0)
    assert_close(tensorkiln.torch.compile(mixed, (x, scale))(x, scale), mixed(x, scale))


@pytest.fixture(params=["ahead", "just in time"])
def on_gpu(request):
    """A model, its compiled form after one call, and an input."""
    model, x = small_network("cuda"), torch.randn(2, 3, 8, 8, device="cuda")
    compiled = tensorkiln.torch.compile(model, x) if request.param == "ahead" else just_in_time(model)[0]
    compiled(x)
    return model, compiled, x


@pytest.mark.gpu
def test_work_is_queued_in_the_current_stream(on_gpu):
    model, compiled, x = on_gpu
    expected, late, stream = model(x), torch.zeros_like(x), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        # The first calls in a stream allocate, which may wait.
        for _ in range(3):
            compiled(late)
        torch.cuda._sleep(1_000_000_000)
        result = compiled(late.copy_(x))
    assert not stream.query()
    stream.synchronize()
    assert_close(result, expected)


@pytest.mark.gpu
def test_a_call_can_be_captured_in_a_cuda_graph(on_gpu):
    model, compiled, x = on_gpu
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = compiled(x)
    x.normal_()
    graph.replay()
    assert_close(result, model(x))
