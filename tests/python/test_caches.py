"""Timing caches, the disk cache, and what a build spends on tuning."""

import logging
import pickle
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

import small_models
import tensorkiln
from small_models import assert_close, make_model, oracle, random
from tensorkiln import InvalidArgumentError, TimingCache

INPUTS = {"x": random(1, 16, 12, 12)}
# The first two layers are large enough to have several tactics on every CPU.
MODEL = make_model(
    [
        helper.make_node("Conv", ["x", "a"], ["wide"], pads=[1] * 4),
        helper.make_node("Conv", ["wide", "b"], ["grouped"], pads=[1] * 4, group=2),
        helper.make_node("Conv", ["grouped", "c"], ["y"]),
    ],
    {"x": ("float32", [1, 16, 12, 12])},
    {"y": ("float32", [1, 48, 12, 12])},
    {"a": random(128, 16, 3, 3), "b": random(64, 64, 3, 3), "c": random(48, 64, 1, 1)},
)


def build(target="cpu", **options):
    """Gives the engine, and the phases that the build went through."""
    phases = set()
    options = {"allow_tf32": False, "cpu_threads": 1, "tactic_sources": (), **options}
    engine = tensorkiln.build(MODEL, target, progress=lambda phase, *_: phases.add(phase), **options)
    assert_close(engine.run(INPUTS), oracle(MODEL, INPUTS))
    return engine, phases


