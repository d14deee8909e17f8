"""Programs that were written for TensorRT, unmodified."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import small_models
import tensorkiln
from small_models import oracle, random
from tensorkiln import trt
from trt_harness import infer

MODEL = small_models.classifier()
SHAPES = "--trt-min-shapes x:[1,3,8,8] --trt-opt-shapes x:[2,3,8,8] --trt-max-shapes x:[4,3,8,8]"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.onnx").write_bytes(MODEL)


def launch(*arguments):
    paths = [str(Path(tensorkiln.__file__).parents[1]), *sys.path]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    result = subprocess.run(
        [sys.executable, "-m", "tensorkiln.trt", *arguments],
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def polygraphy(command):
    Path("cli.py").write_text("import sys\nfrom polygraphy.tools._main import main\nsys.exit(main())\n")
    return launch("cli.py", *command.split())


def test_the_launcher_runs_a_script_with_its_arguments():
    Path("script.py").write_text("import sys, tensorrt\nprint(tensorrt.__version__, __name__, sys.argv)")
    assert launch("script.py", "-x") == "10.16.0 __main__ ['script.py', '-x']\n"


def test_polygraphy_loads_networks_and_engines(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", trt)
    from polygraphy import constants
    from polygraphy.backend import trt as loaders

    network = loaders.ModifyNetworkOutputs(loaders.NetworkFromOnnxPath("m.onnx"), constants.MARK_ALL)
    config = loaders.CreateConfig(
        profiles=[loaders.Profile().add("x", (1, 3, 8, 8), (2, 3, 8, 8), (4, 3, 8, 8))]
    )
    loaders.save_engine(loaders.EngineFromNetwork(network, config, save_timing_cache="timings"), "m.engine")
    inputs = {"x": random(3, 3, 8, 8)}
    outputs = infer(loaders.engine_from_path("m.engine").create_execution_context(), inputs)
    assert list(outputs) == ["conv", "features", "pooled", "flat", "logits"]
    small_models.assert_close({name: outputs[name] for name in ("features", "logits")}, oracle(MODEL, inputs))
    assert Path("timings").read_bytes() == tensorkiln.TimingCache.load("timings").serialize()


def test_polygraphy_converts_and_inspects():
    polygraphy(f"convert m.onnx -o m.engine --fp16 {SHAPES}")
    engine = polygraphy("inspect model m.engine --show layers")
    assert "min=(1, 3, 8, 8), opt=(2, 3, 8, 8), max=(4, 3, 8, 8)" in engine
    assert "the_conv" in engine
    network = polygraphy("inspect model m.onnx --display-as trt --show layers attrs weights")
    assert "the_conv.padding_nd = (1, 1)" in network
    assert "Error" not in network


@pytest.mark.gpu
@pytest.mark.parametrize(
    "flags",
    [
        "--atol 1e-4",
        "--fp16 --atol 3e-2 --rtol 1e-2",
        f"{SHAPES} --input-shapes x:[3,3,8,8] --atol 1e-4",
        "--trt-outputs mark all --onnx-outputs mark all --atol 1e-4",
    ],
)
def test_polygraphy_compares_with_onnx_runtime(flags):
    assert "PASSED" in polygraphy(f"run m.onnx --trt --onnxrt {flags}")
