"""Keeps results sharing memory where PyTorch's would. An engine gives each output memory of its own."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import torch
from torch import fx

from tensorkiln.torch._nodes import chain_of, memory_of, value_of
from tensorkiln.torch._support import reads_strides


class AliasError(Exception):
    """The graph without mutation cannot stand for the original."""


def restore_aliases(original: fx.Graph, inputs: Sequence[fx.Node], results: Sequence[Any]) -> list[Any]:
    """The results of the graph without mutation, but sharing memory as those of `original` do."""
    traced_inputs = original.find_nodes(op="placeholder")
    input_memory = {_memory_of(node) for node in traced_inputs if _can_be_aliased(node)}
    for node in original.nodes:
        if torch.Tag.inplace_view in getattr(node.target, "tags", ()) and _memory_of(node) in input_memory:
            raise AliasError(f"{node.target} may change the shape or strides of an input")

    traced = [*traced_inputs, *original.output_node().args[0]]
    restored = []
    same_tensor: dict[Hashable, fx.Node] = {}
    owners: dict[Hashable, fx.Node] = {}
    for before, after in zip(traced, [*inputs, *results], strict=True):
        if _can_be_aliased(before):
            after = same_tensor.setdefault(_identity_of(before), after)
            owner = chain_of(after)[-1]
            if owners.setdefault(_memory_of(before), owner) is not owner and before.op != "placeholder":
                raise AliasError("a result shares memory with an input or with another result")
        restored.append(after)
    return restored[len(inputs) :]


def views_for_pytorch(graph: fx.Graph, results: Iterable[Any]) -> set[fx.Node]:
    """The views that must be real: those whose memory can be reached in another way."""
    chains = [chain_of(node) for node in set(filter(_is_tensor, results))]
    sharers = Counter(chain[-1] for chain in chains)
    real = [chain for chain in chains if chain[-1].op == "placeholder" or sharers[chain[-1]] > 1]
    real += [chain_of(node.args[0]) for node in graph.nodes if reads_strides(node)]
    return {view for chain in real for view in chain[:-1]}


def writes_to_shared_input(graph: fx.Graph) -> bool:
    """Whether it writes to memory that two of the placeholders in use share."""
    used = [node for node in graph.find_nodes(op="placeholder") if node.users and _is_tensor(node)]
    sharers = Counter(map(_memory_of, used))
    calls = [
        node for node in graph.nodes if isinstance(node.target, torch._ops.OpOverload) and _is_tensor(node)
    ]
    return any(node.target._schema.is_mutable and sharers[_memory_of(node)] > 1 for node in calls)


def _is_tensor(node: Any) -> bool:
    value = value_of(node) if isinstance(node, fx.Node) else None
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


def _can_be_aliased(node: Any) -> bool:
    """`torch.tensor` copies a constant, but the trace shows both in the same memory."""
    fresh_copy = torch.ops.aten.lift_fresh_copy.default
    return _is_tensor(node) and all(user.target is not fresh_copy for user in node.users)


def _memory_of(node: fx.Node) -> Hashable:
    return memory_of(value_of(node))


def _identity_of(node: fx.Node) -> Hashable:
    tensor = value_of(node)
    # As text, since comparing symbolic sizes would constrain them.
    geometry = str((tensor.shape, tensor.stride(), tensor.storage_offset()))
    return _memory_of(node), tensor.dtype, tensor.is_conj(), tensor.is_neg(), geometry
