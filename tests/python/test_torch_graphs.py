"""A compiled graph does what PyTorch does, through torch.compile and ahead of time."""

import logging

import pytest

import tensorkiln
from torch_harness import (
    Interrupted,
    both_ways,
    check,
    compiled_for,
    fresh_inference,  # noqa: F401
    is_whole,
    nn,
    run_compiled,
    small_network,
    torch,
    triple,
)

pytestmark = both_ways


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_a_lone_clamp(way, target, dtype):
    x = torch.tensor([[-2, 0, 0.25], [1, 7, torch.inf]], dtype=dtype, device=target)
    result, report = run_compiled(way, lambda x: torch.ops.aten.clamp(x, 0, 1), x)
    assert is_whole(report) and report.engines[0].target == target
    assert (result.dtype, result.device) == (dtype, x.device)
    assert result.tolist() == [[0, 0, 0.25], [1, 1, 1]]


def test_weights_are_built_into_one_engine(way, target):
    report = check(way, small_network(target), torch.randn(2, 3, 8, 8, device=target))
    assert is_whole(report) and len(report.engines[0].inputs) == 1


def test_attention_stays_one_layer(way, target):
    q, k, v = torch.randn(3, 2, 4, 16, 32, device=target).unbind()
    report = check(way, lambda q, k, v: nn.functional.scaled_dot_product_attention(q, k, v), q, k, v)
    assert [layer.kind for layer in report.engines[0].layers] == ["attention"]


@pytest.mark.parametrize("is_additive", [False, True])
def test_a_query_that_may_attend_to_nothing_gives_zeros(way, target, is_additive):
    q, k, v = torch.randn(3, 2, 4, 16, 32, device=target).unbind()
    mask = torch.ones(16, 16, dtype=torch.bool, device=target).tril(-2)
    if is_additive:
        mask = mask.float().log()
    report = check(way, lambda *given: nn.functional.scaled_dot_product_attention(*given), q, k, v, mask)
    assert is_whole(report) and "attention" in [layer.kind for layer in report.engines[0].layers]


def test_a_copy_broadcasts(way, target):
    def overwrite(x, row):
        return (x + 1).copy_(row).sum()

    assert is_whole(check(way, overwrite, torch.randn(2, 3, device=target), torch.randn(3, device=target)))


def test_an_unknown_operator_stays_in_pytorch_and_is_reported(way, target, caplog):
    with caplog.at_level(logging.WARNING, "tensorkiln"):
        report = check(way, Interrupted().to(target), torch.randn(3, 4, device=target))
    assert len(report.engines) == 2
    assert [each.operator for each in report.fallbacks] == ["kiln_test.triple.default"]
    assert "kiln_test.triple.default: PyTorch's exporter has no translation" in caplog.text


def test_full_compilation_can_be_required(way):
    with pytest.raises(tensorkiln.UnsupportedError, match=r"kiln_test\.triple"):
        run_compiled(way, Interrupted(), torch.randn(3, 4), require_full_compilation=True)


def test_what_the_exporter_fails_on_stays_in_pytorch(way):
    def histogram(x):
        return torch.histc(x.exp(), bins=4) * 2

    report = check(way, histogram, torch.randn(2, 3, 4))
    assert len(report.engines) == 2
    (fallback,) = report.fallbacks
    assert fallback.operator == "aten.histc.default" and "exporter failed" in fallback.reason


def test_what_the_builder_refuses_stays_in_pytorch(way, monkeypatch):
    def refuse_sines(path, **options):
        model = onnx.load(path, load_external_data=False)
        for node in model.graph.node:
            if node.op_type == "Sin":
                raise tensorkiln.UnsupportedError("no sines today", node.name)
        return tensorkiln.build(path, **options)

    onnx = pytest.importorskip("onnx")
    monkeypatch.setattr("tensorkiln.torch._pieces.build", refuse_sines)
    report = check(way, lambda x: (x + 1).sin().exp().sin() * 2, torch.randn(5))
    assert len(report.engines) == 3
    assert [(each.operator, each.reason) for each in report.fallbacks] == [
        ("aten.sin.default", "no sines today")
    ] * 2


