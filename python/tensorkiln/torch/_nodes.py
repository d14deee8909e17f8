"""What tracing has recorded about a node."""

import operator
from collections.abc import Hashable
from typing import Any

import torch
from torch import fx
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import _pytree as pytree

aten = torch.ops.aten

_UNDECLARED_VIEWS = (
    aten._unsafe_view.default,
    aten.unsafe_split.Tensor,
    aten.unsafe_split_with_sizes.default,
)
_SCALARS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)


def value_of(node: fx.Node) -> Any:
    """A tensor without data, a number that may be symbolic, a list of those, or None."""
    return node.meta.get("val")


def tensors_of(node: fx.Node) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(value_of(node)) if isinstance(leaf, torch.Tensor)]


def arguments_of(node: fx.Node) -> dict[str, Any]:
    """Those of a call to an operator, by name and with the defaults."""
    declared = node.target._schema.arguments
    by_position = dict(zip((each.name for each in declared), node.args, strict=False))
    return {each.name: each.default_value for each in declared} | by_position | dict(node.kwargs)


def is_scalar(node: fx.Node) -> bool:
    return isinstance(value_of(node), _SCALARS)


def promotes_like(value: Any) -> Any:
    """For `torch.result_type`, which would fix a symbolic number to its example's value."""
    return {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}.get(type(value), value)


def is_element(node: fx.Node) -> bool:
    """Whether it picks one of another node's results."""
    return node.target is operator.getitem


def _viewed_by(node: fx.Node) -> fx.Node | None:
    """The operand whose memory the result shares, if there is one."""
    if is_element(node):
        return node.args[0] if _viewed_by(node.args[0]) is not None else None
    is_view = getattr(node.target, "is_view", False) or node.target in _UNDECLARED_VIEWS
    return node.args[0] if is_view else None


def memory_of(tensor: torch.Tensor) -> Hashable:
    memory: Hashable = StorageWeakRef(tensor.untyped_storage())
    return memory


def shares_memory_with_operand(node: fx.Node) -> bool:
    def memories(nodes: list[fx.Node]) -> set[Hashable]:
        return {
            memory_of(tensor)
            for each in nodes
            for tensor in tensors_of(each)
            if tensor.layout == torch.strided
        }

    return bool(memories([node]) & memories(node.all_input_nodes))


def chain_of(node: fx.Node) -> list[fx.Node]:
    """From a view to the node that owns its memory."""
    chain = [node]
    while (base := _viewed_by(chain[-1])) is not None:
        chain.append(base)
    return chain


def module_of(node: fx.Node) -> str:
    stack = list(node.meta.get("nn_module_stack", {}).values())
    return str(stack[-1][0]) if stack else ""


def example_size(size: Any) -> int | None:
    """Its value in the trace, without fixing it to that; None if it depends on data."""
    hint = size.node.hint if isinstance(size, torch.SymInt) else size
    return None if hint is None else int(hint)
