"""Which nodes an engine may compute."""

import operator
from collections.abc import Collection
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_symbols, statically_known_true

from tensorkiln.torch._exporter import has_translation
from tensorkiln.torch._mistranslations import mistranslation
from tensorkiln.torch._nodes import arguments_of, is_scalar, tensors_of, value_of

aten = torch.ops.aten

# Engines have float64 too, but the exporter rounds its constants to float32.
_TYPES = frozenset(
    {
        *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
        *(torch.float16, torch.bfloat16, torch.float32),
    }
)

_READING_STRIDES = frozenset(
    {
        *(aten.as_strided, aten.as_strided_copy, aten.as_strided_scatter),
        *(aten.sym_stride, aten.sym_storage_offset, torch.ops.prims.as_strided),
    }
)


def reads_strides(node: fx.Node) -> bool:
    return getattr(node.target, "overloadpacket", None) in _READING_STRIDES


def obstacle(node: fx.Node) -> str | None:
    """Why no engine can compute it, on any device."""
    for tensor in (tensor for each in (node, *node.all_input_nodes) for tensor in tensors_of(each)):
        if tensor.dtype not in _TYPES:
            return f"it works on {tensor.dtype}"
        if tensor.layout != torch.strided:
            return f"it works on {tensor.layout}"
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return "it has subgraphs or side effects"
    if value_of(node) is None:
        return "it is run for its side effect"
    if is_random(node):
        return "it draws random numbers"
    if reads_strides(node):
        return "it depends on the layout of memory"
    if is_scalar(node) and not _is_size_arithmetic(node):
        return "it gives a Python number"
    if not has_translation(node.target):
        return "PyTorch's exporter has no translation for it"
    return mistranslation(node)


def misplacement(node: fx.Node, device: torch.device, constants: Collection[fx.Node]) -> str | None:
    """Why an engine on `device` cannot compute it. A constant may come from anywhere."""
    for each in (node, *node.all_input_nodes):
        for tensor in tensors_of(each):
            if tensor.device != device and each not in constants and not _is_number_for(each, device):
                return f"it works on {tensor.device}, and the engines on {device}"
    return None


def _is_number_for(node: fx.Node, device: torch.device) -> bool:
    """Whether it only wraps a Python number, on the CPU, for operators that work on `device`."""
    if node.target is not aten.scalar_tensor.default:
        return False
    results = [tensors_of(user) for user in node.users]
    return all(each and all(tensor.device == device for tensor in each) for each in results)


def is_random(node: fx.Node) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    # Attention, dropout and recurrent layers have the tag whether or not they drop anything.
    arguments = arguments_of(node)
    switches = [arguments[name] for name in ("dropout_p", "train", "training") if name in arguments]
    return not switches or switches[0] is None or bool(switches[0])


def _is_size_arithmetic(node: fx.Node) -> bool:
    """The translations compute floats in 32 bits, and round a quotient towards zero."""
    if node.target in (aten.sym_size.int, aten.sym_numel.default):
        return True
    operands = [value_of(each) for each in node.all_input_nodes]
    if any(isinstance(each, torch.Tensor | torch.SymFloat | float) for each in (value_of(node), *operands)):
        return False
    if node.target in (operator.floordiv, operator.mod):
        return all(_is_never_negative(each, node.graph) for each in fx.map_arg(node.args, value_of))
    return True


def _is_never_negative(number: Any, graph: fx.Graph) -> bool:
    """torch.export gives an int argument the range of a size, without a guard."""
    arguments = [value_of(each) for each in graph.find_nodes(op="placeholder")]
    ints = free_symbols([each for each in arguments if isinstance(each, torch.SymInt)])
    return statically_known_true(number >= 0) and not free_symbols(number) & ints
