"""Measures one case: the peers, then TensorKiln."""

import logging
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import metadata
from typing import Any, NamedTuple, cast

import torch

import tensorkiln
from bench import cache, peers
from bench.accuracy import FP32_LIMIT, REDUCED_PRECISION_FACTOR, Array, relative_errors
from bench.case import OURS, Case, LayerRow, Measurement
from bench.cpu_peers import CPU_PEERS
from bench.cpu_timing import time_in_turns
from bench.models import MODELS
from bench.timing import Run, time_on_gpu, to_arrays
from bench.variants import measure_variants
from bench.workers import Channel, describe

_PROFILE_RUNS = 15


def measure(case: Case, channel: Channel) -> None:
    """Reports a Measurement for each runtime, and again whenever it has changed."""
    torch.set_num_threads(case.threads)
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    expected = to_arrays(peers.reference(case)())

    # torch.compile comes first because its compiling, unlike all else here, may overlap other cases.
    starters: dict[str, tuple[str, Callable[[], Run]]] = {
        "compile": ("torch", partial(peers.torch_compiled, case, channel.wait_for_turn)),
        "eager": ("torch", partial(peers.torch_eager, case)),
        **{name: (name, partial(peers.on_cpu, name, case)) for name in CPU_PEERS},
    }
    rivals: list[_Entrant] = []
    for name, (package, start) in starters.items():
        if name not in case.peers:
            continue
        if name != "compile":
            channel.wait_for_turn()
        with _reported(name, channel) as result:
            result.version = metadata.version(package)
            peer = _Entrant(_start_peer(start, channel, result), result)
            _check(peer, expected)
            if case.target == "cpu":
                rivals.append(peer)
            else:
                _time(case, [peer], expected)

    if case.timed or case.profile:
        channel.wait_for_turn()
    limits = _error_limits(case, expected)
    with _reported(OURS, channel) as result:
        result.version, result.limits = tensorkiln.__version__, limits
        _measure_ours(case, expected, result, rivals)
    for peer in rivals:
        channel.report(peer.result)


class _Entrant(NamedTuple):
    run: Run
    result: Measurement


@contextmanager
def _reported(runtime: str, channel: Channel) -> Iterator[Measurement]:
    result = Measurement(runtime)
    try:
        yield result
    except Exception as error:
        result.failure = describe(error)
    channel.report(result)


def _error_limits(case: Case, expected: list[Array]) -> list[float]:
    if case.precision == "fp32" or case.target == "cpu":
        return [FP32_LIMIT] * len(expected)
    errors = relative_errors(to_arrays(peers.torch_eager(case)()), expected)
    return [REDUCED_PRECISION_FACTOR * error for error in errors]


def _check(entrant: _Entrant, expected: list[Array], outputs: list[Array] | None = None) -> None:
    """Keeps the worst errors so far. Without `outputs`, makes a run."""
    errors = relative_errors(outputs or to_arrays(entrant.run()), expected)
    entrant.result.errors = list(map(max, entrant.result.errors or errors, errors))


def _time(case: Case, entrants: list[_Entrant], expected: list[Array]) -> None:
    if not case.timed:
        return
    if case.target == "cuda":
        for entrant in entrants:
            entrant.result.milliseconds, outputs = time_on_gpu(entrant.run)
            _check(entrant, expected, outputs)
        return
    times = time_in_turns({result.runtime: run for run, result in entrants})
    for entrant in entrants:
        entrant.result.milliseconds = times[entrant.result.runtime]
        _check(entrant, expected)


def _start_peer(start: Callable[[], Run], channel: Channel, result: Measurement) -> Run:
    began, waited = time.perf_counter(), channel.seconds_waited
    run = start()
    result.build_seconds = time.perf_counter() - began - (channel.seconds_waited - waited)
    channel.wait_for_turn()
    return run


def _measure_ours(case: Case, expected: list[Array], result: Measurement, rivals: list[_Entrant]) -> None:
    """Times `rivals` as well."""
    if case.verbose:
        logger = logging.getLogger("tensorkiln")
        logger.setLevel(logging.DEBUG)
        logger.addHandler(logging.StreamHandler())
    tensors = MODELS[case.model].inputs(case.batch)
    inputs = {name: t.cuda() if case.target == "cuda" else t.numpy() for name, t in tensors.items()}
    path = case.folder / f"{case.target}-{case.precision}-batch{case.batch}.engine"

    def enter(engine: tensorkiln.Engine, into: Measurement) -> _Entrant:
        entrant = _Entrant(lambda: list(engine.run(inputs).values()), into)
        # A first, plain run keeps its errors in the report even if timing fails.
        _check(entrant, expected)
        return entrant

    def time_engine(engine: tensorkiln.Engine) -> float:
        other = Measurement(OURS, errors=result.errors)
        _time(case, [enter(engine, other)], expected)
        result.errors = other.errors
        return other.milliseconds or 0.0

    with tempfile.TemporaryDirectory() as empty_cache:
        build = partial(_build, case, tensors, disk_cache=empty_cache)
        began = time.perf_counter()
        engine = build()
        result.build_seconds = time.perf_counter() - began
        engine.save(path)
        del engine
        began = time.perf_counter()
        engine = tensorkiln.load(path, case.target, cpu_threads=case.threads)
        result.load_seconds = time.perf_counter() - began
        result.device = engine.device

        _time(case, [*rivals, enter(engine, result)], expected)
        if case.profile:
            result.layers = _profile(engine, inputs)
        if case.variants:
            result.variants = measure_variants(case, build, path, time_engine, inputs)


def _build(
    case: Case, tensors: dict[str, Any], batches: tuple[int, int, int] | None = None, **options: Any
) -> tensorkiln.Engine:
    if batches is None:
        batches = (1, case.batch, case.max_batch) if case.max_batch else (case.batch, case.batch, case.batch)
    shapes: Any = {name: [(batch, *t.shape[1:]) for batch in batches] for name, t in tensors.items()}
    onnx, precision = cache.onnx_path(case.folder), cast(Any, case.precision)
    return tensorkiln.build(
        onnx, case.target, precision, shapes, allow_tf32=False, cpu_threads=case.threads, **options
    )


def _profile(engine: tensorkiln.Engine, inputs: dict[str, Any]) -> list[LayerRow]:
    times = defaultdict(list)
    for _ in range(_PROFILE_RUNS):
        for timed in engine.time_layers(inputs):
            times[timed.name].append(timed.milliseconds)
    return [
        LayerRow(
            layer.name,
            layer.kind,
            layer.tactic,
            tuple(map(str, layer.outputs)),
            statistics.median(times[layer.name]),
        )
        for layer in engine.layers
        if layer.name in times
    ]
