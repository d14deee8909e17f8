"""Adds what PyTorch's exporter leaves out of operators that are too common to leave to PyTorch."""

import math
from collections.abc import Mapping
from typing import Any

import onnx_ir as ir
import torch
from torch import fx

from tensorkiln.torch._nodes import arguments_of, promotes_like, value_of

aten = torch.ops.aten


def corrected(node: fx.Node, values: Mapping[str, ir.Value], graph: ir.Graph) -> ir.Value:
    """The result of a node that has just been translated into `graph`."""

    def add(operator: str, *operands: ir.Value, **attributes: Any) -> ir.Value:
        graph.append(added := ir.node(operator, operands, attributes))
        added.meta["node"] = node
        return added.outputs[0]

    translated = values[node.name]
    if _is_broadcasting_copy(node):
        result = add("Expand", translated, add("Shape", values[node.args[0].name]))
    elif node.target is aten.scaled_dot_product_attention.default and (
        mask := arguments_of(node)["attn_mask"]
    ):
        # A query that may attend to nothing gives zeros, not NaN or a mean.
        hidden = add("Constant", value_float=0.0 if value_of(mask).dtype == torch.bool else -math.inf)
        scores = add("Cast", values[mask.name], to=ir.DataType.FLOAT)
        is_blind = add("LessOrEqual", add("ReduceMax", scores, add("Constant", value_ints=[-1])), hidden)
        zero = add("CastLike", add("Constant", value_float=0.0), translated)
        result = add("Where", is_blind, zero, translated)
    else:
        return translated
    # Later translations read these.
    result.type, result.shape = translated.type, translated.shape
    return result


def exact_remainder(dividend: Any, divisor: Any) -> Any:
    """A decomposition. The translation subtracts a multiple of the divisor, which rounds, or is NaN."""
    tensors = [each for each in (dividend, divisor) if isinstance(each, torch.Tensor)]
    dtype = torch.result_type(*map(promotes_like, (dividend, divisor)))
    if not dtype.is_floating_point:
        return NotImplemented
    device = max(tensors, key=torch.Tensor.dim).device
    dividend, divisor = (
        (each if isinstance(each, torch.Tensor) else torch.scalar_tensor(each, device=device)).to(dtype)
        for each in (dividend, divisor)
    )
    rest = torch.fmod(dividend, divisor)
    return torch.where((rest != 0) & ((rest < 0) != (divisor < 0)), rest + divisor, rest)


def _is_broadcasting_copy(node: fx.Node) -> bool:
    if node.target is not aten.copy.default:
        return False
    source = node.args[1]
    source_shape = getattr(value_of(source), "shape", ()) if isinstance(source, fx.Node) else ()
    # As text, since comparing symbolic sizes would constrain them.
    return str(tuple(source_shape)) != str(tuple(value_of(node).shape))
