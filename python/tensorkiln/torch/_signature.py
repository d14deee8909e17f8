"""The arguments for which a traced graph is right."""

import copy
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import sympy
import torch
from torch import fx

from tensorkiln.torch._nodes import value_of

_MOST_REMEMBERED = 4096


@dataclass(frozen=True)
class _TensorType:
    dtype: torch.dtype
    device: torch.device
    layout: torch.layout
    shape: tuple[sympy.Expr, ...]


class Signature:
    """Types, devices and sizes, with every condition on the sizes that tracing relied on."""

    def __init__(self, arguments: Sequence[fx.Node], shape_env: Any) -> None:
        self._varying = [index for index, node in enumerate(arguments) if _may_vary(value_of(node))]
        self._names = [node.name for node in arguments]
        self._expected = [_expectation(value_of(node)) for node in arguments]
        self._symbols = _name_symbols(dict(zip(self._names, self._expected, strict=True)))
        self._conditions = _conditions_on(set(self._symbols), shape_env) if self._symbols else []
        self._accepted: set[Hashable] = set()

    def mismatch(self, arguments: Sequence[Any]) -> str | None:
        """Why the graph is not for these arguments."""
        return self._mismatch(tuple(map(_form_of, arguments)), arguments)

    def admits_sizes(self, arguments: Sequence[Any]) -> bool:
        """For a caller that has checked all but the sizes that vary."""
        key = [getattr(arguments[index], "shape", arguments[index]) for index in self._varying]
        return self._mismatch(tuple(key), arguments) is None

    def moved(self, source: torch.device, destination: torch.device) -> "Signature":
        moved = copy.copy(self)
        moved._expected = [
            replace(each, device=destination)
            if isinstance(each, _TensorType) and each.device == source
            else each
            for each in self._expected
        ]
        return moved

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_accepted": set()}

    def _mismatch(self, key: Hashable, arguments: Sequence[Any]) -> str | None:
        """The algebra is slow, so it is done once for each key."""
        if key in self._accepted:
            return None
        problem = self._examine(arguments)
        if problem is None:
            if len(self._accepted) >= _MOST_REMEMBERED:
                self._accepted.clear()
            self._accepted.add(key)
        return problem

    def _examine(self, arguments: Sequence[Any]) -> str | None:
        sizes: list[tuple[str, sympy.Expr, int]] = []
        for name, expected, given in zip(self._names, self._expected, arguments, strict=True):
            if isinstance(expected, _TensorType):
                if problem := _type_mismatch(expected, given):
                    return f"{name} must {problem}"
                pairs = enumerate(zip(expected.shape, given.shape, strict=True))
                sizes += [(f"{name}.shape[{axis}]", size, actual) for axis, (size, actual) in pairs]
            elif isinstance(expected, sympy.Expr):
                if type(given) is not int:
                    return f"{name} must be an int, not {type(given).__name__}"
                sizes.append((name, expected, given))
            elif type(given) is not type(expected) or repr(given) != repr(expected):
                return f"{name} was compiled as the constant {expected!r}, but is {given!r}"

        values = _solve(sizes)
        for label, size, actual in sizes:
            if size.xreplace(values) != actual:
                return f"{label} must be {self._describe(size, values)}, not {actual}"
        for condition in self._conditions:
            if not condition.xreplace(values):
                return f"the sizes must have {self._describe(condition, values)}"
        return None

    def _describe(self, formula: sympy.Basic, values: Mapping[sympy.Symbol, Any]) -> str:
        symbols = sorted(formula.free_symbols, key=str)
        text = str(formula)
        for symbol in sorted(symbols, key=lambda each: -len(each.name)):
            text = text.replace(symbol.name, self._symbols[symbol])
        known = ", ".join(f"{self._symbols[each]} = {values[each]}" for each in symbols if each in values)
        return f"{text} (here {known})" if known else text


def _form_of(argument: Any) -> Hashable:
    if not isinstance(argument, torch.Tensor):
        return repr(argument)
    # A nested tensor has no shape.
    return None if argument.is_nested else (argument.shape, argument.dtype, argument.device, argument.layout)


def _may_vary(value: Any) -> bool:
    return not isinstance(value, torch.Tensor) or any(isinstance(size, torch.SymInt) for size in value.shape)


def _expectation(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return _TensorType(value.dtype, value.device, value.layout, tuple(map(_formula, value.shape)))
    return _formula(value) if isinstance(value, torch.SymInt) else value


def _formula(size: Any) -> sympy.Expr:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def _name_symbols(expected: Mapping[str, Any]) -> dict[sympy.Symbol, str]:
    """Each is called after the first size that equals it, if there is one."""
    sizes: dict[str, sympy.Expr] = {}
    for name, each in expected.items():
        if isinstance(each, _TensorType):
            sizes |= {f"{name}.shape[{axis}]": size for axis, size in enumerate(each.shape)}
        elif isinstance(each, sympy.Expr):
            sizes[name] = each
    names = {symbol: symbol.name for size in sizes.values() for symbol in size.free_symbols}
    return names | {size: label for label, size in reversed(sizes.items()) if size.is_Symbol}


def _conditions_on(symbols: set[sympy.Symbol], shape_env: Any) -> list[sympy.Basic]:
    conditions = []
    for symbol in sorted(symbols, key=str):
        bounds = shape_env.var_to_range[symbol]
        # Tracing takes every size to be 2 or more, and torch.export lets its graphs run on 0 and 1 too.
        if bounds.lower.is_Integer and bounds.lower > 2:
            conditions.append(symbol >= bounds.lower)
        if bounds.upper.is_Integer:
            conditions.append(symbol <= bounds.upper)
    deferred = [each for group in shape_env.deferred_runtime_asserts.values() for each in group]
    for guard in (*shape_env.guards, *deferred):
        condition = shape_env.replace(guard.expr)
        if condition.free_symbols and condition.free_symbols <= symbols:
            conditions.append(condition)
    return list(dict.fromkeys(conditions))


def _type_mismatch(expected: _TensorType, given: Any) -> str | None:
    if not isinstance(given, torch.Tensor):
        return f"be a tensor, not {type(given).__name__}"
    if given.dtype != expected.dtype:
        return f"have type {expected.dtype}, not {given.dtype}"
    if given.device != expected.device:
        return f"be on {expected.device}, not {given.device}"
    if given.is_nested:
        return "not be a nested tensor"
    if given.layout != expected.layout:
        return f"have the layout {expected.layout}, not {given.layout}"
    if given.dim() != len(expected.shape):
        return f"have {len(expected.shape)} axes, not {given.dim()}"
    return None


def _solve(sizes: Sequence[tuple[str, sympy.Expr, int]]) -> dict[sympy.Symbol, sympy.Integer]:
    """The symbols' values. A size that is not a symbol itself is linear in one."""
    values = {size: sympy.Integer(actual) for _, size, actual in reversed(sizes) if size.is_Symbol}
    for _, size, actual in sizes:
        unknown = size.free_symbols - values.keys()
        if len(unknown) == 1:
            (symbol,) = unknown
            offset, term = size.xreplace(values).as_coeff_Add()
            values[symbol] = (actual - offset) // term.as_coeff_Mul()[0]
    return values
