"""The types in which the layers of a weakly typed network compute."""

import numpy as np
import pytest

from tensorkiln import trt
from trt_harness import Session


@pytest.fixture
def s():
    return Session()


def scaled(s, x, factor, **settings):
    return s.add(
        "scale", x, trt.ScaleMode.UNIFORM, trt.Weights(), np.float32([factor]), trt.Weights(), **settings
    )


def test_an_int8_input_stands_for_floats_only_with_a_range(s):
    x = s.input(np.int8([10, -100]).reshape(1, 2, 1, 1))
    y = scaled(s, x, 0.5)
    assert "its weights are floats" in s.build_error(y)
    x.dynamic_range = (-1.27, 1.27)
    assert x.dtype == trt.int8
    s.network.unmark_output(y)
    s.check(y, np.reshape([0.05, -0.5], (1, 2, 1, 1)))


def test_a_float32_layer_widens_its_input_rather_than_rounding_its_weights(s):
    x = s.input(np.full((1, 1, 1, 1), 2, np.float16))
    s.check(scaled(s, x, 1e5, precision=trt.float32), [[[[2e5]]]])


def test_the_type_of_an_inner_tensor_is_not_set(s):
    y = s.add("identity", s.input(np.float32([1.5])))
    y.dtype = trt.int32
    assert y.dtype == trt.float32
    s.check(s.add("elementwise", y, y, trt.ElementWiseOperation.SUM), [3])
    assert "needs a Cast layer" in s.log.at(trt.ILogger.WARNING)


def test_a_fill_keeps_a_parameter_that_was_set_as_another_type(s):
    s.check(s.add("fill", (3,), trt.FillOperation.LINSPACE, alpha=5, to_type=trt.int64, beta=2), [5, 7, 9])
    assert (s.layer.alpha, s.layer.beta) == (5, 2)


def test_a_plugin_field_holds_text_as_utf8():
    field = trt.PluginField("mode", "né", trt.PluginFieldType.CHAR)
    assert (field.data, field.size) == (b"n\xc3\xa9", 3)
