"""What only torch.compile has to cope with: weights as arguments, gradients, and sizes found to vary."""

import gc
import subprocess
import sys
import weakref
from pathlib import Path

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
)

assert_close = torch.testing.assert_close


def test_an_installed_package_needs_no_import(tmp_path):
    tomllib = pytest.importorskip("tomllib")
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    ((group, points),) = project["entry-points"].items()
    metadata = tmp_path / "tensorkiln-0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: tensorkiln\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text(f"[{group}]\ntensorkiln = {points['tensorkiln']}\n")
    script = f"""
import sys, torch
sys.path += {[str(tmp_path), str(Path(tensorkiln.__file__).parents[1])]}
options = {{"on_compiled": print}}
print(torch.compile(lambda x: x + 1, backend="tensorkiln", options=options)(torch.ones(1)))
"""
    printed = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True, check=True)
    assert printed.stdout.splitlines() == ["1 engine, and nothing left to PyTorch", "tensor([2.])"]


def test_dynamic_sizes_are_built_once(target):
    model = small_network(target)
    compiled, reports = just_in_time(model, dynamic=True)
    for shape in [(2, 3, 8, 9), (5, 3, 12, 7), (11, 3, 6, 20)]:
        x = torch.randn(shape, device=target)
        assert_close(compiled(x), model(x))
    (report,) = reports
    assert is_whole(report) and len(report.engines[0].inputs) == 1


def test_dynamic_sizes_cross_between_engines():
    model = Interrupted()
    compiled, reports = just_in_time(model, dynamic=True)
    for rows in (3, 9):
        x = torch.randn(rows, 4)
        assert_close(compiled(x), model(x))
    assert [len(report.engines) for report in reports] == [2]


def test_python_numbers_may_change(target):
    def scale(x, count, factor):
        return x[:count] * factor + (2 - count) // 4

    compiled, reports = just_in_time(scale, dynamic=True)
    x = torch.randn(9, device=target)
    for count, factor in [(3, 0.5), (7, 0.5), (7, 1.5)]:
        assert_close(compiled(x, count, factor), scale(x, count, factor))
    assert [is_whole(report) for report in reports] == [True, True]


def test_an_int_may_turn_negative():
    def shift(x, offset):
        return x + offset // 4 + offset % 3

    compiled, reports = just_in_time(shift, dynamic=True)
    x = torch.randn(9)
    for offset in (5, -5):
        assert_close(compiled(x, offset), shift(x, offset))
    assert [is_whole(report) for report in reports] == [True]


def test_a_size_that_exporting_fixes_gets_another_engine():
    def pool(x):
        return nn.functional.adaptive_avg_pool2d(x, 3) + 1

    compiled, _ = just_in_time(pool, dynamic=True)
    for side in (6, 9, 7, 6):
        x = torch.randn(1, 2, side, side)
        assert_close(compiled(x), pool(x))


def test_gradients_are_left_to_pytorch():
    model = nn.Linear(4, 2)
    compiled, reports = just_in_time(model)
    x = torch.randn(3, 4)
    with torch.enable_grad():
        compiled(x).sum().backward()
    assert_close(model.weight.grad, x.sum(0).expand(2, 4))
    assert_close(compiled(x), model(x))
    assert "torch.no_grad()" in reports[0].fallbacks[0].reason and is_whole(reports[1])


def test_gradients_pass_through_an_assignment():
    def store(cache, x):
        cache[:] = x

    cache, x = torch.zeros(3), torch.ones(3, requires_grad=True)
    with torch.enable_grad():
        just_in_time(store)[0](cache, x)
        cache.sum().backward()
    assert x.grad.tolist() == [1, 1, 1]


def test_detached_results_carry_no_gradients():
    def stop(x, weight):
        with torch.no_grad():
            doubled = weight * 2
        return x.detach(), doubled, x.detach() + 1, x

    x, weight = torch.ones(3, requires_grad=True), nn.Parameter(torch.ones(3))
    compiled, reports = just_in_time(stop)
    with torch.enable_grad():
        results = compiled(x, weight)
    assert [each.requires_grad for each in results] == [False, False, False, True]
    assert results[0].data_ptr() == x.data_ptr() and is_whole(reports[0])


def test_a_graph_that_waits_for_a_stream_is_not_compiled():
    stream = torch.Stream(device="cpu")

    def finish(x):
        y = x + 1
        stream.synchronize()
        return y

    compiled, _ = just_in_time(finish, require_full_compilation=True)
    with pytest.raises(tensorkiln.UnsupportedError, match="streams or events"):
        compiled(torch.ones(3))


def test_gradients_fail_a_full_compilation_at_every_call():
    compiled, _ = just_in_time(nn.Linear(4, 2), require_full_compilation=True)
    for _ in range(2):
        with torch.enable_grad(), pytest.raises(tensorkiln.UnsupportedError, match="gradients are needed"):
            compiled(torch.randn(3, 4))


def test_a_frozen_model_compiles_where_gradients_are_on():
    model = nn.Linear(4, 2).requires_grad_(False)
    compiled, reports = just_in_time(model)
    x = torch.randn(3, 4)
    with torch.enable_grad():
        assert_close(compiled(x), model(x))
    assert is_whole(reports[0])


