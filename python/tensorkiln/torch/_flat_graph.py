"""An exported program's graph, and the program that is assembled from its parts."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from tensorkiln.torch._engine_call import EngineCall
from tensorkiln.torch._nodes import chain_of, is_scalar, tensors_of, value_of
from tensorkiln.torch._partition import Piece
from tensorkiln.torch._program import Program
from tensorkiln.torch._report import Fallback
from tensorkiln.torch._signature import Signature

aten = torch.ops.aten

# These restate what tracing assumed: `Signature` checks the inputs, and engines check their own sizes.
_ASSUMPTIONS = (
    aten._assert_scalar.default,
    aten._assert_tensor_metadata.default,
    aten.sym_constrain_range_for_size.default,
)


class FlatGraph:
    """`state` is the model's own tensors, and `writes` the new value of each placeholder that is mutated."""

    def __init__(self, exported: ExportedProgram) -> None:
        self.module = exported.graph_module
        self.placeholders = self.module.graph.find_nodes(op="placeholder")
        self.arguments: list[fx.Node] = []
        self.state: dict[fx.Node, Any] = {}
        by_name: dict[str, fx.Node] = {}
        stored = {**exported.state_dict, **exported.constants}
        for node, spec in zip(self.placeholders, exported.graph_signature.input_specs, strict=True):
            by_name[spec.target or node.name] = node
            if spec.kind == InputKind.USER_INPUT:
                self.arguments.append(node)
            else:
                self.state[node] = stored[spec.target]

        self.results: list[Any] = []
        self.writes: dict[fx.Node, fx.Node] = {}
        outputs = self.module.graph.output_node().args[0]
        for value, spec in zip(outputs, exported.graph_signature.output_specs, strict=True):
            if spec.kind == OutputKind.USER_OUTPUT:
                self.results.append(value)
            else:
                self.writes[by_name[spec.target]] = value

        devices = (tensor.device for node in self.module.graph.nodes for tensor in tensors_of(node))
        self.device = next((each for each in devices if each.type == "cuda"), torch.device("cpu"))
        fake_mode = torch._guards.detect_fake_mode([value_of(node) for node in self.placeholders])
        self._signature = Signature(self.arguments, fake_mode.shape_env if fake_mode else None)

    def prune(self, wanted: Sequence[fx.Node]) -> None:
        graph = self.module.graph
        graph.output_node().args = (tuple(wanted),)
        for node in graph.nodes:
            if node.target in _ASSUMPTIONS:
                graph.erase_node(node)
        graph.eliminate_dead_code()

    def precompute(self, nodes: Sequence[fx.Node], weights: Mapping[fx.Node, Any]) -> dict[fx.Node, Any]:
        """Replaces nodes that follow from `weights` alone by further state, which it returns."""
        if not nodes:
            return {}
        graph = self.module.graph
        added = {}
        for node, value in self._run(nodes, weights).items():
            with graph.inserting_before(next(iter(graph.nodes))):
                placeholder = graph.placeholder(f"{node.name}_table")
            placeholder.meta["val"] = value_of(node)
            node.replace_all_uses_with(placeholder)
            added[placeholder] = value.to(value_of(node).dtype).resolve_conj()
        graph.eliminate_dead_code()
        self.state |= added
        return added

    def evaluate(self, nodes: Sequence[fx.Node], arguments: Sequence[Any]) -> dict[fx.Node, Any]:
        """PyTorch's values for `nodes`."""
        return self._run(nodes, self.state | dict(zip(self.arguments, arguments, strict=True)))

    def _run(self, nodes: Sequence[fx.Node], given: Mapping[fx.Node, Any]) -> dict[fx.Node, Any]:
        needed = set(nodes)
        for node in reversed(self.module.graph.nodes):
            if node in needed:
                needed.update(node.all_input_nodes)
        interpreter = fx.Interpreter(self.module)
        interpreter.env = dict(given)
        with torch.no_grad(), torch._C._DisableAutocast():
            for node in self.module.graph.nodes:
                if node in needed and node.op != "placeholder":
                    interpreter.env[node] = interpreter.run_node(node)
        return {node: interpreter.env[node] for node in nodes}

    def assemble(
        self,
        steps: Sequence[fx.Node | Piece],
        calls: Mapping[Piece, EngineCall],
        fallbacks: tuple[Fallback, ...],
    ) -> Program:
        graph = fx.Graph()
        attributes: dict[str, Any] = {}
        copies = {node: graph.placeholder(node.name) for node in self.arguments}

        def copy_of(node: fx.Node) -> fx.Node:
            if node not in copies:
                value = self.state[node] if node in self.state else getattr(self.module, node.target)
                # Like an engine's weights, these do not follow the model.
                attributes[node.name] = value.detach().clone() if isinstance(value, torch.Tensor) else value
                copies[node] = graph.get_attr(node.name)
            return copies[node]

        in_pytorch = {step for step in steps if isinstance(step, fx.Node)}

        def input_from(node: fx.Node) -> fx.Node:
            """Some of PyTorch's operators return another type than they trace with, as `signbit` does."""
            if node not in in_pytorch or is_scalar(node):
                return copy_of(node)
            return graph.call_function(aten.to.dtype, (copy_of(node), value_of(node).dtype))

        for index, step in enumerate(steps):
            if isinstance(step, Piece):
                attributes[f"engine_{index}"] = calls[step]
                call = graph.call_module(f"engine_{index}", tuple(map(input_from, step.inputs)))
                for position, node in enumerate(step.outputs):
                    copies[node] = graph.call_function(operator.getitem, (call, position))
            else:
                # The operand's strides need not be those of the trace.
                is_view = step.target in (aten.view.default, aten._unsafe_view.default)
                target = aten.reshape.default if is_view else step.target
                copies[step] = graph.call_function(target, *fx.map_arg((step.args, step.kwargs), copy_of))

        # One write must not change what another has yet to read.
        values = {node: copy_of(value) for node, value in self.writes.items()}
        for node, value in self.writes.items():
            if chain_of(value)[-1] in self.writes:
                values[node] = graph.call_function(aten.clone.default, (values[node],))
        for node, value in values.items():
            graph.call_function(aten.copy_.default, (copy_of(node), value))
        graph.output(fx.map_arg(tuple(self.results), copy_of))
        mutated = tuple(index for index, node in enumerate(self.arguments) if node in self.writes)
        return Program(fx.GraphModule(attributes, graph), self._signature, self.device, mutated, fallbacks)
