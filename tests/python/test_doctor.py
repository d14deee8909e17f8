import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

import tensorkiln
from tensorkiln import _doctor


def states(report):
    return {subject: state for state, subject in re.findall(r"^(ok|missing|broken) +(.+?)  ", report, re.M)}


def test_it_builds_and_runs_an_engine(target):
    environment = os.environ | {"PYTHONPATH": str(Path(tensorkiln.__file__).parents[1])}
    command = [sys.executable, "-m", "tensorkiln", "doctor"]
    report = subprocess.run(command, capture_output=True, text=True, env=environment, check=True).stdout
    subjects = ["CPU"] if target == "cpu" else ["GPU", "NVIDIA driver", "NVRTC"]
    assert [states(report)[subject] for subject in subjects] == ["ok"] * len(subjects)


@pytest.mark.parametrize(
    ("driver", "extra", "status"),
    [
        (None, "cuda", 0),
        (_doctor._Driver(13000, 90), "cuda", 1),
        (_doctor._Driver(12040, 90), "cuda12", 1),
        (_doctor._Driver(13000, 61), "cuda12", 1),
    ],
)
def test_it_names_the_extra_that_suits_the_driver(without_gpu, monkeypatch, capsys, driver, extra, status):
    def absent(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(_doctor, "_find_driver", lambda: driver)
    monkeypatch.setattr(_doctor, "_find_library", lambda file: None)
    monkeypatch.setattr(metadata, "version", absent)
    assert _doctor.doctor() == status
    report = capsys.readouterr().out
    assert states(report)["GPU"] == ("broken" if status else "missing")
    advised = re.findall(r'pip install "tensorkiln\[(.+)\]"', report)
    assert advised == [extra, f"{extra}-libs", f"{extra}-libs", "torch", "ray"]
    project = (Path(__file__).parents[2] / "pyproject.toml").read_text()
    assert all(f"\n{name} = [" in project for name in advised)
