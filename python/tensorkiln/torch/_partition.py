"""Divides a graph without mutation into pieces for engines, with as few turns to PyTorch as possible."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import fx

from tensorkiln.torch._nodes import is_element, is_scalar, tensors_of
from tensorkiln.torch._support import misplacement, obstacle


@dataclass(frozen=True)
class Piece:
    """The work of one engine."""

    nodes: tuple[fx.Node, ...]
    weights: tuple[fx.Node, ...]
    inputs: tuple[fx.Node, ...]
    outputs: tuple[fx.Node, ...]


class Partition:
    """`steps` are the pieces and PyTorch's nodes, in order. `reasons` say why PyTorch has to compute some.

    Nodes get stages: even ones are PyTorch's, and odd ones are engines. A node that follows from weights and
    sizes alone belongs to no stage, and is repeated wherever it is needed, so that each engine can fold it.
    """

    def __init__(
        self,
        graph: fx.Graph,
        results: Iterable[fx.Node],
        device: torch.device,
        weights: Collection[fx.Node],
        real_views: Collection[fx.Node],
        rejected: Mapping[fx.Node, str],
    ) -> None:
        self.reasons: dict[fx.Node, str] = {}
        self._position = {node: index for index, node in enumerate(graph.nodes)}
        self._weights = weights
        self._repeated: set[fx.Node] = set()
        self._stage: dict[fx.Node, int] = {}
        self._in_engines: dict[int, list[fx.Node]] = defaultdict(list)
        self._in_pytorch: list[fx.Node] = []
        self._assign_stages(graph, device, real_views, rejected)
        self.steps = self._collect_steps(results)

    def _assign_stages(
        self,
        graph: fx.Graph,
        device: torch.device,
        real_views: Collection[fx.Node],
        rejected: Mapping[fx.Node, str],
    ) -> None:
        constants = set(self._weights)
        last_in_pytorch = 0
        for node in graph.nodes:
            stage = self._stage[node] = max((self._stage[each] for each in node.all_input_nodes), default=0)
            if node.op != "call_function":
                continue
            if is_element(node):
                source = node.args[0]
                reason, stays = None, source in self.reasons or source in real_views
            else:
                reason = rejected.get(node) or obstacle(node)
                stays = reason is not None or node in real_views
            is_constant = all(each in constants for each in node.all_input_nodes)
            if not stays and (is_constant or is_scalar(node)):
                constants.add(node)
                self._repeated.add(node)
                continue
            if not stays and not is_element(node):
                reason = misplacement(node, device, constants)
            if not stays and reason is None:
                self._stage[node] = stage | 1
                self._in_engines[stage | 1].append(node)
                continue
            # Random numbers and side effects keep their order.
            self._stage[node] = stage + stage % 2
            if reason is not None and not _is_free(node):
                self._stage[node] = last_in_pytorch = max(self._stage[node], last_in_pytorch)
            if reason is not None:
                self.reasons[node] = reason
            self._in_pytorch.append(node)

    def _collect_steps(self, results: Iterable[fx.Node]) -> list[fx.Node | Piece]:
        in_pytorch, wanted = self._with_repeated([*self._in_pytorch, *(set(results) & self._repeated)])
        wanted |= set(results)
        steps: list[tuple[int, int, fx.Node | Piece]] = [
            (self._stage[node], self._position[node], node) for node in in_pytorch
        ]
        for stage in sorted(self._in_engines, reverse=True):
            nodes, operands = self._with_repeated(self._in_engines[stage])
            outputs = [node for node in self._in_engines[stage] if node in wanted]
            if not outputs:
                continue
            weights = {node for node in operands if node in self._weights}
            wanted |= operands
            piece = Piece(*map(self._in_order, (nodes, weights, operands - weights, outputs)))
            steps.append((stage, -1, piece))
        return [step for _, _, step in sorted(steps, key=lambda each: each[:2])]

    def _with_repeated(self, nodes: Iterable[fx.Node]) -> tuple[set[fx.Node], set[fx.Node]]:
        """The nodes with the repeated ones that they need, and the operands that are left outside."""
        inside, outside = set(nodes), set()
        pending = list(inside)
        while pending:
            for operand in pending.pop().all_input_nodes:
                if operand in self._repeated and operand not in inside:
                    inside.add(operand)
                    pending.append(operand)
                elif operand not in inside:
                    outside.add(operand)
        return inside, outside

    def _in_order(self, nodes: Iterable[fx.Node]) -> tuple[fx.Node, ...]:
        return tuple(sorted(nodes, key=self._position.__getitem__))

    @property
    def worth_reporting(self) -> dict[fx.Node, str]:
        return {node: reason for node, reason in self.reasons.items() if not _is_free(node)}


def _is_free(node: fx.Node) -> bool:
    """Whether it is Python's arithmetic on numbers."""
    return is_scalar(node) and not any(map(tensors_of, node.all_input_nodes))
