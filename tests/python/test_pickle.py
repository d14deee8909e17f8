import copy
import pickle

import pytest

import small_models
import tensorkiln
from small_models import assert_close, oracle, random


def test_an_engine_lands_on_the_best_device_and_keeps_its_profile(target):
    model, inputs = small_models.classifier(), {"x": random(5, 3, 8, 8)}
    profiles = [{"x": (1, 3, 8, 8)}, {"x": (5, 3, 8, 8)}]
    engine = tensorkiln.build(model, target, shapes=profiles, allow_tf32=False).with_profile(1)
    landed = pickle.loads(pickle.dumps(engine))
    assert landed.device == tensorkiln.load(engine.serialize()).device
    assert_close(landed.run(inputs), oracle(model, inputs))


def test_an_engine_for_an_absent_gpu_runs_where_it_lands():
    try:
        engine = tensorkiln.build(small_models.negation([4]), "cuda:sm_86")
    except tensorkiln.DeviceError as error:
        pytest.skip(str(error))
    assert_close(pickle.loads(pickle.dumps(engine)).run({"x": random(4)}), {"y": -random(4)})


def test_a_copy_stays_on_its_device():
    engine = tensorkiln.build(small_models.negation([4]), "cpu", cpu_threads=1)
    assert copy.copy(engine).device == copy.deepcopy(engine).device == engine.device