def test_results_of_one_operator_cross_between_engines(way):
    def ranked(x):
        values, indices = x.sort()
        return triple(values) + indices

    assert len(check(way, ranked, torch.randn(6)).engines) == 2


def test_doubles_and_complex_numbers_keep_their_precision(way):
    def mixed(x):
        return (x.double() * 0.1).sum(), torch.fft.rfft(x.exp()).abs() + 1

    report = check(way, mixed, torch.randn(8))
    assert report.engines and {each.reason for each in report.fallbacks} == {
        "it works on torch.float64",
        "it works on torch.complex64",
    }


def test_float16_is_scaled_by_numbers_that_it_cannot_hold(way, target):
    def scale(x, divisor):
        return (x > 0).half() * -1e9, x / 1e5, x * 1e-8, 7e4 / x, x // 7e4, x / divisor, x.mul_(1e-6)

    x = torch.tensor([30000, -20000, 500], dtype=torch.float16, device=target)
    assert check(way, scale, x, torch.tensor(1e5)).engines


def test_float16_takes_factors_that_it_cannot_hold(way, target):
    def scale(x):
        return (
            *(nn.functional.leaky_relu(x, 1e5), nn.functional.elu(x, 1e5), nn.functional.softplus(x, 1e5)),
            *(x.lerp(x / 2, 1e5), x.addcmul(x, x, value=1e5), x.addcdiv(x, x + 3, value=1e5)),
        )

    assert is_whole(check(way, scale, torch.tensor([0, -0.125, 0.25], dtype=torch.float16, device=target)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_floats_are_compared_in_their_own_type(way, target, dtype):
    def compare(x, number, integers):
        return x == 0.1, x < 0.1, x > 0.1, x >= 1e-9, x != 2049, x == number, integers <= x

    x = torch.tensor([0.1, 0, 2048], dtype=dtype, device=target)
    integers = torch.full((3,), 2049, device=target)
    assert is_whole(check(way, compare, x, torch.tensor(0.1, device=target), integers))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int32])
def test_remainders_are_exact(way, dtype):
    def remainders(x, number):
        return x % 0.001, x % -7, x % 1e5, x % torch.inf, x % number, 5000 % x, x % x.flip(0)

    assert is_whole(check(way, remainders, torch.tensor([2.5, 250, -3, -3e4]).to(dtype), torch.tensor(0.1)))


def test_random_numbers_are_pytorchs_own(way):
    def noisy(x):
        first = torch.rand_like(x.exp())
        return first - torch.rand(4) * 2

    x = torch.zeros(4)
    expected = noisy(x)
    torch.manual_seed(0)
    torch.testing.assert_close(run_compiled(way, noisy, x)[0], expected)


def test_an_assertion_still_fails(way):
    def checked(x):
        torch._assert_async((x > 0).all(), "not positive")
        return x.log()

    with pytest.raises(RuntimeError, match="not positive"):
        run_compiled(way, checked, torch.tensor([1.0, -1.0]))


def test_inputs_need_not_be_contiguous(way, target):
    base = torch.randn(6, 5, device=target)
    inputs = base.t()[1:], base[:4, 0:1].expand(4, 6), torch._neg_view(base.flatten()[3:9])
    result, report = run_compiled(way, lambda a, b, c: a * b - c, *inputs)
    assert is_whole(report)
    torch.testing.assert_close(result, inputs[0] * inputs[1] - inputs[2])


def test_outputs_have_pytorchs_strides(way, target):
    def reordered(x):
        return x.relu(), (x + 1).permute(3, 0, 1, 2)

    x = torch.randn(2, 3, 4, 5, device=target).to(memory_format=torch.channels_last)
    result, report = run_compiled(way, reordered, x)
    assert is_whole(report)
    torch.testing.assert_close(result, reordered(x), check_stride=True)


def test_a_strided_view_reads_the_same_elements(way):
    check(way, lambda x: (x.t() + 1)[1:].as_strided((2, 2), (1, 2)) * 2, torch.randn(3, 4))


def test_a_strided_view_of_the_same_shape_may_move_elements(way):
    check(way, lambda x: (x + 1).as_strided((3, 3), (1, 3)) * 2, torch.randn(3, 3))
    torch.compiler.reset()
    check(way, lambda x: (x + 1)[:2].as_strided((2, 3), (3, 1), 3) * 2, torch.randn(3, 3))


