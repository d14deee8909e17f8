"""Attention at the sizes at which a GPU schedules it differently."""

import numpy as np
import pytest

import tensorkiln
from graph_writer import Graph
from small_models import assert_close, oracle, random

TOKENS, WIDTH, HEADS = 120, 256, 4


def encoder_layer():
    g = Graph(x=["n", TOKENS, WIDTH], kept=("?", ["n", 1, 1, TOKENS]))

    def heads(order):
        product = g("MatMul", "x", g.weights(WIDTH, WIDTH, fan_in=WIDTH))
        split = g("Reshape", g("Add", product, g.weights(WIDTH, fan_in=4)), [0, 0, HEADS, WIDTH // HEADS])
        return g("Transpose", split, perm=order)

    scores = g("Mul", g("MatMul", heads([0, 2, 1, 3]), heads([0, 2, 3, 1])), np.float32(0.125))
    bias = g("Where", "kept", np.float32(0), np.finfo(np.float32).min)
    mixed = g("MatMul", g("Softmax", g("Add", scores, bias)), heads([0, 2, 1, 3]))
    merged = g("Reshape", g("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, WIDTH])
    return g.model(g("MatMul", merged, g.weights(WIDTH, WIDTH, fan_in=WIDTH)))


def build_encoder(target, **options):
    shapes = {
        "x": [(n, TOKENS, WIDTH) for n in (1, 64, 100)],
        "kept": [(n, 1, 1, TOKENS) for n in (1, 64, 100)],
    }
    return tensorkiln.build(encoder_layer(), target, "fp16", shapes, **options)


@pytest.mark.usefixtures("absent_gpu")
def test_hopper_attends_in_the_kernel_of_the_projection():
    layers = build_encoder("cuda:sm_90", optimization_level=0).layers
    assert [layer.kind for layer in layers if "attention" in layer.kind] == ["matmul+attention"]


@pytest.mark.gpu
@pytest.mark.parametrize("level", [0, 3])
def test_many_short_sequences_are_accurate_and_repeatable(level, caplog):
    engine = tensorkiln.load(build_encoder("cuda", optimization_level=level).serialize(), "cuda")
    assert "dropped" not in caplog.text
    for count in (1, 67, 64):
        lengths = np.arange(count).reshape(-1, 1, 1, 1) * 7 % TOKENS + 1
        inputs = {"x": random(count, TOKENS, WIDTH), "kept": np.arange(TOKENS) < lengths}
        first = engine.run(inputs)
        assert_close(first, oracle(encoder_layer(), inputs), 2e-3)
    for _ in range(1000):
        assert np.array_equal(engine.run(inputs)["y"], first["y"])


@pytest.mark.gpu
def test_causal_heads_whose_keys_outgrow_the_cache_are_each_computed():
    shapes = {"q": (2, 3, 300, 256), "k": (2, 3, 4096, 256), "v": (2, 3, 4096, 256)}
    g = Graph(**{name: list(shape) for name, shape in shapes.items()})
    model = g.model(g("Attention", "q", "k", "v", is_causal=1), opset=23)
    inputs = {name: random(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
    assert_close(tensorkiln.build(model, "cuda", "fp16").run(inputs), oracle(model, inputs), 2e-3)
