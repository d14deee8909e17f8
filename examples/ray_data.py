"""Batch inference with Ray Data: builds an engine once, and classifies a dataset with a pool of actors.

Set RAY_ADDRESS to use a cluster. Each actor loads the engine for its own processor.
"""

import sys
from typing import Any

import numpy as np
import ray
from demo import IMAGE_SHAPE, TOLERANCE, make_model

import tensorkiln
import tensorkiln.ray

IMAGES = 500
BATCH = 32


def read_images(batch: dict[str, Any]) -> dict[str, Any]:
    """Stands for decoding files."""
    images = [
        np.random.default_rng(seed).standard_normal(IMAGE_SHAPE[1:], np.float32) for seed in batch["id"]
    ]
    return {"id": batch["id"], "image": np.stack(images)}


def main() -> int:
    # The last batch may be short, so the range starts at 1.
    full = (BATCH, *IMAGE_SHAPE[1:])
    engine = tensorkiln.build(
        make_model().SerializeToString(), "cpu", shapes={"image": (IMAGE_SHAPE, full, full)}
    )

    images = ray.data.range(IMAGES).map_batches(read_images, batch_size=BATCH)
    pool = ray.data.ActorPoolStrategy(min_size=1, max_size=2)
    rows = tensorkiln.ray.map_batches(images, engine, batch_size=BATCH, compute=pool, num_cpus=1).take_all()

    # Rows come in any order, and keep the columns that are not inputs.
    error = 0.0
    for row in rows:
        expected = engine.run({"image": read_images({"id": [row["id"]]})["image"]})["logits"][0]
        error = max(error, float(np.linalg.norm(row["logits"] - expected) / np.linalg.norm(expected)))
    print(f"Classified {len(rows)} images; the largest error against a local run is {error:.1e}")
    return 0 if len(rows) == IMAGES and error < TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
