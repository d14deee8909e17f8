"""Keeps the range of a number that scales a float16 tensor.

PyTorch multiplies and divides by it in float32. Its exporter rounds it to float16 first, which makes NaN of
`mask * -1e9` and zero of `x / 1e5`.
"""

import math
from typing import Any

import torch
from torch import fx

from tensorkiln.torch._nodes import is_scalar, value_of

aten = torch.ops.aten

_SCALINGS = (aten.mul, aten.div, aten.true_divide, aten.floor_divide)
_HALF = torch.finfo(torch.float16)


def widen_scalings(graph: fx.Graph) -> None:
    """Call it before operands are cast to a common type."""
    for node in list(graph.nodes):
        is_scaling = getattr(node.target, "overloadpacket", None) in _SCALINGS
        if is_scaling and _is_half(node) and any(map(_may_not_fit, node.args[:2])):
            result = value_of(node)
            with graph.inserting_before(node):
                for operand in filter(_is_half, node.all_input_nodes):
                    node.replace_input_with(operand, _cast(operand, value_of(operand).float()))
            users = list(node.users)
            with graph.inserting_after(node):
                narrowed = _cast(node, result)
            for user in users:
                user.replace_input_with(node, narrowed)
            node.meta["val"] = result.float()


def _is_half(node: fx.Node) -> bool:
    return getattr(value_of(node), "dtype", None) is torch.float16


def _may_not_fit(operand: Any) -> bool:
    if isinstance(operand, fx.Node):
        return is_scalar(operand) or (value_of(operand).dim() == 0 and not _is_half(operand))
    return bool(0 < abs(operand) < _HALF.smallest_normal or _HALF.max < abs(operand) < math.inf)


def _cast(operand: fx.Node, result: torch.Tensor) -> fx.Node:
    cast = operand.graph.call_function(aten._to_copy.default, (operand,), {"dtype": result.dtype})
    cast.meta["val"] = result
    return cast
