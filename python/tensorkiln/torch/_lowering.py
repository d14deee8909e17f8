"""Turns an exported program into engines, and a graph that calls them."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from tensorkiln._errors import InvalidArgumentError
from tensorkiln.torch import _exporter
from tensorkiln.torch._aliases import AliasError, restore_aliases, views_for_pytorch
from tensorkiln.torch._engine_call import EngineCall
from tensorkiln.torch._flat_graph import FlatGraph
from tensorkiln.torch._nodes import is_element, module_of, tensors_of
from tensorkiln.torch._options import Options
from tensorkiln.torch._partition import Partition, Piece
from tensorkiln.torch._pieces import PieceError, build_piece
from tensorkiln.torch._program import Program
from tensorkiln.torch._report import WHOLE_GRAPH, Fallback, summary_of
from tensorkiln.torch._tables import tables_in


def lower(
    exported: ExportedProgram,
    frozen: Mapping[int, torch.Tensor],
    options: Options,
    samples: Sequence[Sequence[Any]],
) -> Program:
    """Compiles as much as can be.

    Args:
        frozen: By position, arguments that engines may take as weights, unless the graph writes to them.
        samples: Flat lists of arguments, for calibration.
    """
    try:
        graph = FlatGraph(_exporter.decompose(exported))
        graph.results = restore_aliases(exported.graph, graph.placeholders, graph.results)
    except AliasError as error:
        return _left_whole(exported, str(error), options)
    except Exception as error:
        return _left_whole(exported, f"PyTorch's exporter failed: {summary_of(error)}", options)

    weights = graph.state | {graph.arguments[index]: tensor for index, tensor in frozen.items()}
    weights = {node: tensor for node, tensor in weights.items() if node not in graph.writes}
    wanted = [*(each for each in graph.results if isinstance(each, fx.Node)), *graph.writes.values()]
    graph.prune(wanted)
    weights |= graph.precompute(tables_in(graph.module.graph, weights, wanted), weights)
    real_views = views_for_pytorch(graph.module.graph, graph.results)
    build_options = options.for_build(graph.device)

    calls: dict[Piece, EngineCall] = {}
    rejected: dict[fx.Node, str] = {}
    while True:
        partition = Partition(graph.module.graph, wanted, graph.device, weights, real_views, rejected)
        fallbacks = tuple(
            Fallback(str(node.target), reason, module_of(node))
            for node, reason in partition.worth_reporting.items()
        )
        options.permit(fallbacks)
        pieces = [step for step in partition.steps if isinstance(step, Piece)]
        if len(pieces) > 1 and build_options.get("calibration_cache") is not None:
            raise InvalidArgumentError(
                f"a calibration_cache holds the ranges of one engine, but the graph needs {len(pieces)}; "
                "give calibration without it"
            )
        try:
            for piece in (each for each in pieces if each not in calls):
                values = [graph.evaluate(piece.inputs, sample) for sample in samples]
                calls[piece] = build_piece(piece, weights, graph.device, build_options, values)
        except PieceError as error:
            rejected |= dict.fromkeys(_suspects(piece, error.culprit), str(error))
        else:
            return graph.assemble(partition.steps, calls, fallbacks)


def _left_whole(exported: ExportedProgram, reason: str, options: Options) -> Program:
    fallbacks = (Fallback(WHOLE_GRAPH, reason),)
    options.permit(fallbacks)
    graph = FlatGraph(exported)
    return graph.assemble([n for n in graph.module.graph.nodes if n.op == "call_function"], {}, fallbacks)


def _suspects(piece: Piece, culprit: fx.Node | None) -> list[fx.Node]:
    """With the culprit go the nodes like it, or each layer of a model would cost another attempt."""
    if culprit is None:
        return list(piece.nodes)
    if is_element(culprit):
        culprit = culprit.args[0]

    def form(node: fx.Node) -> str:
        operands = fx.map_arg((node.args, node.kwargs), lambda n: [(t.dtype, t.dim()) for t in tensors_of(n)])
        return str(operands)

    return [node for node in piece.nodes if node.target == culprit.target and form(node) == form(culprit)]
