"""The sweep's command line and report."""

import argparse
import multiprocessing
import os
import statistics
import sys
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from bench.cpu_peers import CPU_PEERS
from bench.sweep import samples
from bench.sweep.architecture import EXPORTERS
from bench.sweep.check import Result, check
from bench.sweep.export import ARCHITECTURES, Export, write
from bench.workers import describe, run_jobs

_PRECISIONS = ("fp32", "fp16")
_CORES = len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Row:
    export: Export
    precision: str
    # Or why there is none.
    result: Result | str

    @property
    def passed(self) -> bool:
        return isinstance(self.result, Result) and self.result.correct

    def __str__(self) -> str:
        label = f"{self.export.model:16}{self.export.exporter:12}{self.precision:5}"
        result = self.result
        if isinstance(result, str):
            return f"{label}FAILED {result}"
        text = f"{label}{'ok' if self.passed else 'WRONG':6} error {result.error:.1e} of {result.limit:.1e}"
        text += f" {result.layers:4} layers, built in {result.build_seconds:4.1f} s"
        text += "".join(f", {name} {time:.2f} ms" for name, time in result.milliseconds.items())
        if result.speed_up:
            text += f": {result.speed_up:.2f}x"
        elif result.milliseconds:
            text += "".join(f", {name} FAILED" for name in CPU_PEERS if name not in result.milliseconds)
        return text if result.reference == "PyTorch" else f"{text} (against {result.reference})"


def main() -> int:
    options = _parse_options()
    rows: list[Row] = []
    spawn = multiprocessing.get_context("spawn")
    # Exporting processes are kept, since importing the model libraries takes longer than most exports.
    with ProcessPoolExecutor(options.jobs, spawn) as exporters, ThreadPoolExecutor(options.jobs) as threads:
        pending = [threads.submit(_sweep, *work, exporters, options) for work in _plan(options)]
        for done in as_completed(pending):
            rows += done.result()
            print(*done.result(), sep="\n", flush=True)
    failed = [row for row in rows if not row.passed]
    print(f"\n{len(rows) - len(failed)} of {len(rows)} passed", *failed, sep="\n")
    results = [row.result for row in rows if isinstance(row.result, Result)]
    if ratios := [result.speed_up for result in results if result.speed_up]:
        mean = statistics.geometric_mean(ratios)
        print(f"Speed-up in {len(ratios)} rows: geometric mean {mean:.2f}x, least {min(ratios):.2f}x")
    return 1 if failed else 0


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench.sweep",
        description="Checks TensorKiln against PyTorch on many architectures, through both exporters.",
    )
    add = parser.add_argument
    add("--models", nargs="+", choices=ARCHITECTURES, default=list(ARCHITECTURES))
    add("--exporters", nargs="+", choices=EXPORTERS, default=EXPORTERS)
    add("--target", choices=["cpu", "cuda"], default="cpu")
    add("--precisions", nargs="+", choices=_PRECISIONS, help="default on the GPU: one for each exporter")
    add("--tune", action="store_true", help="time the GPU's kernels, which takes several times as long")
    add("--seeded", action="store_true", help="download no pretrained model; implied by --target cuda")
    add("--cache", type=Path, default=Path(__file__).parents[2] / "build/sweep", help="for the exports")
    add("--jobs", type=int, help="exports and builds at once; default: 1, or on the GPU one for each core")
    add("--threads", type=int, default=_CORES, help="of each CPU runtime; default: one for each core")
    add("--timeout", type=int, default=600, help="seconds after which a build is given up")
    options = parser.parse_args()
    if options.target == "cpu" and options.precisions not in (None, ["fp32"]):
        parser.error("the CPU computes only in fp32")
    if options.target == "cuda" and not torch.cuda.is_available():
        parser.error("--target cuda: PyTorch finds no GPU")
    if options.jobs is None:
        options.jobs = _CORES if options.target == "cuda" else 1
    if min(options.jobs, options.threads) < 1:
        parser.error("--jobs and --threads must be at least 1")
    return options


def _plan(options: argparse.Namespace) -> Iterator[tuple[Export, list[str]]]:
    """Each export with its precisions. The slower exporter comes first, so that the jobs end together."""
    on_gpu = options.target == "cuda"
    for exporter in sorted(options.exporters):
        for number, model in enumerate(options.models):
            exporters = [name for name in options.exporters if name in ARCHITECTURES[model].exporters]
            if exporter not in exporters:
                continue
            precisions = options.precisions or list(_PRECISIONS if on_gpu else ["fp32"])
            if not options.precisions and on_gpu and len(exporters) > 1:
                precisions = [precisions[(number + exporters.index(exporter)) % 2]]
            yield Export(model, exporter, not (on_gpu or options.seeded), "fp16" in precisions), precisions


def _sweep(export: Export, precisions: list[str], pool: Executor, options: argparse.Namespace) -> list[Row]:
    folder = export.folder(options.cache)
    try:
        failure = None if samples.are_saved(folder) else pool.submit(write, export, folder).result()
    except BrokenExecutor as error:
        failure = describe(error)
    if failure:
        return [Row(export, "", f"to export: {failure}")]
    check_in = partial(check, folder, options.target, tune=options.tune, threads=options.threads)
    jobs = [partial(check_in, precision) for precision in precisions]
    outcomes = zip(precisions, run_jobs(jobs, 1, options.timeout), strict=True)
    return [Row(export, precision, outcome.failure or outcome.results[0]) for precision, outcome in outcomes]


if __name__ == "__main__":
    sys.exit(main())
