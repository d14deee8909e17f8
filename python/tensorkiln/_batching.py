"""Runs an engine on rows: those of several requests joined into one batch, or those of a table."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensorkiln._engine import Engine
from tensorkiln._errors import Error, InvalidArgumentError

Arrays: TypeAlias = dict[str, NDArray[Any]]


def check_batchable(engine: Engine, most_rows: int) -> None:
    for role, tensors in (("input", engine.inputs), ("output", engine.outputs)):
        for each in tensors:
            if each.shape[:1] != (-1,):
                raise InvalidArgumentError(
                    f"requests cannot be batched, as {role} {each.name!r} has shape {each.shape}, with no "
                    "dynamic first axis; build for a range of batch sizes, or pass max_batch_size=None"
                )
    for each in engine.inputs:
        if each.min[0] > 1 or 0 <= each.max[0] < most_rows:
            raise InvalidArgumentError(
                f"batches have 1 to {most_rows} rows, but input {each.name!r} was built for "
                f"{each.min[0]} to {each.max[0]}"
            )


def rows_of(request: object) -> int:
    """The size of the first axis that its arrays share, or 0 if it cannot join a batch."""
    if not isinstance(request, Mapping):
        return 0
    sizes = {len(each) if isinstance(each, np.ndarray) and each.ndim else 0 for each in request.values()}
    return sizes.pop() if len(sizes) == 1 else 0


def run_together(engine: Engine, requests: Sequence[Arrays]) -> list[Arrays | Error]:
    """One run for each form of request. A request that fails gets its error, and harms no other."""
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for index, request in enumerate(requests):
        alike[frozenset((name, each.dtype, each.shape[1:]) for name, each in request.items())].append(index)
    results: dict[int, Arrays | Error] = {}
    for indices in alike.values():
        group = [requests[index] for index in indices]
        joined = _run_joined(engine, group) if len(group) > 1 else None
        for position, index in enumerate(indices):
            results[index] = joined[position] if joined else _run_alone(engine, requests[index])
    return [results[index] for index in range(len(requests))]


def run_on_columns(engine: Engine, columns: Arrays) -> Arrays:
    """The same rows, with a column for each output in place of those for the inputs."""
    names = {each.name for each in engine.inputs}
    others = {name: column for name, column in columns.items() if name not in names}
    for each in engine.outputs:
        if each.name in others:
            raise InvalidArgumentError(
                f"the output {each.name!r} would replace the column of that name; rename or drop the column"
            )
    outputs = engine.run({name: column for name, column in columns.items() if name in names})
    rows = rows_of(columns)
    for name, array in outputs.items():
        if others and array.shape[:1] != (rows,):
            raise InvalidArgumentError(
                f"the output {name!r} has shape {array.shape} for {rows} rows, so it cannot stand beside "
                f"the columns {list(others)}; drop them"
            )
    return others | outputs


def _run_joined(engine: Engine, requests: Sequence[Arrays]) -> list[Arrays] | None:
    """None if the run fails, or if an output has not one row for each of the inputs'."""
    bounds = [0, *itertools.accumulate(map(rows_of, requests))]
    try:
        outputs = engine.run(
            {name: np.concatenate([each[name] for each in requests]) for name in requests[0]}
        )
    except Error:
        return None
    if rows_of(outputs) != bounds[-1]:
        return None
    return [
        {name: array[start:end] for name, array in outputs.items()}
        for start, end in itertools.pairwise(bounds)
    ]


def _run_alone(engine: Engine, request: Arrays) -> Arrays | Error:
    try:
        return engine.run(request)
    except Error as error:
        return error
