"""Rounds the numbers that meet 16-bit floats where PyTorch does, and only there. Its exporter does neither.

PyTorch scales by a number in float32: rounded, it would make NaN of `mask * -1e9` and zero of `x / 1e5`. But
it compares in the tensor's type, so that `x == 0.1` holds for the nearest float16.
"""

import math
from typing import Any

import torch
from torch import fx

from tensorkiln.torch._nodes import arguments_of, is_scalar, promotes_like, value_of

aten = torch.ops.aten

_SCALINGS = (
    *(aten.mul, aten.div, aten.true_divide, aten.floor_divide),
    *(aten.addcmul, aten.addcdiv, aten.lerp, aten.leaky_relu, aten.elu, aten.celu, aten.softplus),
)
_COMPARISONS = (aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge)
_HALF = torch.finfo(torch.float16)


def round_as_pytorch_does(graph: fx.Graph) -> None:
    """Call it before operands are cast to a common type."""
    for node in list(graph.nodes):
        packet = getattr(node.target, "overloadpacket", None)
        if packet in _COMPARISONS:
            _round_operands(node)
        elif _is_half(node) and _may_overflow_on_the_way(node, packet):
            _compute_in_float32(node)


def _may_overflow_on_the_way(node: fx.Node, packet: Any) -> bool:
    if packet is aten.linalg_vector_norm:
        # Other orders become a power and a sum.
        arguments = arguments_of(node)
        return arguments["ord"] not in (1, 2) and arguments["dtype"] is None
    return packet in _SCALINGS and any(map(_may_not_fit, (*node.args, *node.kwargs.values())))


def _round_operands(comparison: fx.Node) -> None:
    dtype = torch.result_type(*map(promotes_like, fx.map_arg(comparison.args, value_of)))
    if dtype not in (torch.float16, torch.bfloat16):
        return

    def rounded(operand: Any) -> Any:
        if not isinstance(operand, fx.Node):
            return torch.tensor(operand, dtype=torch.float64, device="cpu").to(dtype).item()
        if is_scalar(operand):
            number = value_of(comparison).new_empty((), dtype=torch.float32)
            operand = _insert(comparison, aten.scalar_tensor.default, operand, number, device=number.device)
        return operand if value_of(operand).dtype is dtype else _cast(comparison, operand, dtype)

    with comparison.graph.inserting_before(comparison):
        comparison.args = tuple(map(rounded, comparison.args))
    if isinstance(comparison.args[1], fx.Node):
        comparison.target = comparison.target.overloadpacket.Tensor


def _compute_in_float32(node: fx.Node) -> None:
    with node.graph.inserting_before(node):
        for operand in filter(_is_half, node.all_input_nodes):
            node.replace_input_with(operand, _cast(node, operand, torch.float32))
    users = list(node.users)
    node.meta["val"] = value_of(node).float()
    with node.graph.inserting_after(node):
        narrowed = _cast(node, node, torch.float16)
    for user in users:
        user.replace_input_with(node, narrowed)


def _is_half(node: fx.Node) -> bool:
    return getattr(value_of(node), "dtype", None) is torch.float16


def _may_not_fit(operand: Any) -> bool:
    if isinstance(operand, fx.Node):
        return is_scalar(operand) or (value_of(operand).dim() == 0 and not _is_half(operand))
    if not isinstance(operand, int | float):
        return False
    return bool(0 < abs(operand) < _HALF.smallest_normal or _HALF.max < abs(operand) < math.inf)


def _cast(origin: fx.Node, operand: fx.Node, dtype: torch.dtype) -> fx.Node:
    return _insert(origin, aten._to_copy.default, operand, value_of(operand).to(dtype))


def _insert(origin: fx.Node, target: Any, operand: fx.Node, result: torch.Tensor, **kwargs: Any) -> fx.Node:
    """The new node is reported as part of `origin`'s module."""
    node = origin.graph.call_function(target, (operand,), {"dtype": result.dtype, **kwargs})
    node.meta = origin.meta | {"val": result}
    return node