def test_a_strided_view_of_an_input_reads_its_memory(way):
    memory = torch.arange(8.0)
    compiled = compiled_for(way, lambda x: x.as_strided((4,), (1,), 0) + 1, memory[:4])
    for x in (memory[:4], memory[4:], memory[::2]):
        assert compiled(x).tolist() == [1, 2, 3, 4]


def test_a_channels_last_network_compiles_whole(way, target):
    network = small_network(target).to(memory_format=torch.channels_last)
    x = torch.randn(2, 3, 9, 9, device=target).to(memory_format=torch.channels_last)
    assert is_whole(check(way, network, x))


def test_a_tensor_that_the_model_writes_out_is_a_constant(way, target):
    def scaled(x):
        scale = torch.tensor([1.0, 2.0], device=x.device)
        scale += 1
        return x * scale

    x = torch.randn(3, 2, device=target)
    assert is_whole(check(way, scaled, x))


def test_tables_that_no_engine_can_compute_are_computed_once(way, target):
    def positioned(x):
        angles = 1e4 ** (torch.arange(4, dtype=torch.float64, device=x.device) / 2)
        return x * angles.sin().to(x.dtype) + angles.float().cummax(0).values

    assert is_whole(check(way, positioned, torch.randn(3, 4, device=target)))


def filled_in(x):
    written = torch.tensor([0.0, 0.0, 0.0, 0.0])
    written[0] = x.sum()
    return written


@pytest.mark.parametrize(
    "make",
    [
        filled_in,
        lambda x: torch.tensor([1.0, 2.0]),
        lambda x: torch.arange(4, dtype=torch.float64).float()[1:],
        lambda x: torch.arange(4, dtype=torch.float64).view(2, 2).t().reshape(4),
        lambda x: torch.arange(4, dtype=torch.float64).unsafe_chunk(2)[1],
    ],
    ids=["filled in", "written out", "sliced", "reshaped", "split"],
)
def test_a_constant_that_is_returned_is_made_anew_for_each_call(way, make):
    def model(x):
        return x + 1, make(x)

    x = torch.ones(2)
    compiled = compiled_for(way, model, x)
    compiled(x)[1].add_(5)
    torch.testing.assert_close(compiled(x), model(x))


@pytest.mark.parametrize("draw", ["uniform_", "normal_", "exponential_", "bernoulli_"])
def test_random_numbers_are_drawn_anew_for_each_call(way, draw):
    x = torch.zeros(64)
    compiled = compiled_for(way, lambda x: x + getattr(torch.empty(64), draw)(), x)
    assert not torch.equal(compiled(x), compiled(x))


def test_side_effects_keep_their_order_beside_engines(way, capfd):
    def talkative(x):
        torch.ops.aten._print("first")
        inverse = torch.linalg.inv(x + 1)
        torch.ops.aten._print("second")
        return inverse.relu()

    assert len(check(way, talkative, torch.eye(3)).engines) == 2
    assert capfd.readouterr().out.split() == ["first", "second"] * 2


def test_standardised_weights_compile_whole(way):
    class Standardised(nn.Linear):
        def forward(self, x):
            weight = nn.functional.batch_norm(self.weight[None], None, None, training=True, momentum=0.0)
            return nn.functional.linear(x, weight[0], self.bias)

    assert is_whole(check(way, Standardised(6, 4), torch.randn(3, 6)))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.type_as(x),
        lambda x: nn.functional.dropout(x, training=False),
        lambda x: torch.einsum("ij->ji", x),
        lambda x: torch.broadcast_tensors(x, x[0])[0],
    ],
    ids=["type_as", "dropout", "einsum", "broadcast_tensors"],
)
def test_a_write_goes_through_an_undeclared_view(way, view):
    def update(x):
        hidden = x * 2
        view(hidden).add_(1)
        view(x).sub_(3)
        return hidden + x

    check(way, update, torch.randn(3, 3))


