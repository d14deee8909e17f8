"""Times both ways from PyTorch beside the bare engine that each has built, with the host's work included.

"queued" is the time for each call when calls follow one another, so that the host works while the GPU does.
"awaited" is the time for one call and the wait for its result. On the CPU they are the same.
"unguarded" is torch.compile without its guards on modules. "idle backend" is what PyTorch itself spends on a
call, with a backend that does nothing.
"""

import argparse
import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

import tensorkiln.torch
from bench.accuracy import relative_errors
from bench.cpu_timing import time_in_turns
from bench.models import MODELS
from bench.timing import to_arrays

_DEFAULT_MODELS = ("resnet50", "mobilenetv2", "bert", "vit")
_ALLOWED_FRACTION = 0.1
_ALLOWED_MICROSECONDS = 30
_QUEUE_LENGTH = 50
_TURNS = 5

_Run = Callable[[], Any]


def _bare(report: tensorkiln.torch.Report, inputs: dict[str, torch.Tensor]) -> _Run:
    """The engine's inputs are named after the arguments, but are in the order of their first use."""
    (engine,) = report.engines
    feed = {each.name: next(t for name, t in inputs.items() if name in each.name) for each in engine.inputs}
    return lambda: engine.run(feed)


def _idle_backend(graph: torch.fx.GraphModule, examples: list[Any]) -> Callable[..., Any]:
    results = graph(*examples)
    return lambda *_: results


def _microseconds(runs: dict[str, _Run], calls: int, device: str) -> dict[str, float]:
    def awaited(run: _Run) -> _Run:
        def burst() -> None:
            for _ in range(calls):
                run()
            if device == "cuda":
                torch.cuda.synchronize()

        return burst

    milliseconds = time_in_turns({name: awaited(run) for name, run in runs.items()}, _TURNS)
    return {name: 1000 * each / calls for name, each in milliseconds.items()}


def _measure(name: str, batch: int, device: str, precision: str) -> bool:
    """Prints a row for each way and clock, and tells whether all are within the target."""
    module = MODELS[name].create().to(device)
    inputs = {key: tensor.to(device) for key, tensor in MODELS[name].inputs(batch).items()}
    arguments = tuple(inputs.values())
    reports: list[tensorkiln.torch.Report] = []
    options: dict[str, Any] = {
        "precision": precision,
        "require_full_compilation": True,
        "on_compiled": reports.append,
    }
    just_in_time = functools.partial(torch.compile, module, backend="tensorkiln", fullgraph=True)
    unguarded = {"guard_filter_fn": torch.compiler.skip_guard_on_all_nn_modules_unsafe}
    ways: dict[str, _Run] = {
        "ahead of time": lambda: tensorkiln.torch.compile(module, arguments, **options),
        "torch.compile": lambda: just_in_time(options=options),
        "unguarded": lambda: just_in_time(options=options | unguarded),
    }
    expected = to_arrays(module(*arguments))

    is_within = True
    for way, create in ways.items():
        # PyTorch would reuse the graph of the way before, with its guards.
        torch.compiler.reset()
        compiled = create()
        error = max(relative_errors(to_arrays(compiled(*arguments)), expected))
        report = reports.pop()
        runs: dict[str, _Run] = {
            "engine": _bare(report, inputs),
            "compiled": functools.partial(compiled, *arguments),
        }
        for clock, calls in [("awaited", 1), ("queued", _QUEUE_LENGTH)][: 2 if device == "cuda" else 1]:
            bare, total = _microseconds(runs, calls, device).values()
            meets = total - bare <= max(_ALLOWED_FRACTION * bare, _ALLOWED_MICROSECONDS)
            is_within &= meets
            print(
                f"{name:<12}{batch:>6}  {way:<15}{clock:<9}{bare:>10.0f}{total:>10.0f}{total - bare:>+8.0f}"
                f"{error:>10.1e}{len(report.engines[0].layers):>8}  {'yes' if meets else 'no'}",
                flush=True,
            )
    torch.compiler.reset()
    idle = functools.partial(just_in_time(backend=_idle_backend), *arguments)
    idle()
    (floor,) = _microseconds({"idle": idle}, 1, "cpu").values()
    print(f"{name:<12}{batch:>6}  {'idle backend':<44}{floor:>+8.0f}", flush=True)
    return is_within


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.torch_frontend", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=_DEFAULT_MODELS, metavar="NAME")
    parser.add_argument("--batches", nargs="+", type=int, default=[1], metavar="N")
    parser.add_argument(
        "--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument("--precision", help="default: fp16 on the GPU, and fp32 on the CPU")
    options = parser.parse_args()
    precision = options.precision or ("fp16" if options.device == "cuda" else "fp32")
    # PyTorch gives the expected results.
    torch.backends.cudnn.allow_tf32 = False

    print(f"{options.device}, {precision}, PyTorch {torch.__version__}. Medians in microseconds.")
    print(
        f"{'model':<12}{'batch':>6}  {'way':<15}{'clock':<9}{'engine':>10}{'compiled':>10}{'added':>8}"
        f"{'error':>10}{'layers':>8}  within {_ALLOWED_FRACTION:.0%} or {_ALLOWED_MICROSECONDS} us"
    )
    with torch.no_grad():
        verdicts = [
            _measure(name, batch, options.device, precision)
            for name in options.models
            for batch in options.batches
        ]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
