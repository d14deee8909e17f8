"""The clock for the CPU. Runtimes take turns, so that a shared machine's moods touch them all alike."""

import statistics
import time
from collections.abc import Callable, Mapping

_TURNS = 7
# The threads of the runtime before keep spinning for a while, and have left their data in the caches.
_WARM_UP_SECONDS = 0.1
_TURN_SECONDS = 0.2
_LEAST_RUNS_IN_TURN = 3


def time_in_turns(runs: Mapping[str, Callable[[], object]], turns: int = _TURNS) -> dict[str, float]:
    """The median of each in milliseconds."""
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(turns):
        for name, run in runs.items():
            _repeat(run, _WARM_UP_SECONDS, 1)
            seconds[name] += _repeat(run, _TURN_SECONDS, _LEAST_RUNS_IN_TURN)
    return {name: 1000 * statistics.median(times) for name, times in seconds.items()}


def _repeat(run: Callable[[], object], least_seconds: float, least_runs: int) -> list[float]:
    seconds: list[float] = []
    end = time.perf_counter() + least_seconds
    while (start := time.perf_counter()) < end or len(seconds) < least_runs:
        run()
        seconds.append(time.perf_counter() - start)
    return seconds
