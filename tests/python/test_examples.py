"""The examples that use pretrained models. tests/install builds and runs those in C++."""

import runpy
import sys
from importlib import resources
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer

from small_models import oracle

EXAMPLES = Path(__file__).parents[2] / "examples"
PHOTOS = resources.files("skimage") / "data"


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run


def test_photos_get_their_classes(run_example):
    cat, coffee = run_example("classify_images.py", PHOTOS / "chelsea.png", PHOTOS / "coffee.png")
    assert cat.startswith("chelsea.png: ") and " cat" in cat
    assert coffee.startswith("coffee.png: espresso")


def test_a_file_that_is_no_photo_is_named(run_example, capsys):
    with pytest.raises(SystemExit, match="2"):
        run_example("classify_images.py", __file__)
    assert f"cannot identify image file '{__file__}'" in capsys.readouterr().err


def test_sentences_rank_as_they_do_unpadded_in_onnx_runtime(run_example):
    query, answer = "How do I bake bread?", "Knead the dough, let it rise, and put it in a hot oven."
    # More than one batch.
    others = [f"The train is {minutes} minutes late." for minutes in range(32)]
    lines = run_example("embed_sentences.py", query, *others, answer)
    assert len(lines) == 33

    model = "Xenova/all-MiniLM-L6-v2"
    tokenizer = AutoTokenizer.from_pretrained(model)

    def embed(sentence):
        ids = np.array([tokenizer.encode(sentence)])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = oracle(hf_hub_download(model, "onnx/model.onnx"), inputs)["last_hidden_state"][0].mean(axis=0)
        return mean / np.linalg.norm(mean)

    similarity, best = lines[0].split(maxsplit=1)
    assert best == answer
    # It is printed to three places.
    assert float(similarity) == pytest.approx(embed(query) @ embed(answer), abs=1e-3)
