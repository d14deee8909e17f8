"""Builds the engine for one piece of a graph."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass
from torch import fx

from tensorkiln._build import Shape, build
from tensorkiln._engine import Engine
from tensorkiln._errors import InvalidArgumentError, InvalidModelError, UnsupportedError
from tensorkiln.torch import _exporter
from tensorkiln.torch._engine_call import EngineCall, on_device
from tensorkiln.torch._nodes import example_size, is_scalar, value_of
from tensorkiln.torch._partition import Piece
from tensorkiln.torch._report import summary_of

_NO_LIMIT = 2**63 - 1
# What is tuned for where a size depends on data.
_GUESSED_SIZE = 64


class PieceError(Exception):
    """The piece cannot be an engine. `culprit` is the node at fault, if that is known."""

    def __init__(self, piece: Piece, culprit: str | None, reason: str) -> None:
        super().__init__(reason)
        self.culprit = next((node for node in piece.nodes if node.name == culprit), None)


def build_piece(
    piece: Piece,
    weights: Mapping[fx.Node, torch.Tensor],
    device: torch.device,
    options: Mapping[str, Any],
    samples: Sequence[Mapping[fx.Node, Any]],
) -> EngineCall:
    """`samples` give the values of the piece's inputs, for calibration."""
    try:
        model, values = _exporter.translate(
            piece.nodes, {node: weights[node] for node in piece.weights}, piece.inputs
        )
    except _exporter.TranslationError as error:
        raise PieceError(piece, error.node, f"PyTorch's exporter failed: {summary_of(error)}") from error

    orders = [_axes_in_memory(value_of(node)) for node in piece.outputs]
    for index, (node, order) in enumerate(zip(piece.outputs, orders, strict=True)):
        _add_output(model.graph, f"output_{index}", values[node.name], value_of(node).dtype, order)
    # A translation that changes nothing renames its operand.
    for node, value in zip(piece.inputs, model.graph.inputs, strict=True):
        value.name = node.name
    RemoveUnusedNodesPass()(model)
    NameFixPass()(model)
    origins = {node.name: _exporter.origin_of(node) for node in model.graph}
    _drop_annotations(model)

    shapes = {node.name: _range_of(value_of(node)) for node in piece.inputs if not is_scalar(node)}
    if samples:
        calibration = [{node.name: torch.as_tensor(each[node]) for node in piece.inputs} for each in samples]
        options = {**options, "calibration": calibration}
    # Through a file, as a model in memory is limited to 2 GiB.
    with tempfile.TemporaryDirectory(prefix="tensorkiln-") as folder, on_device(device):
        path = Path(folder, "piece.onnx")
        ir.save(model, path, external_data="weights")
        try:
            engine = build(path, shapes=shapes, **options)
        except (UnsupportedError, InvalidModelError, InvalidArgumentError) as error:
            if isinstance(error, InvalidArgumentError) and not error.node:
                raise  # It is about the caller's options.
            raise PieceError(piece, origins.get(error.node), " ".join(str(error).split())) from error
    _check_shapes(piece, orders, engine)
    return EngineCall(engine, device, [_inverse(order) for order in orders])


def _check_shapes(piece: Piece, orders: Sequence[list[int] | None], engine: Engine) -> None:
    """Some translations make up results that are seldom used, such as a norm's statistics."""
    for node, order, output in zip(piece.outputs, orders, engine.outputs, strict=True):
        traced = value_of(node).shape
        expected = [traced[axis] for axis in order or range(len(traced))]
        if len(expected) != len(output.shape) or any(
            isinstance(size, int) and actual not in (size, -1)
            for size, actual in zip(expected, output.shape, strict=True)
        ):
            raise PieceError(piece, node.name, "PyTorch's exporter gives a result another shape")


def _axes_in_memory(tensor: torch.Tensor) -> list[int] | None:
    """From outermost to innermost, or None for row-major. Code that takes a view may rely on this order."""
    moving = [axis for axis, size in enumerate(tensor.shape) if not isinstance(size, int) or size != 1]
    strides = {axis: example_size(tensor.stride(axis)) or 0 for axis in moving}
    ordered = sorted(moving, key=lambda axis: -strides[axis])
    if ordered == moving or 0 in strides.values():
        return None
    remaining = iter(ordered)
    return [next(remaining) if axis in strides else axis for axis in range(tensor.dim())]


def _inverse(order: list[int] | None) -> list[int] | None:
    return None if order is None else [order.index(axis) for axis in range(len(order))]


def _add_output(
    graph: ir.Graph, name: str, value: ir.Value, dtype: torch.dtype, order: list[int] | None
) -> None:
    if order is not None:
        graph.append(transpose := ir.node("Transpose", [value], {"perm": order}))
        value = transpose.outputs[0]
    # A few translations give another type than PyTorch does.
    element_type = _exporter.onnx_type(dtype)
    output = ir.Value(name=name, type=ir.TensorType(element_type))
    graph.append(ir.node("Cast", [value], {"to": element_type}, outputs=[output]))
    graph.outputs.append(output)


def _drop_annotations(model: ir.Model) -> None:
    """Stack traces would make equal models differ, and miss the cache."""
    for node in model.graph:
        node.metadata_props.clear()


def _range_of(tensor: torch.Tensor) -> tuple[Shape, Shape, Shape]:
    """The (min, opt, max) shapes."""
    ranges = [_range_of_size(size) for size in tensor.shape]
    return [each[0] for each in ranges], [each[1] for each in ranges], [each[2] for each in ranges]


def _range_of_size(size: Any) -> tuple[int, int, int]:
    if isinstance(size, int):
        return size, size, size
    limit = size.node.shape_env.bound_sympy(size.node.expr).upper
    high = min(int(limit), _NO_LIMIT) if limit.is_Integer else _NO_LIMIT
    example = example_size(size)
    # Tracing's lower bounds rest on no size being 0 or 1.
    return 0, min(_GUESSED_SIZE, high) if example is None else example, high
