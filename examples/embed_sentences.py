"""Ranks sentences by meaning with all-MiniLM-L6-v2, whose ONNX file is downloaded from Hugging Face.

pip install huggingface_hub transformers
python examples/embed_sentences.py "How do I bake bread?" "The train is late." "Knead the dough."
"""

import argparse
from collections.abc import Sequence

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from transformers import AutoTokenizer

import tensorkiln

MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_BATCH = 32
MAX_TOKENS = 256


class Embedder:
    """One engine serves every batch size and length, so a batch is padded only to its longest sentence."""

    def __init__(self) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(MODEL)
        sizes = ((1, 1), (4, 32), (MAX_BATCH, MAX_TOKENS))
        shapes = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], sizes)
        self._engine = tensorkiln.build(hf_hub_download(MODEL, "onnx/model.onnx"), shapes=shapes)

    def embed(self, sentences: Sequence[str]) -> NDArray[np.float32]:
        """A vector of length 1 for each sentence."""
        starts = range(0, len(sentences), MAX_BATCH)
        return np.concatenate([self._embed_batch(sentences[start : start + MAX_BATCH]) for start in starts])

    def _embed_batch(self, sentences: Sequence[str]) -> NDArray[np.float32]:
        inputs = self._tokenizer(
            list(sentences), padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="np"
        )
        tokens = self._engine.run(inputs)["last_hidden_state"]
        vectors: NDArray[np.float32] = tokens.sum(axis=1, where=inputs["attention_mask"][..., None] == 1)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints the sentences, the nearest to the query first.")
    parser.add_argument("query")
    parser.add_argument("sentences", nargs="+")
    arguments = parser.parse_args()

    vectors = Embedder().embed([arguments.query, *arguments.sentences])
    similarities = vectors[1:] @ vectors[0]
    for index in np.argsort(-similarities):
        print(f"{similarities[index]:6.3f}  {arguments.sentences[index]}")


if __name__ == "__main__":
    main()
