"""Calls that PyTorch's exporter translates without complaint, but into something else."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tensorkiln.torch._nodes import arguments_of, value_of

aten = torch.ops.aten

_Arguments = Mapping[str, Any]


def _scales_by_a_fraction(arguments: _Arguments) -> bool:
    scales = [value for name, value in arguments.items() if name.startswith("scales") and value is not None]
    return any(isinstance(scale, fx.Node) or scale != int(scale) for scale in scales)


def _multiplies_by_zero(arguments: _Arguments) -> bool:
    """That is harmless for a tensor from `empty`, which engines fill with zeros."""
    return bool(arguments["beta"] == 0) and arguments["self"].target is not aten.empty.memory_format


def _squeezes_a_long_axis(arguments: _Arguments) -> bool:
    shape, axis = value_of(arguments["self"]).shape, arguments.get("dim")
    return isinstance(axis, int) and len(shape) > 0 and not statically_known_true(shape[axis] == 1)


_ANTIALIASED = (aten._upsample_bilinear2d_aa, aten._upsample_bicubic2d_aa)
_SMOOTH = (
    aten.upsample_linear1d,
    aten.upsample_bilinear2d,
    aten.upsample_bicubic2d,
    aten.upsample_trilinear3d,
)
_BATCH_NORMS = (
    *(aten.batch_norm, aten.native_batch_norm),
    *(aten._native_batch_norm_legit, aten._native_batch_norm_legit_functional),
)

# The operators, what is lost, and when.
_RULES: list[tuple[tuple[Any, ...], str, Callable[[_Arguments], object]]] = [
    ((aten.addbmm, aten.addmv, aten.baddbmm), "that beta=0 hides NaNs", _multiplies_by_zero),
    ((aten.atan2,), "the sign of zero", lambda a: True),
    ((aten.avg_pool2d, aten.avg_pool3d), "divisor_override", lambda a: a["divisor_override"] is not None),
    (_BATCH_NORMS, "training mode", lambda a: a["training"]),
    ((aten.cross_entropy_loss,), "label_smoothing", lambda a: a["label_smoothing"] != 0),
    (
        (aten.embedding_bag, aten._embedding_bag, aten._embedding_bag_forward_only),
        "padding_idx",
        lambda a: a.get("padding_idx") not in (None, -1),
    ),
    ((aten.scatter_reduce,), "the reduction 'mean'", lambda a: a["reduce"] == "mean"),
    ((aten.squeeze,), "that an axis may be longer than 1", _squeezes_a_long_axis),
    ((aten.angle,), "that pi is no integer", lambda a: not value_of(a["self"]).is_floating_point()),
    ((aten.logit,), "an eps above one half", lambda a: (a["eps"] or 0) > 0.5),
    ((aten.logcumsumexp, aten.special_erfcx, torch.ops.prims.erfcx), "the range of floats", lambda a: True),
    (
        (*_ANTIALIASED, *_SMOOTH),
        "that integers are rounded",
        lambda a: not value_of(a.get("self") or a["input"]).is_floating_point(),
    ),
    (_ANTIALIASED, "align_corners", lambda a: a["align_corners"]),
    ((*_ANTIALIASED, *_SMOOTH), "a scale that is not whole", _scales_by_a_fraction),
]


def mistranslation(node: fx.Node) -> str | None:
    packet = getattr(node.target, "overloadpacket", None)
    for operators, lost, applies in _RULES:
        if packet in operators and applies(arguments_of(node)):
            return f"PyTorch's exporter disregards {lost}"
    return None
