"""Builds one export without shape hints, then saves, reloads, checks and times the engine."""

import logging
import math
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import tensorkiln
from bench.accuracy import FP32_LIMIT
from bench.case import OURS
from bench.cpu_peers import CPU_PEERS, CpuRun
from bench.cpu_timing import time_in_turns
from bench.sweep import samples
from bench.workers import Channel, describe

_TURNS = 4
# Lenient, so that only a peer that computes something else goes untimed.
_PEER_LIMIT = 1e-2


@dataclass
class Result:
    """`error` and `limit` are those of the sample that came closest to its limit."""

    layers: int
    build_seconds: float
    error: float
    limit: float
    reference: str
    # By runtime.
    milliseconds: dict[str, float] = field(default_factory=dict)

    @property
    def correct(self) -> bool:
        return self.error <= self.limit < math.inf

    @property
    def speed_up(self) -> float | None:
        """Over the faster peer. A wrong answer has none, and nor has a row that lacks a peer."""
        peers = [time for name, time in self.milliseconds.items() if name != OURS]
        return min(peers) / self.milliseconds[OURS] if len(peers) == len(CPU_PEERS) and self.correct else None


def check(folder: Path, target: str, precision: str, channel: Channel, *, tune: bool, threads: int) -> None:
    """Reports a Result. Without `tune` a GPU takes the first choice of each kernel, and compiles no other."""
    # Guessed sizes and untimed kernels would be warnings for every model.
    logging.getLogger("tensorkiln").addFilter(lambda record: "dropped the tactic" in record.getMessage())
    path = folder / f"{target}-{precision}.engine"
    began = time.perf_counter()
    tensorkiln.build(
        samples.onnx_path(folder),
        target,
        cast(Any, precision),
        allow_tf32=False,
        cpu_threads=threads,
        optimization_level=3 if tune or target == "cpu" else 0,
        disk_cache=False,
    ).save(path)
    build_seconds = time.perf_counter() - began
    engine = tensorkiln.load(path, target, cpu_threads=threads)
    path.unlink()

    results = []
    for sample in samples.load(folder):
        error = sample.error(list(engine.run(sample.inputs).values()), precision)
        limit = sample.fp16_limit if precision == "fp16" and sample.fp16_limit else FP32_LIMIT
        results.append(Result(len(engine.layers), build_seconds, error, limit, sample.reference))
    result = max(results, key=lambda result: (not result.correct, result.error / result.limit))
    if target == "cpu":
        runs = {OURS: lambda: engine.run(sample.inputs), **_peers(folder, sample, threads)}
        result.milliseconds = time_in_turns(runs, _TURNS)
    channel.report(result)


def _peers(folder: Path, sample: samples.Sample, threads: int) -> dict[str, CpuRun]:
    """Those that run the model and get it right."""
    runs = {}
    for name, start in CPU_PEERS.items():
        try:
            run = start(samples.onnx_path(folder), sample.inputs, threads)
            if sample.error(run(), "fp32") <= _PEER_LIMIT:
                runs[name] = run
        except Exception as error:
            describe(error)
    return runs
