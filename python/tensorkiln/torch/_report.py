"""What became of a graph."""

from collections import Counter
from dataclasses import dataclass

from tensorkiln._engine import Engine


@dataclass(frozen=True)
class Fallback:
    """An operator that stays in PyTorch. `module` is the path of the submodule that calls it, if known."""

    operator: str
    reason: str
    module: str = ""


WHOLE_GRAPH = "the whole graph"


@dataclass(frozen=True)
class Report:
    """The engines in the order in which they run, and what PyTorch computes around them."""

    engines: tuple[Engine, ...]
    fallbacks: tuple[Fallback, ...]

    def __str__(self) -> str:
        engines = f"{len(self.engines)} engine{'' if len(self.engines) == 1 else 's'}"
        if not self.fallbacks:
            return f"{engines}, and nothing left to PyTorch"
        return f"{engines}, and left to PyTorch:\n{describe(self.fallbacks)}"


def describe(fallbacks: tuple[Fallback, ...]) -> str:
    """A line for each operator and reason."""
    counts = Counter((each.operator, each.reason) for each in fallbacks)
    first_modules = {(each.operator, each.reason): each.module for each in reversed(fallbacks)}
    lines = []
    for (operator, reason), count in counts.items():
        module = first_modules[operator, reason]
        place = (f" in {module}" if module else "") + (f" and {count - 1} more" if count > 1 else "")
        lines.append(f"  {operator}{place}: {reason}")
    return "\n".join(lines)


def summary_of(error: BaseException) -> str:
    """The first line of its deepest cause. PyTorch's own messages fill pages."""
    while error.__cause__ is not None:
        error = error.__cause__
    return str(error).strip().partition("\n")[0] or type(error).__name__
