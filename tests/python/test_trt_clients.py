"""Programs that were written for TensorRT, unmodified."""

import importlib.util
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


YOLO = """
import sys
from pathlib import Path
import numpy as np, tensorkiln, torch
from PIL import Image
from ultralytics import YOLO
from ultralytics.nn.autobackend import AutoBackend

options = {name: name in sys.argv for name in ("half", "dynamic", "int8")}
torch.manual_seed(0)
model = YOLO("yolo11n.yaml")
images = torch.randint(256, (2, 3, 320, 320)) / 255
if options["int8"]:
    options["data"] = "photos.yaml"
    Path("photos.yaml").write_text(f"path: {Path.cwd()}\\ntrain: images\\nval: images\\nnames: [thing]\\n")
    Path("images").mkdir()
    for number, image in enumerate((255 * images).round().byte().permute(0, 2, 3, 1).numpy()):
        Image.fromarray(image).save(f"images/{number}.png")
# Without statistics of their own, the norms of an untrained model let every signal die out.
for module in model.model.modules():
    if isinstance(module, torch.nn.BatchNorm2d):
        module.momentum = 1
        module.weight.data.fill_(0.2)
model.model.train()(images)
model.model.eval()
model.save("yolo.pt")
expected = YOLO("yolo.pt").model.float().eval()(images)[0].detach()
path = YOLO("yolo.pt").export(format="engine", imgsz=320, batch=2, device=0, **options)
engine = AutoBackend(path, device=torch.device("cuda:0"))
actual = engine(images.cuda().to(torch.float16 if engine.fp16 else torch.float32))
actual = (actual[0] if isinstance(actual, (list, tuple)) else actual).float().cpu()
plan = Path(path).read_bytes()
layers = tensorkiln.load(plan[4 + int.from_bytes(plan[:4], "little") :]).layers
assert (sum(layer.precision == "int8" for layer in layers) > 40) == options["int8"]
photos = [np.zeros((240, 320, 3), np.uint8)] * 2
assert len(YOLO(path, task="detect").predict(photos, imgsz=320, device=0)) == 2
error = (actual - expected).norm() / (expected - expected.flip(0)).norm()
print("error as a share of the difference between two images:", float(error))
"""


@pytest.mark.gpu
@pytest.mark.parametrize(("options", "limit"), [("", 0.02), ("half", 0.1), ("dynamic", 0.02), ("int8", 0.2)])
def test_ultralytics_exports_and_predicts(options, limit, monkeypatch):
    if importlib.util.find_spec("ultralytics") is None:
        pytest.skip("ultralytics is not installed")
    for name, value in {"OFFLINE": "1", "AUTOINSTALL": "0", "CONFIG_DIR": str(Path.cwd())}.items():
        monkeypatch.setenv(f"YOLO_{name}", value)
    Path("script.py").write_text(YOLO)
    report = launch("script.py", options).splitlines()[-1]
    print(report)
    assert float(report.split()[-1]) < limit