def is_timed(**options):
    return "Timing tactics" in build(**options)[1]


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A user of their own, with the default settings."""
    for name in ("KILN_CACHE_MIB", "KILN_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


def test_a_warm_build_times_nothing_and_gives_the_same_bytes(target, home):
    cold, phases = build(target)
    assert "Timing tactics" in phases and (home / ".cache/tensorkiln").is_dir()
    files = {path: path.stat().st_ino for path in home.rglob("*")}
    warm, phases = build(target, error_on_timing_cache_miss=True)
    assert "Timing tactics" not in phases
    assert warm.serialize() == cold.serialize()
    # A kernel that was compiled would have been written.
    assert {path: path.stat().st_ino for path in home.rglob("*")} == files


def test_a_cache_in_memory_needs_no_disk(home, monkeypatch, caplog):
    (home / "a_file").touch()
    monkeypatch.setenv("KILN_CACHE_DIR", str(home / "a_file/cache"))
    cache = TimingCache()
    cold, _ = build(timing_cache=cache)
    assert cache.size >= 2 and len(cache.devices) == 1
    for copy in (TimingCache(cache.serialize()), pickle.loads(pickle.dumps(cache))):
        assert build(timing_cache=copy, error_on_timing_cache_miss=True)[0].serialize() == cold.serialize()
    assert is_timed() and is_timed()
    assert not caplog.records and list(home.iterdir()) == [home / "a_file"]


def test_the_disk_cache_is_moved_and_switched_off(home, monkeypatch):
    build(disk_cache=False)
    assert not list(home.iterdir())
    for variable in ("XDG_CACHE_HOME", "KILN_CACHE_DIR"):
        monkeypatch.setenv(variable, str(home / variable))
        assert is_timed() and not is_timed()
    assert is_timed(disk_cache=home / "given") and not is_timed(disk_cache=home / "given")
    assert sorted(path.name for path in home.iterdir()) == ["KILN_CACHE_DIR", "XDG_CACHE_HOME", "given"]
    monkeypatch.setenv("KILN_CACHE_MIB", "0")
    assert is_timed()
    monkeypatch.setenv("KILN_CACHE_MIB", "1G")
    with pytest.raises(InvalidArgumentError, match=r"KILN_CACHE_MIB .* '1G'"):
        build()


def test_caches_of_several_devices_are_combined_and_shipped(tmp_path):
    caches = [TimingCache(), TimingCache()]
    for threads, cache in enumerate(caches, 1):
        build(cpu_threads=threads, timing_cache=cache)
        cache.merge_into(tmp_path / "all")
    caches[1].combine(caches[0])
    assert caches[1].serialize() == (tmp_path / "all").read_bytes()

    shipped = TimingCache.load(tmp_path / "all")
    assert len(shipped.devices) == 2
    assert not is_timed(cpu_threads=2, timing_cache=shipped)
    assert not is_timed(cpu_threads=3, timing_cache=shipped, allow_device_mismatch=True)
    assert is_timed(cpu_threads=3, timing_cache=shipped)
    assert len(shipped.devices) == 3
    shipped.clear()
    assert shipped.size == 0


def test_a_damaged_cache_is_a_warning(tmp_path, caplog):
    cache = TimingCache()
    build(timing_cache=cache)
    (tmp_path / "cut").write_bytes(cache.serialize()[:-5])
    assert TimingCache.load(tmp_path / "cut").size == TimingCache(MODEL).size == 0
    assert [record.levelno for record in caplog.records] == [logging.WARNING] * 2
    assert "damaged" in caplog.messages[0] and "not a TensorKiln timing cache" in caplog.messages[1]
    cache.merge_into(tmp_path / "cut")
    assert TimingCache.load(tmp_path / "cut").size == cache.size
    with pytest.raises(InvalidArgumentError, match="missing"):
        TimingCache.load(tmp_path / "missing")


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_cancelled_build_keeps_what_it_timed(home, in_memory):
    totals = []

    def cancel_after_one(phase, done, total):
        if phase == "Timing tactics" and done == 1:
            totals.append(total)
            raise KeyboardInterrupt

    cache = TimingCache() if in_memory else None
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            tensorkiln.build(MODEL, "cpu", timing_cache=cache, progress=cancel_after_one)
    assert totals[1] == totals[0] - 1


def test_every_level_gives_right_answers_and_only_zero_times_nothing():
    assert [is_timed(optimization_level=level) for level in range(6)] == [False] + [True] * 5


def test_a_budget_that_has_run_out_leaves_kernels_untimed(caplog):
    cache = TimingCache()
    build(time_budget=0, timing_cache=cache)
    assert cache.size == 0 and "time budget ran out" in caplog.text
    caplog.clear()
    for ample in (1000, float("inf")):
        assert build(time_budget=ample, timing_cache=cache) and cache.size >= 2 and not caplog.text


def test_a_workspace_limit_is_kept_to_by_other_tactics_and_through_a_save(target, caplog):
    free = build(target, optimization_level=0)[0].memory_use.scratch
    for limit in (free // 2, 0):
        caplog.clear()
        engine, _ = build(target, workspace_limit=limit)
        scratch = engine.memory_use.scratch
        assert (scratch > limit) == ("workspace limit" in caplog.text)
        assert scratch < free or free == 0
        assert tensorkiln.load(engine.serialize(), target, cpu_threads=1).memory_use.scratch == scratch


def test_a_workspace_limit_allows_layers_whose_size_depends_on_data(target):
    model = make_model(
        [
            helper.make_node("Slice", ["x", "start", "end", "axis"], ["part"]),
            helper.make_node("Conv", ["part", "w"], ["y"], strides=[160]),
        ],
        {"x": ("float32", [1, 1, 1600]), "end": ("int64", [1])},
        {"y": ("float32", [1, 8, None])},
        {"start": np.int64([0]), "axis": np.int64([2]), "w": random(8, 1, 400)},
    )
    inputs = {"x": random(1, 1, 1600), "end": np.int64([900])}
    engine = tensorkiln.build(model, target, allow_tf32=False, workspace_limit=2**30)
    assert_close(engine.run(inputs), oracle(model, inputs))


def test_level_zero_takes_the_timings_of_a_dynamic_model(target):
    shapes = {"x": [(1, 1024), (64, 1024), (128, 1024)]}
    ends = {"x": ("float32", ["n", 1024])}, {"y": ("float32", ["n", 256])}
    model = make_model([helper.make_node("MatMul", ["x", "w"], ["y"])], *ends, {"w": random(1024, 256)})
    options = {"shapes": shapes, "timing_cache": TimingCache(), "tactic_sources": ()}
    tensorkiln.build(model, target, **options)
    tensorkiln.build(model, target, optimization_level=0, error_on_timing_cache_miss=True, **options)
    assert options["timing_cache"].size == 1


def test_a_miss_is_an_error_for_an_absent_gpu_too(absent_gpu):
    with pytest.raises(InvalidArgumentError, match="no entry"):
        tensorkiln.build(MODEL, absent_gpu, timing_cache=TimingCache(), error_on_timing_cache_miss=True)


@pytest.mark.parametrize(
    "option",
    [
        {"optimization_level": 6},
        {"optimization_level": "3"},
        {"time_budget": -1},
        {"time_budget": float("nan")},
        {"time_budget": "1"},
        {"timing_cache": Path("file")},
        {"disk_cache": None},
        {"max_aux_streams": -1},
        {"workspace_limit": -1},
        {"workspace_limit": 1e6},
    ],
)
def test_a_bad_option_is_named(option):
    [name] = option
    spellings = {"time_budget": "time.budget", "timing_cache": "[Cc]ache", "workspace_limit": "workspace"}
    with pytest.raises(InvalidArgumentError, match=spellings.get(name, name)):
        build(**option)


def test_kernels_are_compiled_once(home):
    def build_without_the_gpu():
        return tensorkiln.build(small_models.negation([64]), "cuda:sm_80").serialize()

    try:
        cold = build_without_the_gpu()
    except tensorkiln.DeviceError as error:
        pytest.skip(str(error))
    (kernel,) = (path for path in home.rglob("*") if path.is_file())
    written = kernel.stat().st_ino
    assert kernel.read_bytes()[8:] in cold
    assert build_without_the_gpu() == cold and kernel.stat().st_ino == written
