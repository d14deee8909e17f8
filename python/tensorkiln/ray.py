"""Runs engines on a Ray cluster: behind Ray Serve, or over a Ray dataset.

handle = serve.run(tensorkiln.ray.application(engine, max_batch_size=32, num_replicas=2))
outputs = await tensorkiln.ray.run(handle, {"x": images})
"""

import asyncio
import contextlib
import json
import math
import os
from collections.abc import Mapping
from typing import Any

try:
    import ray
    from ray import serve
    from starlette.requests import Request
    from starlette.responses import PlainTextResponse, Response
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"tensorkiln.ray needs the package {error.name}; install tensorkiln[ray]", name=error.name
    ) from error

from tensorkiln._batching import Arrays, check_batchable, rows_of, run_on_columns, run_together
from tensorkiln._build import load
from tensorkiln._engine import Engine
from tensorkiln._errors import Error, InvalidArgumentError
from tensorkiln._payloads import NPZ, from_json, from_npz, to_npz
from tensorkiln._sources import Source, to_source

__all__ = ["application", "map_batches", "run"]

_ATTEMPTS = 4


def application(
    engine: Engine | Source, *, max_batch_size: int | None, batch_wait_s: float = 0.002, **options: Any
) -> Any:
    """An application for `serve.run`, whose replicas each load the engine for their own hardware.

    Args:
        engine: An engine, its bytes, or a path that every node can read.
        max_batch_size: The most rows that requests are joined into, along the first axis. The model must
            treat those rows independently. With None, each request runs alone.
        batch_wait_s: How long the first request of a batch waits for others.
        options: For `serve.deployment`, such as `num_replicas` and `ray_actor_options`.
    """
    if max_batch_size is not None:
        if not isinstance(max_batch_size, int) or max_batch_size < 1:
            raise InvalidArgumentError(f"max_batch_size must be 1 or more, or None, not {max_batch_size!r}")
        if isinstance(engine, Engine):
            check_batchable(engine, max_batch_size)
        # Serve's default would let a replica hold too few requests to fill a batch while another runs.
        options.setdefault("max_ongoing_requests", 2 * max_batch_size)
    if not isinstance(batch_wait_s, int | float) or not 0 <= batch_wait_s < math.inf:
        raise InvalidArgumentError(f"batch_wait_s must be a number of seconds, not {batch_wait_s!r}")
    return serve.deployment(**options)(EngineServer).bind(_Parcel(engine), max_batch_size, batch_wait_s)


async def run(handle: Any, inputs: Mapping[str, Any]) -> Arrays:
    """One inference through an application's handle. A request that dies with its replica is sent again."""
    for _ in range(_ATTEMPTS - 1):
        with contextlib.suppress(ray.exceptions.ActorDiedError, ray.exceptions.ActorUnavailableError):
            return dict(await handle.run.remote(inputs))
    return dict(await handle.run.remote(inputs))


def map_batches(dataset: Any, engine: Engine | Source, **options: Any) -> Any:
    """The dataset with a column for each output, in place of those for the inputs.

    Any other column that is named as an output is an error, once the dataset is executed.

    Args:
        options: For `Dataset.map_batches`, such as `batch_size`, `compute` and `num_gpus`.
    """
    return dataset.map_batches(Predictor, fn_constructor_args=(_Parcel(engine),), **options)


class _Parcel:
    """An engine on its way to an actor. Unlike a pickled one, it keeps to what Ray gives that actor."""

    def __init__(self, engine: Engine | Source) -> None:
        self._profile = engine.profile_index if isinstance(engine, Engine) else 0
        source = engine.serialize() if isinstance(engine, Engine) else to_source(engine)
        self._source = source.absolute() if isinstance(source, os.PathLike) else source

    def open(self) -> Engine:
        cores = ray.get_runtime_context().get_assigned_resources().get("CPU", 1)
        engine = load(self._source, "cuda" if ray.get_gpu_ids() else "cpu", cpu_threads=max(int(cores), 1))
        return engine.with_profile(self._profile)


class EngineServer:
    """A replica."""

    def __init__(self, parcel: _Parcel, max_batch_size: int | None, batch_wait_s: float) -> None:
        self._engine = parcel.open()
        self._most_rows = max_batch_size or 0
        if max_batch_size is not None:
            check_batchable(self._engine, max_batch_size)
            batching = serve.batch(
                max_batch_size=max_batch_size,
                batch_wait_timeout_s=batch_wait_s,
                batch_size_fn=lambda requests: sum(map(rows_of, requests)),
            )

            async def run_batch(requests: list[Arrays]) -> list[Arrays | Error]:
                return await asyncio.to_thread(run_together, self._engine, requests)

            self._join_batch = batching(run_batch)

    async def run(self, inputs: Mapping[str, Any]) -> Arrays:
        if not 0 < rows_of(inputs) <= self._most_rows:
            return await asyncio.to_thread(self._engine.run, inputs)
        result: Arrays | Error = await self._join_batch(inputs)
        if isinstance(result, Error):
            raise result
        return result

    async def __call__(self, request: Request) -> Response:
        body = await request.body()
        is_binary = request.headers.get("content-type", "").partition(";")[0].strip().lower() == NPZ
        try:
            outputs = await self.run(from_npz(body) if is_binary else from_json(body, self._engine.inputs))
        except InvalidArgumentError as error:
            return PlainTextResponse(str(error), status_code=400)
        if is_binary:
            return Response(to_npz(outputs), media_type=NPZ)
        lists = {name: array.tolist() for name, array in outputs.items()}
        return Response(json.dumps(lists), media_type="application/json")


class Predictor:
    """An actor of `map_batches`."""

    def __init__(self, parcel: _Parcel) -> None:
        self._engine = parcel.open()

    def __call__(self, batch: Arrays) -> Arrays:
        return run_on_columns(self._engine, batch)
