"""Measures the peak memory of running ONNX models on the CPU, beside ONNX Runtime's.

Each figure is the growth of the peak resident size of a process of its own, mapped files included.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import tensorkiln
from bench.cpu_peers import Inputs, onnx_runtime
from bench.scaling import MEGABYTE, in_new_process, resident_bytes

_RUNS = 3
_THREADS = len(os.sched_getaffinity(0))

Start = Callable[[Inputs, Path], Callable[[], object]]


def _built(inputs: Inputs, model: Path) -> Callable[[], object]:
    shapes = {name: array.shape for name, array in inputs.items()}
    return partial(tensorkiln.build(model, "cpu", shapes=shapes, disk_cache=False).run, inputs)


def _loaded(inputs: Inputs, engine: Path) -> Callable[[], object]:
    return partial(tensorkiln.load(engine, "cpu").run, inputs)


def _peer(inputs: Inputs, model: Path) -> Callable[[], object]:
    return onnx_runtime(model, inputs, _THREADS)


def _peak(start: Start, inputs: Inputs, path: Path) -> float:
    import onnxruntime  # noqa: F401 - so that no runtime is charged for its import

    before = resident_bytes("VmRSS")
    run = start(inputs, path)
    for _ in range(_RUNS):
        run()
    return (resident_bytes("VmHWM") - before) / MEGABYTE


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.memory", description=__doc__)
    parser.add_argument(
        "models", type=Path, nargs="+", metavar="ONNX", help="run at TensorKiln's guessed sizes"
    )
    all_hold = True
    for model in parser.parse_args().models:
        with tempfile.TemporaryDirectory() as folder:
            saved = Path(folder) / "model.engine"
            try:
                engine = tensorkiln.build(model, "cpu", disk_cache=False)
            except tensorkiln.Error as error:
                parser.error(str(error))
            engine.save(saved)
            inputs = {each.name: np.ones(each.opt, each.dtype) for each in engine.inputs}
            del engine
            ways: list[tuple[Start, Path]] = [(_loaded, saved), (_built, model), (_peer, model)]
            loaded, built, peer = (
                in_new_process(partial(_peak, start, inputs), path) for start, path in ways
            )
        print(
            f"{model}: loaded {loaded:.0f} MB, built {built:.0f} MB, ONNX Runtime {peer:.0f} MB", flush=True
        )
        all_hold &= max(loaded, built) <= peer
    return 0 if all_hold else 1


if __name__ == "__main__":
    sys.exit(main())
