"""Finds the programs that were built from a call's weights, as they are now.

`torch.compile` passes weights as arguments, and uses one graph for every module of the same form.
"""

import functools
import operator
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from tensorkiln.torch._options import logger
from tensorkiln.torch._program import Program

# A weight that has changed more often than this is no longer built into engines.
_MOST_CHANGES = 2
# Nor is any, once a graph has met more sets of weights than a model has layers.
_MOST_SETS = 256

_address_of = torch.Tensor.data_ptr
_version_of = operator.attrgetter("_version")


class _Entry:
    def __init__(self, weights: Sequence[torch.Tensor]) -> None:
        self.versions = tuple(map(_version_of, weights))
        # An address also passes to other weights when a storage moves, as in `share_memory`.
        self.identities = tuple(map(id, weights))
        self.programs: list[Program] = []
        self.watchers: list[weakref.ref[Any]] = []


class ProgramsByWeights:
    """`frozen` are the positions of the arguments that engines may copy. It keeps no weight alive."""

    def __init__(self, frozen: Sequence[int], name_of: Callable[[int], str]) -> None:
        _count_fused_steps()
        self._name_of = name_of
        self._changes: Counter[int] = Counter()
        self._released: list[weakref.ref[Any]] = []
        self._start_over(frozen)

    def find(self, arguments: Sequence[Any]) -> Sequence[Program]:
        weights = self._pick(arguments)
        entry = self._entries.get(tuple(map(_address_of, weights)))
        if entry is None or entry.identities != tuple(map(id, weights)):
            return ()
        return entry.programs if entry.versions == tuple(map(_version_of, weights)) else ()

    def prepare(self, arguments: Sequence[Any]) -> None:
        """Before a build: drops what these weights have outdated, and thaws the unreliable ones."""
        weights = self._pick(arguments)
        addresses = tuple(map(_address_of, weights))
        if entry := self._entries.get(addresses):
            known = zip(self.frozen, weights, entry.identities, entry.versions, strict=True)
            if changed := [
                index
                for index, weight, identity, version in known
                if id(weight) != identity or weight._version != version
            ]:
                logger.info("%s has changed, so its engines are built again", self._name_of(changed[0]))
                self._changes.update(changed)
                del self._entries[addresses]
        self._thaw_with_warning(
            [index for index in self.frozen if arguments[index].is_inference()],
            "was made in inference mode, where changes leave no trace; create the model outside it",
        )
        restless = [index for index in self.frozen if self._changes[index] > _MOST_CHANGES]
        if restless:
            # Training changes these without counting, and once the others are thawed nothing would tell.
            restless += [i for i in self.frozen if "['running_" in self._name_of(i) and i not in restless]
        self._thaw_with_warning(
            self.frozen if len(self._entries) >= _MOST_SETS else restless, "keeps changing"
        )

    def add(self, arguments: Sequence[Any], program: Program) -> None:
        self._thaw(program.mutated)
        weights = self._pick(arguments)
        addresses = tuple(map(_address_of, weights))
        if addresses not in self._entries:
            entry = self._entries[addresses] = _Entry(weights)
            # Once its memory is freed, an address may come to hold other weights.
            entry.watchers = [
                weakref.ref(weight.untyped_storage(), self._on_release(addresses, index))
                for index, weight in zip(self.frozen, weights, strict=True)
            ]
        self._entries[addresses].programs.append(program)

    def _on_release(self, addresses: tuple[int, ...], index: int) -> Callable[[object], None]:
        def forget(_: object) -> None:
            self._changes[index] += 1
            if entry := self._entries.pop(addresses, None):
                # The watchers stay to count the other weights that go, with the same model.
                self._released = entry.watchers

        return forget

    def _thaw_with_warning(self, positions: Sequence[int], reason: str) -> None:
        if positions:
            logger.warning(
                "%d weights become inputs of the engines, which is slower: %s %s",
                *(len(positions), self._name_of(positions[0]), reason),
            )
            self._thaw(positions)

    def _thaw(self, positions: Collection[int]) -> None:
        kept = [index for index in self.frozen if index not in positions]
        if kept != self.frozen:
            self._start_over(kept)

    def _start_over(self, frozen: Sequence[int]) -> None:
        self._entries: dict[tuple[int, ...], _Entry] = {}
        self.frozen = list(frozen)
        self._pick: Callable[[Sequence[Any]], Sequence[Any]] = _picker(self.frozen)


@functools.cache
def _count_fused_steps() -> None:
    """A fused optimiser, unlike the others, leaves its parameters' versions as they were."""

    def count(optimiser: torch.optim.Optimizer, *_: object) -> None:
        for group in optimiser.param_groups:
            if group.get("fused") and not torch.compiler.is_compiling():
                stepped = [each for each in group["params"] if each.grad is not None]
                torch.autograd.graph.increment_version(stepped)

    register_optimizer_step_post_hook(count)


def _picker(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """`operator.itemgetter`, but it always gives a sequence."""
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))
