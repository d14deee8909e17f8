"""kilnexec's ways of running and timing an engine."""

import itertools
import re
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from test_kilnexec import BUILD, KILNEXEC, MODEL, NUMBER, passes, read_json


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.onnx").write_bytes(MODEL)


@pytest.fixture
def model(target):
    return f"--onnx=m.onnx --target={target} --builderOptimizationLevel=0 --shapes=x:2x3x8x8"


def trace(flags):
    passes(f"{flags} --exportTimes=t.json")
    return read_json("t.json")


@pytest.mark.parametrize("threads", ["", "--threads"])
def test_each_stream_runs_every_iteration(model, threads):
    runs = trace(f"{model} --infStreams=3 --iterations=7 {threads}")
    starts = [run["startEnqMs"] for run in runs]
    assert len(runs) == 21 and starts == sorted(starts) and all(run["computeMs"] > 0 for run in runs)


def test_transfers_are_timed_by_default_where_there_are_any(model, target):
    for flags, copies in (("", target == "cuda"), ("--noDataTransfers", False)):
        for run in trace(f"{model} {flags}"):
            assert (run["h2dMs"] > 0, run["d2hMs"] > 0) == (copies, copies)
            assert run["latencyMs"] == pytest.approx(run["h2dMs"] + run["computeMs"] + run["d2hMs"])


def test_exposed_transfers_overlap_no_other_run(model):
    stages = ["startH2dMs", "startComputeMs", "startD2hMs"]
    moments = [run[stage] for run in trace(f"{model} --exposeDMA") for stage in stages]
    assert len(moments) == 30 and moments == sorted(moments)


def test_idle_time_parts_the_runs_and_sleep_time_comes_before_them(model):
    starts = [run["startEnqMs"] for run in trace(f"{model} --idleTime=20 --iterations=4")]
    assert len(starts) == 4 and all(later - earlier >= 20 for earlier, later in itertools.pairwise(starts))
    start = time.monotonic()
    passes(f"{model} --sleepTime=1000")
    assert time.monotonic() - start >= 1


def test_the_trace_averages_groups_of_runs(model):
    log = passes(f"{model} --iterations=13 --avgRuns=4 --exportTimes=t.json").stdout
    rows = re.findall(rf"Average on 4 runs - GPU latency: ({NUMBER}) ms - Host latency: ({NUMBER}) ms", log)
    times = np.array([[run["computeMs"], run["latencyMs"]] for run in read_json("t.json")])
    assert np.float64(rows) == pytest.approx(times[:12].reshape(3, 4, 2).mean(axis=1), rel=1e-4)
    assert passes(f"{model} --iterations=50 --avgRuns=1").stdout.count("Average on") == 20


@pytest.mark.parametrize("threads", ["", "--threads --infStreams=2"])
def test_an_endless_run_reports_when_it_is_interrupted(model, threads):
    command = [KILNEXEC, *f"{model} {threads} --warmUp=0 --duration=-1 --iterations=1".split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stdout if "until Ctrl-C" in line)
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.2)
        finally:
            process.send_signal(signal.SIGINT)
        log = process.stdout.read()
    assert process.returncode == 0 and "Throughput: " in log and "&&&& PASSED" in log


def test_each_allocation_strategy_covers_what_it_names():
    ranges = [
        f"--profile={number} --minShapes=x:1x3x8x8 --optShapes=x:2x3x8x8 --maxShapes=x:{most}x3x8x8"
        for number, most in enumerate([64, 512])
    ]
    passes(f"--onnx=m.onnx --target=cpu {' '.join(ranges)} --saveEngine=e --skipInference")

    def mebibytes(flags):
        log = passes(f"--loadEngine=e --target=cpu --allocationStrategy={flags}").stdout
        return float(re.search(rf"Context 0 has ({NUMBER}) MiB", log)[1])

    assert mebibytes("runtime") < mebibytes("profile") < mebibytes("static")
    assert mebibytes("profile") == mebibytes("runtime --shapes=x:64x3x8x8")
    assert mebibytes("static") == mebibytes("profile --useProfile=1")


def test_loading_and_refitting_are_timed_and_memory_is_reported():
    log = passes(f"{BUILD} --refit --timeRefit --monitorMemory --saveEngine=e").stdout
    assert float(re.search(rf"Engine refitted in ({NUMBER}) ms\.", log)[1]) > 0
    assert float(re.search(rf"Device memory: ({NUMBER}) MiB of weights", log)[1]) > 0

    log = passes("--loadEngine=e --target=cpu --timeDeserialize").stdout
    line = rf"Total deserialization time = ({NUMBER}) .* in (\d+) iterations, average time = ({NUMBER})"
    total, count, average = np.float64(re.search(line, log).groups())
    assert total > 0 and average == pytest.approx(total / count, rel=1e-4) and "Throughput" not in log