def test_compiling_does_not_advance_a_plain_attribute(way):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.count = torch.zeros(2)

        def forward(self, x):
            return x + self.count.add_(1)

    x = torch.zeros(2)
    compiled = compiled_for(way, Counter(), x)
    assert [compiled(x)[0].item() for _ in range(3)] == [1, 2, 3]


def test_inputs_are_mutated(way, target):
    def update(total, x, old):
        old.copy_(total)
        total[1:].add_(x.sum(0)[1:])
        return total * x

    inputs = (torch.randn(shape, device=target) for shape in [4, (3, 4), 4])
    assert is_whole(check(way, update, *inputs))


def test_a_mutated_input_is_returned_itself(way):
    x = torch.tensor([-1.0, 2.0])
    result, report = run_compiled(way, lambda x: x.relu_(), x)
    assert is_whole(report) and result is x and x.tolist() == [0, 2]


def test_results_share_memory_as_in_pytorch(way):
    def views(x):
        y = x + 1
        return y, y[0], x.t(), x.clone(), y.clone()

    x = torch.zeros(2, 3)
    (y, row, turned, x_copy, y_copy), report = run_compiled(way, views, x)
    assert is_whole(report)
    row += 1
    turned += 5
    assert y.tolist() == [[2] * 3, [1] * 3] and x.eq(5).all()
    assert x_copy.eq(0).all() and y_copy.eq(1).all()


def test_a_view_of_a_mutated_input_is_left_to_pytorch(way):
    x = torch.ones(2, 3)
    row, report = run_compiled(way, lambda x: x.mul_(2)[0], x)
    row += 1
    assert x.tolist() == [[3] * 3, [2] * 3]
    assert "shares memory" in report.fallbacks[0].reason


def test_autocast_gives_pytorchs_types(way, target):
    linear = nn.Linear(8, 8).to(target)

    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = linear

        def forward(self, x):
            with torch.autocast(target, enabled=False):
                exact = triple(x @ x.t())
            return self.linear(x), exact

    # Small integers are exact in every type, so the order of the roundings does not matter.
    linear.weight.random_(-2, 3)
    linear.bias.random_(-2, 3)
    with torch.autocast(target, torch.bfloat16):
        report = check(way, Mixed(), torch.randint(-3, 4, (4, 8), device=target).float())
    assert {each.dtype for engine in report.engines for each in engine.outputs} == {"bfloat16", "float32"}


def test_options_reach_the_builder(way):
    phases = []
    report = check(
        way, nn.Linear(4, 4), torch.randn(2, 4), refit=True, progress=lambda phase, *_: phases.append(phase)
    )
    assert phases and report.engines[0].is_refittable


def test_each_engine_is_calibrated_on_its_own_inputs(way, monkeypatch):
    def spy(path, **options):
        seen.append([tensor for sample in options["calibration"] for tensor in sample.values()])
        return tensorkiln.build(path, **options)

    seen = []
    monkeypatch.setattr("tensorkiln.torch._pieces.build", spy)
    sample = torch.randn(3)
    check(way, lambda x: triple(x + 1).sin(), torch.randn(3), calibration=[{"x": sample}], tolerance=0.01)
    torch.testing.assert_close(seen, [[sample], [(sample + 1) * 3]])


def test_engines_cannot_share_a_calibration_cache(way, tmp_path):
    x = torch.randn(3, 4)
    options = {"precision": "int8", "calibration": [{"x": x}], "calibration_cache": tmp_path / "ranges"}
    with pytest.raises(tensorkiln.InvalidArgumentError, match="ranges of one engine, but the graph needs 2"):
        run_compiled(way, Interrupted(), x, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precison": "fp16"}, "there is no option 'precison'"),
        ({"precision": "fp12"}, "precision must be"),
        ({"target": "cuda"}, "the tensors are on cpu"),
        ({"calibration": [{"y": 0}], "tolerance": 0.1}, "'x'"),
    ],
)
def test_a_wrong_option_is_named(way, options, message):
    # torch.compile wraps what a backend raises while it is called.
    with pytest.raises(
        (tensorkiln.InvalidArgumentError, torch._dynamo.exc.BackendCompilerFailed), match=message
    ):
        run_compiled(way, lambda x: x + 1, torch.randn(3), **options)
