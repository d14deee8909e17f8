"""Finds the work on constants alone that no engine can do, such as a table of positions in float64."""

from collections.abc import Collection, Iterable

import torch
from torch import fx

from tensorkiln.torch._nodes import chain_of, is_element, tensors_of, value_of
from tensorkiln.torch._support import is_random, obstacle, reads_strides


def tables_in(graph: fx.Graph, weights: Collection[fx.Node], results: Iterable[fx.Node]) -> list[fx.Node]:
    """The nodes that PyTorch need compute only once, after which they serve as weights."""
    if any(map(reads_strides, graph.nodes)):
        return []  # A weight does not keep its strides.
    # The caller may write to these.
    given_away = {node for result in results for node in chain_of(result)}
    constants = set(weights)
    beyond_engines: set[fx.Node] = set()
    for node in graph.nodes:
        if node in given_away or not constants.issuperset(node.all_input_nodes) or not _is_pure(node):
            continue
        constants.add(node)
        if node.args[0] in beyond_engines if is_element(node) else obstacle(node) is not None:
            beyond_engines.add(node)
    return [
        node
        for node in graph.nodes
        if node in beyond_engines
        and isinstance(value_of(node), torch.Tensor)
        and not beyond_engines.issuperset(node.users)
    ]


def _is_pure(node: fx.Node) -> bool:
    """Whether equal operands give it equal tensors, of a fixed size. A custom operator may keep state."""
    is_own_operator = getattr(node.target, "namespace", None) in ("aten", "prims")
    if not is_element(node) and (not is_own_operator or is_random(node)):
        return False
    tensors = tensors_of(node)
    return bool(tensors) and all(isinstance(size, int) for tensor in tensors for size in tensor.shape)
