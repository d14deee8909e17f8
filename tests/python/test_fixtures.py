"""Engines and timing caches of every format version, which every release must open."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import tensorkiln
from make_fixtures import FIXTURES, PROFILES, current_folder
from small_models import assert_close, oracle, random

each_version = pytest.mark.parametrize(
    "folder", sorted(FIXTURES.glob("engine-*/")), ids=lambda folder: folder.name
)


def assert_computes(engine, model):
    for profile, batch in ((0, 1), (1, 3)):
        inputs = {"x": random(batch, 4, 6, 6), "trips": np.array(2)}
        assert_close(engine.with_profile(profile).run(inputs), oracle(model, inputs))


def test_the_current_versions_have_fixtures():
    assert current_folder().is_dir()


@each_version
def test_the_engine_gives_the_right_answers_and_can_be_refitted(folder, target):
    model = onnx.load(folder / "model.onnx")
    engine = tensorkiln.load(folder / "model.engine", target)
    assert_computes(engine, model.SerializeToString())
    (weight,) = (tensor for tensor in model.graph.initializer if tensor.name == "filter")
    weight.CopyFrom(numpy_helper.from_array(-numpy_helper.to_array(weight), weight.name))
    assert_computes(engine.refitted(model.SerializeToString()), model.SerializeToString())


@each_version
def test_the_timing_cache_has_its_entries_and_serves_a_build(folder, caplog):
    cache = tensorkiln.TimingCache.load(folder / "timings.cache")
    assert {"size": cache.size, "devices": list(cache.devices)} == json.loads(
        (folder / "timings.json").read_text()
    )
    assert cache.size > 0
    model = (folder / "model.onnx").read_bytes()
    assert_computes(
        tensorkiln.build(model, "cpu", shapes=PROFILES, timing_cache=cache, allow_device_mismatch=True), model
    )
    assert not caplog.records
