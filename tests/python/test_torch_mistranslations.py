"""Calls for which PyTorch's exporter would give a wrong answer."""

import pytest

from torch_harness import fresh_inference, nn, run_compiled, torch  # noqa: F401

F = nn.functional

CALLS = {
    "beta of 0": lambda x: torch.baddbmm(x[0] * torch.nan, x[0], x[1], beta=0),
    "equal_nan": lambda x: torch.isclose(x.log(), x.log(), equal_nan=True),
    "divisor_override": lambda x: F.avg_pool2d(x, 2, divisor_override=3),
    "training batch norm": lambda x: F.batch_norm(x, x[0, :, 0, 0] * 1, x[1, :, 0, 0].exp(), training=True),
    "statistics of a batch norm": lambda x: torch.native_batch_norm(
        x, None, None, x[0, :, 0, 0], x[1, :, 0, 0].exp(), False, 0.1, 1e-5
    ),
    "label_smoothing": lambda x: F.cross_entropy(x, x.argmax(1), label_smoothing=0.3),
    "padding_idx": lambda x: F.embedding_bag((x[0, 0] > 0).long(), x[1, 0], padding_idx=1),
    "large eps": lambda x: torch.logit(x, 0.6),
    "antialias with corners": lambda x: F.interpolate(
        x, (3, 3), mode="bilinear", align_corners=True, antialias=True
    ),
    "antialias with a scale": lambda x: F.interpolate(x, scale_factor=0.7, mode="bilinear", antialias=True),
    "mean of a scatter": lambda x: x.scatter_reduce(0, (x > 0).long(), x * 2, "mean"),
    "sign of zero": lambda x: torch.atan2(x.abs() * 0, x),
    "integer steps": lambda x: torch.linspace(4.3, x.argmax(), 50, dtype=torch.int64),
    "long axis": lambda x: x.exp().squeeze(1) + 1,
    "angle of an integer": lambda x: torch.angle(x.long()),
    "copysign": lambda x: torch.copysign(x[0], x[1]),
    "cumprod that wraps": lambda x: (x * 50).cumprod(-1, dtype=torch.int16),
    "cumprod in place": lambda x: (x * 50).short().cumprod_(-1),
    "masked cumprod": lambda x: torch.masked.cumprod((x * 500).int(), -1, mask=x > -1),
    "long cumprod": lambda x: x.sign().flatten().repeat(10_000).cumprod(0),
    "signbit": lambda x: torch.signbit(x.exp() - 1) | (x > 1),
    "resized bytes": lambda x: F.interpolate((x.abs() * 50).byte(), (3, 3), mode="bilinear"),
    "far logsigmoid": lambda x: F.logsigmoid(x * 500),
    "far logits": lambda x: F.binary_cross_entropy_with_logits(x * 500, x.sigmoid(), reduction="none"),
    "far logaddexp": lambda x: (torch.logaddexp(x[0] * 500, x[1]), torch.logaddexp2(x[0] * 500, x[1])),
    "far logcumsumexp": lambda x: (x * 500).logcumsumexp(-1),
    "far erfcx": lambda x: (torch.special.erfcx(x.abs() * 50), torch.special.log_ndtr(x * 50)),
    "cubic norm of float16": lambda x: (x * 500).half().norm(3, dim=-1),
    "rounding down": lambda x: (x * 9).long() // -2,
}


@pytest.mark.parametrize("name", CALLS)
def test_the_answer_is_pytorchs(name):
    x = torch.randn(2, 3, 5, 5)
    torch.testing.assert_close(run_compiled("ahead", CALLS[name], x)[0], CALLS[name](x))
