import numpy as np
import pytest

from small_models import random
from tensorkiln import trt
from trt_harness import Session, assert_close, infer

Op = trt.ElementWiseOperation


@pytest.fixture
def s():
    return Session()


def recur(loop, initial, step):
    """The recurrence's value in each trip. `step` makes the next from it."""
    layer = loop.add_recurrence(initial)
    layer.set_input(1, step(layer.get_output(0)))
    return layer.get_output(0)


def last(loop, state):
    return loop.add_loop_output(state, trt.LoopOutput.LAST_VALUE).get_output(0)


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("backwards", [False, True])
def test_a_counted_loop_iterates_and_concatenates(s, is_dynamic, backwards):
    x = random(2, 5)
    count = s.input(np.int32(5)) if is_dynamic else s.constant(5, np.int32)
    loop = s.network.add_loop()
    loop.add_trip_limit(count, trt.TripLimit.COUNT)
    column = loop.add_iterator(s.input(x), 1, backwards).get_output(0)
    assert column.shape == (2,)
    total = recur(loop, s.constant([0, 0], np.float32), lambda now: s.add("elementwise", now, column, Op.SUM))
    stacked = loop.add_loop_output(
        total, trt.LoopOutput.REVERSE if backwards else trt.LoopOutput.CONCATENATE, 1
    )
    stacked.set_input(1, count)
    actual = s.run(last(loop, total), stacked.get_output(0))
    assert_close(actual[0], x.sum(1))
    assert_close(actual[1], (x[:, ::-1].cumsum(1)[:, ::-1] if backwards else x.cumsum(1)) - x)


@pytest.mark.parametrize(("start", "expected"), [(1, [1, 2, 4, 8, 0, 0]), (10, [0] * 6)])
def test_a_while_loop_asks_before_each_trip(s, start, expected):
    loop = s.network.add_loop()
    value = recur(loop, s.input(np.int32(start)), lambda now: s.add("elementwise", now, now, Op.SUM))
    loop.add_trip_limit(s.add("elementwise", value, s.constant(10, np.int32), Op.LESS), trt.TripLimit.WHILE)
    seen = loop.add_loop_output(value, trt.LoopOutput.CONCATENATE)
    seen.set_input(1, s.constant(6, np.int32))
    actual = s.run(last(loop, value), seen.get_output(0))
    assert actual[0] == (16 if start == 1 else 10)
    assert actual[1].tolist() == expected


def choose(s, condition, x, if_true, if_false):
    conditional = s.network.add_if_conditional()
    conditional.set_condition(condition)
    inside = conditional.add_input(x).get_output(0)
    return conditional.add_output(if_true(inside), if_false(inside)).get_output(0)


def test_branches_may_differ_in_shape(s):
    x = random(4)
    y = choose(s, s.input(True), s.input(x), lambda v: s.add("slice", v, (1,), (2,), (1,)), lambda v: v)
    assert y.shape == (-1,)
    context = s.engine(y).create_execution_context()
    for flag, expected in [(True, x[1:3]), (False, x)]:
        assert_close(infer(context, {"input0": np.array(flag), "input1": x})[y.name], expected)


def test_regions_nest(s):
    one, three = s.constant(1, np.int32), s.constant(3, np.int32)

    def repeat(count, initial, step):
        loop = s.network.add_loop()
        loop.add_trip_limit(count, trt.TripLimit.COUNT)
        return last(loop, recur(loop, initial, step))

    def step(value):
        is_small = s.add("elementwise", value, s.constant(20, np.int32), Op.LESS)
        return choose(
            s,
            is_small,
            value,
            lambda v: s.add("elementwise", v, three, Op.PROD),
            lambda v: s.add("elementwise", v, one, Op.SUM),
        )

    count = s.input(np.int32(3))
    s.check(repeat(count, one, lambda outer: repeat(count, outer, step)), 27 + 6)


@pytest.mark.parametrize(
    ("has_limit", "has_step", "leaks", "cause"),
    [
        (False, True, False, "no trip limit"),
        (True, False, False, "input 1 is not set"),
        (True, True, True, "outside its loop"),
    ],
)
def test_a_bad_loop_is_explained(s, has_limit, has_step, leaks, cause):
    loop = s.network.add_loop()
    state = loop.add_recurrence(s.input(random(2)))
    if has_limit:
        loop.add_trip_limit(s.constant(2, np.int32), trt.TripLimit.COUNT)
    if has_step:
        state.set_input(1, state.get_output(0))
    assert cause in s.build_error(state.get_output(0) if leaks else last(loop, state.get_output(0)))
