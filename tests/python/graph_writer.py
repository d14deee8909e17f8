"""Writes ONNX graphs as expressions."""

import numpy as np
from onnx import helper, numpy_helper

from small_models import random


class Graph:
    def __init__(self, **inputs):
        """Takes the shapes of its float32 inputs, or pairs of a dtype and a shape."""
        self.inputs = [
            _declare(name, *(s if isinstance(s, tuple) else ("f4", s))) for name, s in inputs.items()
        ]
        self.nodes, self.constants = [], []

    def __call__(self, op, *inputs, name=None, outputs=1, **attributes):
        """Inputs that are not names become constants. The first result is named `<name>_out`."""
        name = name or f"{op}{len(self.nodes)}"
        results = [f"{name}_out{index or ''}" for index in range(outputs)]
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.nodes.append(helper.make_node(op, names, results, name, **attributes))
        return results if outputs > 1 else results[0]

    def constant(self, value):
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, *shape, fan_in):
        return random(*shape, seed=len(self.constants)) / np.float32(np.sqrt(fan_in))

    def model(self, result, dtype="f4", opset=21):
        """The serialized model, whose output is `y`."""
        nodes = [*self.nodes, helper.make_node("Identity", [result], ["y"])]
        graph = helper.make_graph(nodes, "test", self.inputs, [_declare("y", dtype, None)], self.constants)
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def _declare(name, dtype, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
