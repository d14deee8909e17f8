"""Classifies photos with a pretrained ResNet-18, which is downloaded from Hugging Face and exported to ONNX.

pip install timm onnxscript
python examples/classify_images.py cat.jpg coffee.png
"""

import argparse
import tempfile
from pathlib import Path

import timm
import torch
from PIL import Image

import tensorkiln

MODEL = "resnet18.a1_in1k"
MAX_BATCH = 16


def build_engine(model: torch.nn.Module, image_shape: tuple[int, ...]) -> tensorkiln.Engine:
    one, full = (1, *image_shape), (MAX_BATCH, *image_shape)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        torch.onnx.export(
            model,
            (torch.zeros(full),),
            path,
            input_names=["images"],
            output_names=["logits"],
            dynamic_shapes=({0: "batch"},),
            verbose=False,
        )
        return tensorkiln.build(path, precision="fp16", shapes={"images": (one, one, full)})


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints the likeliest ImageNet class of each photo.")
    parser.add_argument("photos", nargs="+", type=Path)
    paths = parser.parse_args().photos
    try:
        photos = [Image.open(path).convert("RGB") for path in paths]
    except OSError as error:
        parser.error(str(error))

    model = timm.create_model(MODEL, pretrained=True).eval()
    config = timm.data.resolve_model_data_config(model)
    preprocess = timm.data.create_transform(**config)
    engine = build_engine(model, config["input_size"])

    images = torch.stack([preprocess(photo) for photo in photos])
    logits = torch.cat([engine.run({"images": batch})["logits"] for batch in images.split(MAX_BATCH)])

    classes = timm.data.ImageNetInfo()
    for path, probabilities in zip(paths, logits.softmax(dim=1), strict=True):
        best = int(probabilities.argmax())
        print(f"{path.name}: {classes.index_to_description(best)} ({probabilities[best]:.0%})")


if __name__ == "__main__":
    main()
