"""Several optimisation profiles in one engine, from Python and from kilnexec."""

import re

import pytest

import small_models
import tensorkiln
from small_models import assert_close, oracle, random
from test_kilnexec import fails, passes

MODEL = small_models.classifier()


def test_each_profile_accepts_its_own_range(target):
    profiles = [{"x": (1, 3, 8, 8)}, {"x": ((2, 3, 8, 8), (4, 3, 8, 8), (6, 3, 8, 8))}]
    single = tensorkiln.load(
        tensorkiln.build(MODEL, target, shapes=profiles, allow_tf32=False).serialize(), target
    )
    batched = single.with_profile(1)
    assert (single.profile_count, single.profile_index, batched.profile_index) == (2, 0, 1)
    assert (single.inputs[0].opt, batched.inputs[0].opt) == ((1, 3, 8, 8), (4, 3, 8, 8))
    assert (single.outputs[1].max, batched.outputs[1].max) == ((1, 10), (6, 10))
    for engine, batch in [(single, 1), (batched, 6), (single, 1), (batched, 2)]:
        inputs = {"x": random(batch, 3, 8, 8)}
        assert_close(engine.run(inputs), oracle(MODEL, inputs))
    with pytest.raises(tensorkiln.InvalidArgumentError, match="at least 2"):
        batched.run({"x": random(1, 3, 8, 8)})
    with pytest.raises(tensorkiln.InvalidArgumentError, match="no profile 2"):
        single.with_profile(2)


def test_kilnexec_builds_and_uses_profiles(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.onnx").write_bytes(MODEL)
    first = "--profile=0 --minShapes=x:1x3x8x8 --optShapes=x:1x3x8x8 --maxShapes=x:2x3x8x8"
    second = "--profile=1 --minShapes=x:3x3x8x8 --optShapes=x:5x3x8x8 --maxShapes=x:9x3x8x8"
    built = passes(
        f"--onnx=m.onnx --target=cpu {second} {first} --useProfile=1 --shapes=x:4x3x8x8 --saveEngine=m.engine"
    )
    assert "Output logits: float32 4x10" in built.stdout

    load = "--loadEngine=m.engine --target=cpu"
    listed = passes(f"{load} --dumpOptimizationProfile").stdout
    assert re.findall(r"profile (\d)\): min=(\d).*opt=(\d).*max=(\d)", listed) == [
        tuple("0112"),
        tuple("1359"),
    ]
    assert "Output logits: float32 1x10" in listed
    assert "Output logits: float32 5x10" in passes(f"{load} --useProfile=1").stdout
    assert "outside the profile" in fails(f"{load} --shapes=x:4x3x8x8")
    assert "no profile 2" in fails(f"{load} --useProfile=2")
    assert "no gap" in fails("--onnx=m.onnx --profile=2")
    assert "no --profile=1" in fails("--onnx=m.onnx --useProfile=1")
