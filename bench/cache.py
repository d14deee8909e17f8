"""The folder of a model's weights and checked export, which later runs reuse."""

import hashlib
from importlib import metadata
from pathlib import Path

import torch
from torch import nn

from bench.export import check_export, export
from bench.models import MODELS
from bench.workers import Channel

_CHECKED = "checked"


def folder_for(root: Path, model: str, exporter: str) -> Path:
    """A change to the definitions or to the libraries that they use gives a new folder."""
    digest = hashlib.sha256()
    for source in ("models.py", "networks.py", "weights.py", "export.py"):
        digest.update(Path(__file__).with_name(source).read_bytes())
    for package in ("torch", "torchvision", "transformers"):
        digest.update(metadata.version(package).encode())
    return root / f"{model}-{exporter}-{digest.hexdigest()[:8]}"


def onnx_path(folder: Path) -> Path:
    return folder / "model.onnx"


def is_ready(folder: Path) -> bool:
    return (folder / _CHECKED).exists()


def load_module(folder: Path) -> nn.Module:
    return torch.load(folder / "module.pt", weights_only=False)


def fill(folder: Path, name: str, exporter: str, threads: int, channel: Channel) -> None:
    """Reports the export's error under ONNX Runtime."""
    torch.set_num_threads(threads)
    channel.report(_export_into(folder, name, exporter))


def exported(root: Path, name: str) -> Path:
    """The model's ONNX file, which is made in this process if need be."""
    folder = folder_for(root, name, "torchscript")
    if not is_ready(folder):
        _export_into(folder, name, "torchscript")
    return onnx_path(folder)


def _export_into(folder: Path, name: str, exporter: str) -> float:
    folder.mkdir(parents=True, exist_ok=True)
    model = MODELS[name]
    module = model.create()
    torch.save(module, folder / "module.pt")
    export(model, module, onnx_path(folder), exporter)
    error = check_export(model, module, onnx_path(folder))
    (folder / _CHECKED).touch()
    return error
