"""The backend for `torch.compile`."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx

from tensorkiln._errors import InvalidArgumentError
from tensorkiln.torch._captured import CapturedGraph
from tensorkiln.torch._lowering import lower
from tensorkiln.torch._options import Options
from tensorkiln.torch._program import Program
from tensorkiln.torch._report import WHOLE_GRAPH, Fallback, Report, summary_of
from tensorkiln.torch._weights import ProgramsByWeights

# Tracing has global state.
_compiling = threading.RLock()


def backend(
    graph: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="tensorkiln", options=...)` calls with each graph."""
    if mode is not None:
        raise InvalidArgumentError(f"mode={mode!r} is Inductor's; use options={{'optimization_level': ...}}")
    return _CompiledGraph(CapturedGraph(graph, example_inputs), Options(options or {})).run


class _CompiledGraph:
    """Builds engines when it is called with weights, or sizes, that it has none for."""

    def __init__(self, captured: CapturedGraph, options: Options) -> None:
        self._captured = captured
        self._options = options
        self._programs = ProgramsByWeights(captured.weights, captured.name_of)
        self._is_left_to_pytorch = False

    def run(self, *arguments: Any) -> Any:
        program = None if self._is_left_to_pytorch else self._find(arguments) or self._compile(arguments)
        if program is None:
            return self._captured.module(*arguments)
        if program.mutated and program.mutates_shared_memory(arguments):
            self._options.permit(
                (Fallback(WHOLE_GRAPH, "it writes to an input that shares memory with another"),)
            )
            return self._captured.module(*arguments)
        return self._captured.detach(program.run(arguments))

    def _find(self, arguments: Sequence[Any]) -> Program | None:
        for program in self._programs.find(arguments):
            # PyTorch's guards cover the rest, but exporting may have assumed more about dynamic sizes.
            if program.signature.admits_sizes(arguments):
                return program
        return None

    def _compile(self, arguments: Sequence[Any]) -> Program | None:
        with _compiling:
            if (program := self._find(arguments)) or self._is_left_to_pytorch:
                return program
            obstacle = self._captured.obstacle
            try:
                exported = None if obstacle else self._captured.export(arguments)
            except Exception as error:
                obstacle = f"torch.export failed: {summary_of(error)}"
            if obstacle is not None:
                self._options.publish(Report((), (Fallback(WHOLE_GRAPH, obstacle),)))
                self._is_left_to_pytorch = True
                return None

            self._programs.prepare(arguments)
            weights = {index: arguments[index] for index in self._programs.frozen}
            samples = [self._captured.arguments_for(each, arguments) for each in self._options.calibration]
            program = lower(exported, weights, self._options, samples)
            self._options.publish(program.report)
            if not program.report.engines:
                self._is_left_to_pytorch = True
                return None
            self._programs.add(arguments, program)
            return program
