"""A compiled graph: engines with PyTorch's operators between them. It pickles, and can change its device."""

import pydoc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from tensorkiln._build import load
from tensorkiln._errors import InvalidModelError
from tensorkiln.torch._engine_call import EngineCall, on_device
from tensorkiln.torch._report import Fallback, Report
from tensorkiln.torch._signature import Signature


@dataclass(frozen=True)
class Program:
    """`graph` takes and returns flat sequences. It writes to the arguments at the positions `mutated`."""

    graph: fx.GraphModule
    signature: Signature
    device: torch.device
    mutated: tuple[int, ...]
    fallbacks: tuple[Fallback, ...]

    @property
    def report(self) -> Report:
        calls = [each for each in self.graph.children() if isinstance(each, EngineCall)]
        return Report(tuple(call.engine for call in calls), self.fallbacks)

    def run(self, arguments: Sequence[Any]) -> Sequence[Any]:
        if not self.fallbacks and not self.mutated and not torch._C._is_any_autocast_enabled():
            return self.graph.forward(*arguments)  # type: ignore[no-any-return]
        # The graph has its casts already.
        with torch.no_grad(), torch._C._DisableAutocast():
            return self.graph.forward(*arguments)  # type: ignore[no-any-return]

    def mutates_shared_memory(self, arguments: Sequence[Any]) -> bool:
        """Whether a write to one argument might be seen through another, which tracing ruled out."""
        memory = [a.untyped_storage().data_ptr() if isinstance(a, torch.Tensor) else 0 for a in arguments]
        return any(memory[index] != 0 and memory.count(memory[index]) > 1 for index in self.mutated)


@dataclass(frozen=True)
class SavedProgram:
    """A program as plain data. A pickled `GraphModule` would be traced again, which fixes random numbers."""

    graph: "_SavedGraph"
    signature: Signature
    device: torch.device
    mutated: tuple[int, ...]
    fallbacks: tuple[Fallback, ...]

    @classmethod
    def of(cls, program: Program) -> "SavedProgram":
        graph = _save_graph(program.graph)
        return cls(graph, program.signature, program.device, program.mutated, program.fallbacks)

    def restore(self, device: torch.device) -> Program:
        graph = _restore_graph(self.graph, self.device, device)
        signature = self.signature.moved(self.device, device)
        return Program(graph, signature, device, self.mutated, self.fallbacks)


@dataclass(frozen=True)
class _Reference:
    node: str


@dataclass(frozen=True)
class _SavedOperator:
    """One that is another's argument, as a custom operator that writes to its operands is."""

    name: str


@dataclass(frozen=True)
class _SavedNode:
    op: str
    name: str
    target: str
    args: Any
    kwargs: Any


@dataclass(frozen=True)
class _SavedEngine:
    contents: bytes
    permutations: list[list[int] | None]


@dataclass(frozen=True)
class _SavedTensor:
    on_host: torch.Tensor
    device: torch.device


@dataclass(frozen=True)
class _SavedGraph:
    nodes: list[_SavedNode]
    attributes: dict[str, Any]


def _save_graph(module: fx.GraphModule) -> _SavedGraph:
    saved = _SavedGraph([], {})
    for node in module.graph.nodes:
        target = fx.node._get_qualified_name(node.target) if node.op == "call_function" else node.target
        args, kwargs = fx.node.map_aggregate((node.args, node.kwargs), _save_argument)
        saved.nodes.append(_SavedNode(node.op, node.name, target, args, kwargs))
        if node.op in ("get_attr", "call_module"):
            saved.attributes[target] = _save_attribute(getattr(module, target))
    return saved


def _save_argument(value: Any) -> Any:
    if isinstance(value, torch._ops.OperatorBase):
        return _SavedOperator(fx.node._get_qualified_name(value))
    return _Reference(value.name) if isinstance(value, fx.Node) else value


def _save_attribute(value: Any) -> Any:
    if isinstance(value, EngineCall):
        return _SavedEngine(value.engine.serialize(), value.permutations)
    if isinstance(value, torch.Tensor):
        return _SavedTensor(value.cpu(), value.device)
    return _save_graph(value) if isinstance(value, fx.GraphModule) else value


def _restore_graph(saved: _SavedGraph, source: torch.device, device: torch.device) -> fx.GraphModule:
    nodes: dict[str, fx.Node] = {}

    def restore(value: Any) -> Any:
        if isinstance(value, _Reference):
            return nodes[value.node]
        if isinstance(value, _SavedOperator):
            return _find_operator(value.name)
        if isinstance(value, torch.device):
            return device if value.type == source.type and value.index in (None, source.index) else value
        if isinstance(value, _SavedTensor):
            return value.on_host.to(restore(value.device), copy=True)
        if isinstance(value, _SavedEngine):
            with on_device(device):
                engine = load(value.contents, device.type, cpu_threads=torch.get_num_threads())
            return EngineCall(engine, device, value.permutations)
        return _restore_graph(value, source, device) if isinstance(value, _SavedGraph) else value

    graph = fx.Graph()
    for node in saved.nodes:
        target = _find_operator(node.target) if node.op == "call_function" else node.target
        args, kwargs = fx.node.map_aggregate((node.args, node.kwargs), restore)
        nodes[node.name] = graph.create_node(node.op, target, args, kwargs, node.name)
    return fx.GraphModule({name: restore(value) for name, value in saved.attributes.items()}, graph)


def _find_operator(name: str) -> Any:
    if (found := pydoc.locate(name)) is None:
        raise InvalidModelError(f"the module calls {name}, which is unknown; import what defines it first")
    return found
