"""Adds what PyTorch's exporter leaves out of operators that are too common to leave to PyTorch."""

import math
from collections.abc import Mapping
from typing import Any

import onnx_ir as ir
import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tensorkiln.torch._nodes import arguments_of, chain_of, promotes_like, value_of

aten = torch.ops.aten

_DROPOUTS = (
    *(aten.dropout.default, aten.feature_dropout.default),
    *(aten.alpha_dropout.default, aten.feature_alpha_dropout.default),
)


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


def drop_idle_dropouts(graph: fx.Graph) -> None:
    """One that drops nothing returns its operand, but is decomposed into a copy."""
    dropouts = {node: arguments_of(node) for node in graph.nodes if node.target in _DROPOUTS}
    for node, arguments in dropouts.items():
        if not arguments["train"] or arguments["p"] == 0:
            _make_alias(node)
    if dropouts:
        graph.owning_module.recompile()


def _make_alias(node: fx.Node) -> None:
    node.target, node.args, node.kwargs = aten.alias.default, node.args[:1], {}


def drop_idle_strides(graph: fx.Graph) -> None:
    """A global pool of a channels-last tensor ends in an `as_strided` that moves no element."""
    for node in graph.find_nodes(op="call_function", target=aten.as_strided.default):
        # An input need not be laid out as its example was.
        views_input = chain_of(node)[-1].op == "placeholder"
        if not views_input and _has_same_elements(value_of(node), value_of(node.args[0])):
            _make_alias(node)


def _has_same_elements(view: torch.Tensor, base: torch.Tensor) -> bool:
    if view.dim() != base.dim():
        return False
    pairs = [(view.storage_offset(), base.storage_offset()), *zip(view.shape, base.shape, strict=True)]
    for axis, size in enumerate(view.shape):
        if not statically_known_true(size == 1):
            pairs.append((view.stride(axis), base.stride(axis)))
    return all(statically_known_true(ours == theirs) for ours, theirs in pairs)


def _is_broadcasting_copy(node: fx.Node) -> bool:
    if node.target is not aten.copy.default:
        return False
    source = node.args[1]
    source_shape = getattr(value_of(source), "shape", ()) if isinstance(source, fx.Node) else ()
    # As text, since comparing symbolic sizes would constrain them.
    return str(tuple(source_shape)) != str(tuple(value_of(node).shape))
