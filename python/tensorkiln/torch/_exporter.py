"""PyTorch's exporter, a step at a time. Only this file uses its private modules.

`torch.onnx.export` takes a whole model or fails. Its steps also serve for a part of one.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest import mock

import onnx_ir as ir
import torch
from torch import fx
from torch._functorch._aot_autograd import collect_metadata_analysis
from torch.export import ExportedProgram
from torch.export._remove_effect_tokens_pass import _remove_effect_tokens
from torch.onnx._internal.exporter import _constants, _core, _decomp, _fx_passes, _ir_passes, _registration
from torch.utils import _pytree as pytree

from tensorkiln.torch._corrections import corrected, drop_idle_dropouts, drop_idle_strides, exact_remainder
from tensorkiln.torch._half_numbers import round_as_pytorch_does
from tensorkiln.torch._nodes import arguments_of, is_element, shares_memory_with_operand

aten = torch.ops.aten

_BADLY_DECOMPOSED = (
    # It would record a wrong type.
    aten.copysign.Tensor,
    # It would widen integers, and take memory for the square of its axis.
    aten.cumprod.default,
    # They would round to other integers.
    *(aten.linspace.Scalar_Tensor, aten.linspace.Tensor_Scalar, aten.linspace.Tensor_Tensor),
)
# Translated, the first needs running statistics, and the others overflow at about 90.
_BADLY_TRANSLATED = (
    aten._native_batch_norm_legit.no_stats,
    *(aten.log_sigmoid.default, aten.logaddexp.default, aten.logaddexp2.default),
)
_REMAINDERS = (aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor)


def stand_in(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor that traces as this one does, but shares memory with nothing."""
    if tensor.layout != torch.strided:
        return tensor
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device)


def export(
    model: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any
) -> ExportedProgram:
    with torch.no_grad(), _undoing_writes(model):
        return torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes, strict=False)


@contextmanager
def _undoing_writes(model: torch.nn.Module) -> Iterator[None]:
    """Tracing really writes to a tensor that is a plain attribute, so its state would be a call ahead."""
    registered = {*model.parameters(), *model.buffers()}
    leaves = pytree.tree_leaves([vars(module) for module in model.modules()])
    plain = {each for each in leaves if isinstance(each, torch.Tensor)} - registered
    before = [(each, each._version, each.clone()) for each in plain if not each.is_inference()]
    try:
        yield
    finally:
        for tensor, version, value in before:
            if tensor._version != version:
                tensor.copy_(value)


def decompose(program: ExportedProgram) -> ExportedProgram:
    """The same without mutation or implicit casts, and as far as possible in operators that translate."""
    kept = {*_decomp.get_onnx_implemented_overloads(_registry()), *_BADLY_DECOMPOSED} - set(_BADLY_TRANSLATED)
    for graph in _graphs_of(program):
        drop_idle_dropouts(graph)
        kept -= {node.target for node in graph.nodes if _updates_statistics(node) or _hides_view(node)}
    table = _decomp.create_onnx_friendly_decomposition_table(kept) | dict.fromkeys(
        _REMAINDERS, exact_remainder
    )
    with torch.no_grad(), _without_comparing_views():
        # Tokens order side effects, which the partition does without them.
        program = _remove_effect_tokens(program.run_decompositions(table))
        for graph in _graphs_of(program):
            drop_idle_strides(graph)
            round_as_pytorch_does(graph)
        # The casts of any autocast are in the graph by now.
        with torch._C._DisableAutocast():
            _fx_passes.insert_type_promotion_nodes(program.graph_module)
    return program


def _without_comparing_views() -> AbstractContextManager[object]:
    """Newer PyTorch asks whether a result has the shape of what it views, and holds all calls to the answer.

    A transposed result would so refuse equal sizes, or demand them. `restore_aliases` needs no such answer.
    """
    return mock.patch.object(collect_metadata_analysis, "has_same_metadata", lambda *_: False, create=True)


def _graphs_of(program: ExportedProgram) -> list[fx.Graph]:
    return [each.graph for each in program.graph_module.modules() if isinstance(each, fx.GraphModule)]


def _updates_statistics(node: fx.Node) -> bool:
    """An instance norm does not declare that write, so only its decomposition shows it."""
    if node.target is not aten.instance_norm.default:
        return False
    arguments = arguments_of(node)
    return bool(arguments["use_input_stats"]) and arguments["running_mean"] is not None


def _hides_view(node: fx.Node) -> bool:
    """`type_as` and its like may return their operand, and only their decompositions say so."""
    if not isinstance(node.target, torch._ops.OpOverload) or node.target.is_view:
        return False
    is_composite = node.target.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd)
    return is_composite and shares_memory_with_operand(node)


def has_translation(target: Any) -> bool:
    return any(not each.is_complex for each in _registry().get_decomps(target))


class TranslationError(Exception):
    def __init__(self, node: str) -> None:
        super().__init__(f"cannot translate {node}")
        self.node = node


def translate(
    nodes: Sequence[fx.Node], weights: Mapping[fx.Node, torch.Tensor], inputs: Sequence[fx.Node]
) -> tuple[ir.Model, dict[str, ir.Value]]:
    """A model without outputs, and its values by the names of the nodes that made them."""
    registry = _registry()
    graph = ir.Graph([], [], nodes=[], name="main")
    model = ir.Model(graph, ir_version=_constants.ONNX_IR_VERSION)
    opset = _core._get_onnxscript_opset(registry.opset_version)
    values: dict[str, ir.Value] = {}
    for node in (*inputs, *weights):
        _core._handle_placeholder_node(node, values, graph_like=graph, lower="at_conversion", opset=opset)
        if is_element(node):
            # The exporter looks for a list to pick it from, which is outside this model.
            values[node.args[0].name] = values[node.name]
    for node, tensor in weights.items():
        graph.inputs.remove(values[node.name])
        values[node.name].const_value = _core.TorchTensor(tensor.resolve_neg(), name=node.name)
        graph.register_initializer(values[node.name])
    constants: dict[Any, ir.Value] = {}
    for node in nodes:
        operands = (values.get(each.name) for each in node.all_input_nodes)
        shapes = [(each, each.shape) for each in operands if isinstance(each, ir.Value)]
        try:
            _core._handle_call_function_node_with_lowering(
                model,
                node,
                values,
                graph_like=graph,
                constant_farm=constants,
                registry=registry,
                opset=opset,
                node_name_to_local_functions={},
            )
            values[node.name] = corrected(node, values, graph)
        except Exception as error:
            raise TranslationError(node.name) from error
        # Where a translation returns its operand, PyTorch 2.11 gives that the shape of the result.
        for operand, shape in shapes:
            operand.shape = shape
    _ir_passes.add_opset_imports(model)
    graph.opset_imports.setdefault("", registry.opset_version)
    return model, values


def onnx_type(dtype: torch.dtype) -> ir.DataType:
    return _core.torch_dtype_to_onnx_dtype(dtype)


def origin_of(node: ir.Node) -> str | None:
    """The name of the PyTorch node that this was translated from."""
    return str(node.meta["node"].name) if "node" in node.meta else None


@functools.cache
def _registry() -> Any:
    # The translations are written for this opset, so no conversion has to follow.
    return _registration.ONNXRegistry.from_torchlib(_constants.TORCHLIB_OPSET)