def load_other_weights(model):
    model.load_state_dict(nn.Linear(4, 2).state_dict())


def assign_other_data(model):
    # The second may get the address of the original.
    for _ in range(2):
        model.weight.data = torch.randn(2, 4)


def assign_another_parameter(model):
    model.weight = nn.Parameter(torch.randn(2, 4))
    # A replaced parameter counts as changed once it is freed, and tracing leaves the first in cycles.
    gc.collect()


@pytest.mark.parametrize("change", [load_other_weights, assign_other_data, assign_another_parameter])
def test_changed_weights_are_noticed_and_end_up_as_inputs(change, caplog):
    model = nn.Linear(4, 2)
    compiled, reports = just_in_time(model)
    x = torch.randn(3, 4)
    for _ in range(6):
        assert_close(compiled(x), model(x))
        change(model)
    assert [len(report.engines[0].inputs) > 1 for report in reports] == [False, False, False, True]
    assert "keeps changing" in caplog.text


def test_evaluation_follows_training():
    model = nn.Sequential(nn.Linear(4, 2), nn.BatchNorm1d(2))
    optimiser = torch.optim.Adam(model.parameters(), lr=0.1, fused=True)
    compiled, reports = just_in_time(model)
    x = torch.randn(8, 4)
    for _ in range(6):
        model.eval()
        assert_close(compiled(x), model(x))
        with torch.enable_grad():
            model.train()(x).exp().sum().backward()
        optimiser.step()
    assert len(reports) == 4


def test_modules_that_share_a_graph_keep_their_own_weights():
    apply, reports = just_in_time(lambda layer, x: layer(x))
    layers, x = [nn.Linear(4, 2), nn.Linear(4, 2)], torch.randn(3, 4)
    for layer in layers * 2:
        assert_close(apply(layer, x), layer(x))
    assert len(reports) == 2


def test_other_weights_at_a_known_address_are_noticed():
    apply, _ = just_in_time(lambda layer, x: layer(x))
    # Two storages over the same bytes, as when `share_memory` has freed one's for the other.
    memory, x = bytearray(32), torch.randn(3, 4)
    layers = [nn.Linear(4, 2, bias=False) for _ in range(2)]
    for layer in layers:
        layer.weight = nn.Parameter(torch.frombuffer(memory, dtype=torch.float32).view(2, 4).normal_())
        assert_close(apply(layer, x), layer(x))


def test_engines_go_with_their_weights():
    apply, reports = just_in_time(lambda layer, x: layer(x))
    x = torch.randn(3, 4)
    # PyTorch may hold on to the module that it traced.
    layers = [nn.Linear(4, 2), nn.Linear(4, 2)]
    for index in range(2):
        apply(layers[index], x)
    engine = weakref.ref(reports.pop().engines[0])
    layers.pop()
    # One collection frees the weights, and the next what they kept.
    for _ in range(2):
        gc.collect()
    assert engine() is None


def test_weights_made_in_inference_mode_may_change_too():
    with torch.inference_mode():
        model, x = nn.Linear(4, 2), torch.randn(3, 4)
        compiled, reports = just_in_time(model)
        for _ in range(2):
            assert_close(compiled(x), model(x))
            model.weight.mul_(2)
    assert len(reports) == 1 and is_whole(reports[0])


@pytest.mark.parametrize("norm", [nn.BatchNorm1d, nn.InstanceNorm1d])
def test_running_statistics_are_updated(norm):
    model, twin = norm(4, track_running_stats=True), norm(4, track_running_stats=True)
    compiled, reports = just_in_time(model)
    for _ in range(3):
        x = torch.randn(6, 4, 5)
        assert_close(compiled(x), twin(x))
    assert_close(model.state_dict(), twin.state_dict())
    assert len(reports) == 1


def test_a_write_is_seen_through_an_overlapping_input():
    def double_then_add(a, b):
        return a.mul_(2) + b

    compiled, _ = just_in_time(double_then_add)
    assert compiled(torch.ones(2), torch.ones(2)).tolist() == [3, 3]
    shared = torch.ones(3)
    assert compiled(shared[:2], shared[1:]).tolist() == [4, 3]


def test_each_side_of_a_graph_break_is_compiled():
    def branching(x):
        y = x.exp()
        return y * 2 if y.sum() > 4 else y - 1

    compiled, reports = just_in_time(branching)
    for x in (torch.ones(4), -torch.ones(4)):
        assert_close(compiled(x), branching(x))
    assert [is_whole(report) for report in reports] == [True] * 3


def test_weights_are_followed_without_pytorchs_guards_on_modules():
    first, second, x = small_network(), small_network(), torch.randn(1, 3, 6, 6)
    unguarded = {"guard_filter_fn": torch.compiler.skip_guard_on_all_nn_modules_unsafe}
    compiled = {model: just_in_time(model, **unguarded)[0] for model in (first, second)}
    for _ in range(2):
        for model, fast in compiled.items():
            assert_close(fast(x), model(x))
        first[0].weight.mul_(2)
        second[5].bias = nn.Parameter(torch.randn(4))
