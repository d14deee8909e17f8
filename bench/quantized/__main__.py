import argparse
import logging
from pathlib import Path

from bench.models import MODELS
from bench.quantized import accuracy, speed


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m bench.quantized", description="Measures engines with fewer bits."
    )
    parser.add_argument(
        "parts",
        nargs="+",
        choices=["models", "weights", "accuracy"],
        help="models: INT8 and FP8 beside floats; weights: sparse and packed matrices on the GPU; "
        "accuracy: pretrained models on the CPU",
    )
    parser.add_argument("--target", default="cuda", help="cuda, cpu, or a capped one such as cpu:avx2")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=["resnet50", "bert"])
    parser.add_argument("--batch", type=int, help="32 on the GPU and 1 on the CPU")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--cache", type=Path, default=Path("build/bench"), help="where exports are kept")
    parser.add_argument("--profile", action="store_true", help="also list each engine's layers")
    arguments = parser.parse_args()
    logging.getLogger("tensorkiln").setLevel(logging.WARNING)
    setup = speed.Setup(arguments.target, arguments.threads, arguments.cache, arguments.profile)
    if "models" in arguments.parts:
        for name in arguments.models:
            speed.compare_model(setup, name, arguments.batch or (32 if arguments.target == "cuda" else 1))
    if "weights" in arguments.parts:
        speed.compare_sparse(setup)
        speed.compare_packed(setup)
    if "accuracy" in arguments.parts:
        accuracy.compare_classifier(arguments.cache)
        accuracy.compare_embeddings(arguments.cache)


main()
