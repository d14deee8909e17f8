"""A graph as `torch.compile` captures it, and how to export that again."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.export import Dim, ExportedProgram

from tensorkiln._errors import InvalidArgumentError
from tensorkiln.torch import _exporter

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter, int, torch.SymInt)


class CapturedGraph:
    """Weights and sizes are among its arguments. Make it while the backend is called, as it adds guards."""

    def __init__(self, module: fx.GraphModule, examples: Sequence[Any]) -> None:
        self.module = module
        placeholders = module.graph.find_nodes(op="placeholder")
        self._sources = [_source_of(node) for node in placeholders]
        self._dynamic = [_dynamic_sizes(_traced(node)) for node in placeholders]
        self.weights = [
            index
            for index, (example, source) in enumerate(zip(examples, self._sources, strict=True))
            if (isinstance(example, torch.nn.Parameter) or "._buffers[" in source)
            and not self._dynamic[index]
        ]
        self.obstacle = _obstacle(module, examples)
        self._for_export = module if self.obstacle else _without_scalar_arguments(module)
        used = self._for_export.graph.find_nodes(op="placeholder")
        self._unused = {index for index, node in enumerate(used) if not node.users}
        results = module.graph.output_node().args[0]
        self._without_gradients = [
            index for index, node in enumerate(results) if not getattr(_traced(node), "requires_grad", True)
        ]

    def name_of(self, index: int) -> str:
        return self._sources[index]

    def export(self, arguments: Sequence[Any]) -> ExportedProgram:
        weights = set(self.weights)
        examples = tuple(
            # A weight is too large to make another of.
            (each.detach() if index in weights else _exporter.stand_in(each))
            if isinstance(each, torch.Tensor)
            else each
            for index, each in enumerate(arguments)
        )
        return _exporter.export(self._for_export, examples, {}, tuple(self._dynamic))

    def detach(self, results: Sequence[Any]) -> Sequence[Any]:
        """Exporting drops `detach` and `no_grad`, so what PyTorch computes could carry gradients."""
        for index in self._without_gradients:
            if results[index].requires_grad:
                results = (*results[:index], results[index].detach(), *results[index + 1 :])
        return results

    def arguments_for(self, sample: Any, arguments: Sequence[Any]) -> list[Any]:
        """`arguments`, with the tensors of a calibration sample in place of the call's own."""
        if not isinstance(sample, Mapping):
            raise InvalidArgumentError(
                "under torch.compile, a calibration sample must be a dict of tensors by argument name, "
                f"not a {type(sample).__name__}"
            )
        merged = list(arguments)
        for index, source in enumerate(self._sources):
            if index in self.weights or index in self._unused or not isinstance(merged[index], torch.Tensor):
                continue
            name = source.removeprefix("L['").removesuffix("']")
            if name in sample:
                merged[index] = torch.as_tensor(sample[name], device=merged[index].device)
            elif "." not in name:  # Anything else is an attribute of a module.
                raise InvalidArgumentError(
                    f"a calibration sample has {list(sample)}, but the graph takes {name!r}"
                )
        return merged


def _traced(node: fx.Node) -> Any:
    return node.meta.get("example_value")


def _source_of(node: fx.Node) -> str:
    """The Python expression for an argument, in which `L` is the frame's variables."""
    source = getattr(node.meta.get("grapharg"), "source", None)
    name = node.name if source is None else source.name
    return str(name() if callable(name) else name)


def _is_symbolic(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and not size.node.expr.is_number


def _dynamic_sizes(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return {axis: Dim.AUTO for axis, size in enumerate(value.shape) if _is_symbolic(size)} or None
    return Dim.AUTO if _is_symbolic(value) else None


def _has_history(node: fx.Node) -> bool:
    values = torch.utils._pytree.tree_leaves(_traced(node))
    return any(getattr(each, "grad_fn", None) is not None for each in values)


def _obstacle(module: fx.GraphModule, examples: Sequence[Any]) -> str | None:
    """Why PyTorch has to run all of it."""
    for example in examples:
        if type(example) not in _PLAIN_TYPES or getattr(example, "layout", torch.strided) != torch.strided:
            return f"it takes a {type(example).__name__} that is not a plain, dense tensor"
    if torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0:
        return "it runs under vmap or automatic differentiation"
    is_grad_enabled = torch.is_grad_enabled()
    open_autocasts = 0
    for node in module.graph.nodes:
        # A write such as `x[0] = y` has no result, and leaves its history on an operand.
        is_write = is_grad_enabled and node.op != "output" and _traced(node) is None
        if node.op != "placeholder" and any(map(_has_history, node.all_input_nodes if is_write else [node])):
            return "gradients are needed; for inference, call it under torch.no_grad()"
        # These have no operands that would keep them in order with the engines.
        if node.op == "call_function" and str(node.target).startswith("streams."):
            return "it records or waits for streams or events"
        if node.target is torch._C._set_grad_enabled:
            is_grad_enabled = node.args[0]
        open_autocasts += (node.target is torch.amp._enter_autocast) - (
            node.target is torch.amp._exit_autocast
        )
    if is_grad_enabled != torch.is_grad_enabled() or open_autocasts:
        return "it leaves gradients or autocast switched"
    return None


def _without_scalar_arguments(module: fx.GraphModule) -> fx.GraphModule:
    """A copy that reads sizes off its tensors, and has Python's floats as constants. It takes the same."""
    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    graph.output(graph.graph_copy(module.graph, copies))
    placeholders = module.graph.find_nodes(op="placeholder")
    tensors = [node for node in placeholders if isinstance(_traced(node), torch.Tensor)]
    sizes = {
        size.node.expr: (copies[node], axis)
        for node in reversed(tensors)
        for axis, size in enumerate(_traced(node).shape)
        if _is_symbolic(size)
    }
    first_step = next(node for node in graph.nodes if node.op != "placeholder")
    for node in placeholders:
        if _is_symbolic(_traced(node)) and _traced(node).node.expr in sizes:
            with graph.inserting_before(first_step):
                copies[node].replace_all_uses_with(graph.call_method("size", sizes[_traced(node).node.expr]))
    for node in module.graph.find_nodes(op="call_method", target="item"):
        if getattr(node.args[0].meta.get("grapharg"), "pass_arg_as_tensor", False):
            # Reading it guards on it, so another value compiles another graph.
            copies[node].op, copies[node].target, copies[node].args = (
                "call_function",
                float,
                (float(_traced(node)),),
            )
    for node in graph.nodes:
        node.meta.pop("grapharg", None)
    return fx.GraphModule(module, graph)
