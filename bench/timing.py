"""The clock for the GPU."""

import statistics
from collections.abc import Callable, Sequence
from typing import Any

import torch

from bench.accuracy import Array

# One inference on inputs that are already in place. It returns the outputs in the model's order.
Run = Callable[[], Sequence[Any]]

_GPU_WARM_UP_REPLAYS = 30
_GPU_REPLAYS = 150


def to_arrays(outputs: Sequence[Any]) -> list[Array]:
    return [out.double().cpu().numpy() if torch.is_tensor(out) else out for out in outputs]


def time_on_gpu(run: Run) -> tuple[float, list[Array]]:
    """The median replay of a CUDA graph in ms, and the last one's outputs. The host copies nothing."""
    torch.cuda.synchronize()
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        for _ in range(3):
            run()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        outputs = run()

    for _ in range(_GPU_WARM_UP_REPLAYS):
        graph.replay()
    # So that what is checked can only have come from the timed replays.
    for output in outputs:
        output.fill_(torch.nan)
    spans = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(_GPU_REPLAYS)]
    for start, end in spans:
        start.record()
        graph.replay()
        end.record()
    torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(end) for start, end in spans), to_arrays(outputs)
