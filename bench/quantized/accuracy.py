"""How well pretrained models in INT8 agree with fp32, on the CPU, on inputs that calibration has not seen."""

import ast
import re
import sysconfig
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import torch

import tensorkiln
from bench import cache
from bench.accuracy import Array
from bench.cpu_peers import Inputs, onnx_runtime
from bench.export import export
from bench.models import TOKENS, Classifier, Model, images
from bench.quantized.peer import quantize_with_onnx_runtime

_BATCH = 8
# Of scikit-image, and of scikit-learn.
_CALIBRATION_PHOTOS = ("astronaut.png", "coffee.png", "rocket.jpg", "grass.png")
_TEST_PHOTOS = ("chelsea.png", "motorcycle_left.png", "camera.png", "china.jpg", "flower.jpg")
_CALIBRATION_CROPS = 64
_TEST_CROPS = 520
_SENTENCE_MODULES = ("argparse", "codecs", "decimal", "difflib", "inspect", "ipaddress", "pdb", "statistics")
_TOLERANCE = 0.1


def compare_classifier(root: Path) -> None:
    model = _pretrained_resnet50(root)
    calibration = _crops(_CALIBRATION_PHOTOS, _CALIBRATION_CROPS)
    batches = _crops(_TEST_PHOTOS, _TEST_CROPS)
    build = partial(tensorkiln.build, model, "cpu", shapes={"images": (_BATCH, 3, 224, 224)})
    expected = _outputs(build(), batches)

    def report(label: str, logits: Array) -> None:
        agreement = np.mean(logits.argmax(1) == expected.argmax(1))
        cosine = _cosines(logits, expected).mean()
        print(f"| ResNet-50 | {label} | top-1 {agreement:.3f} | cosine {cosine:.4f} |")

    for method in ("minmax", "percentile", "entropy"):
        report(method, _outputs(build("int8", calibration=calibration, calibration_method=method), batches))
    for reduce_range in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            file = quantize_with_onnx_runtime(
                model, calibration, Path(folder, "q.onnx"), reduce_range=reduce_range
            )
            feed = dict(batches[0])
            run = onnx_runtime(file, feed, torch.get_num_threads())
            logits = []
            for batch in batches:
                feed.update(batch)
                logits.append(run()[0])
        report(f"ONNX Runtime, {7 if reduce_range else 8}-bit weights", np.concatenate(logits))


def compare_embeddings(root: Path) -> None:
    batches = _sentences()
    calibration, batches = batches[:4], batches[4:]
    shapes = {name: array.shape for name, array in batches[0].items()}
    build: Callable[..., tensorkiln.Engine] = partial(
        tensorkiln.build, cache.exported(root, "minilm"), "cpu", shapes=shapes
    )
    mask = np.concatenate([batch["attention_mask"] for batch in batches])[..., None]
    expected = (_outputs(build(), batches) * mask).sum(1)
    for tolerance in (None, _TOLERANCE):
        engine = build("int8", calibration=calibration, tolerance=tolerance)
        cosines = _cosines((_outputs(engine, batches) * mask).sum(1), expected)
        products = [layer.precision for layer in engine.layers if "matmul" in layer.kind]
        print(
            f"| MiniLM, {len(cosines)} sentences | tolerance {tolerance} | {products.count('int8')} of "
            f"{len(products)} products in INT8 | cosine {cosines.mean():.4f}, least {cosines.min():.4f} |"
        )


def _outputs(engine: tensorkiln.Engine, batches: Sequence[Inputs]) -> Array:
    return np.concatenate([engine.run(batch)[engine.outputs[0].name] for batch in batches])


def _cosines(a: Array, b: Array) -> Any:
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def _pretrained_resnet50(root: Path) -> Path:
    import timm

    path = root / "resnet50-pretrained.onnx"
    if not path.exists():
        root.mkdir(parents=True, exist_ok=True)
        module = Classifier(timm.create_model("resnet50.a1_in1k", pretrained=True)).eval()
        export(Model(lambda: module, images, ("logits",)), module, path, "torchscript")
    return path


def _crops(names: Sequence[str], count: int) -> list[Inputs]:
    from torchvision import io
    from torchvision.transforms import v2

    folders = [resources.files("skimage") / "data", resources.files("sklearn") / "datasets" / "images"]
    files = [folder / name for name in names for folder in folders if (folder / name).is_file()]
    photos = [io.decode_image(str(file), io.ImageReadMode.RGB) for file in files]
    torch.manual_seed(count)
    crop = v2.Compose(
        [
            v2.RandomResizedCrop(224, scale=(0.2, 1)),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ]
    )
    crops = torch.stack([crop(photos[index % len(names)]) for index in range(count)])
    return [{"images": batch.numpy()} for batch in crops.split(_BATCH)]


def _sentences() -> list[Inputs]:
    """From the docstrings of Python's standard library."""
    from transformers import AutoTokenizer

    sentences: list[str] = []
    for file in (
        file for name in _SENTENCE_MODULES for file in Path(sysconfig.get_path("stdlib")).glob(f"{name}.py")
    ):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                sentences += re.findall(
                    r"[A-Z][\w ,'()-]{40,}\.", " ".join((ast.get_docstring(node) or "").split())
                )
    chosen = np.random.default_rng(0).permutation(sorted(set(sentences)))[: 36 * _BATCH].tolist()
    tokenizer = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    tokens = tokenizer(chosen, padding="max_length", truncation=True, max_length=TOKENS, return_tensors="np")
    return [
        {name: tokens[name][first : first + _BATCH] for name in ("input_ids", "attention_mask")}
        for first in range(0, len(chosen) - _BATCH + 1, _BATCH)
    ]
