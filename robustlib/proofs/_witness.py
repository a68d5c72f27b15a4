"""Exact trial points, at which a false symbolic statement shows itself."""

import random
from collections.abc import Collection, Iterator
from typing import Any

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

_TRIALS = 12
_VALUES = [
    sp.Rational(value)
    for value in ("1", "2", "3", "5", "8", "1/2", "1/3", "7/4", "1/50", "40")
]
# Below one half, so that any two are part of one distribution.
_CHANCES = [sp.Rational(value) for value in ("1/3", "1/4", "1/5", "2/5", "1/10")]


class _Probability(sp.Symbol):
    pass


def probabilities(names: str) -> Any:
    """As ``sympy.symbols``, for chances: a counterexample keeps them between 0 and 1.

    Example:
        >>> from robustlib.proofs import probabilities
        >>> probabilities("p1:3")
        (p1, p2)
    """
    return sp.symbols(names, cls=_Probability, positive=True)


def trial_values(expression: Any) -> Iterator[tuple[Any, str]]:
    """Yield the entries of ``expression`` at points that obey its assumptions.

    Each comes with a description of the point. Points at which the expression is
    undefined are passed over.
    """
    if expression.has(sp.Limit):  # while its variable is a symbol
        expression = expression.doit()
    indices = [index for index in expression.free_symbols if isinstance(index, sp.Idx)]
    if expression.has(sp.Limit) or any(index.upper is not None for index in indices):
        return  # no point can be drawn that is sure to obey them
    generator = random.Random(0)
    for trial in range(_TRIALS):
        point = _draw_point(expression, generator, size=2 + trial % 2)
        if point is None:
            continue
        try:
            # xreplace is fast, but would also replace a sum's own variable.
            bound = expression.has(sp.Sum, sp.Product, sp.Integral, sp.Derivative)
            value = (
                _substituted(expression, point) if bound else expression.xreplace(point)
            )
            value = value.doit()
            if isinstance(value, sp.MatrixExpr):
                value = value.as_explicit()
            # Only now is it known which entries a[i] and a[n] are, and if they are one.
            entries = _draw_values(value.atoms(sp.Indexed), generator)
            value = value.xreplace(entries or {})
        except (
            ValueError,
            IndexError,
            ZeroDivisionError,
        ):  # a singular matrix, for one
            continue
        for entry in value if value.is_Matrix else [value]:
            if entry.is_number and entry.is_finite:
                yield entry, _describe(point | (entries or {}))


def _substituted(expression: Any, point: dict[Any, Any]) -> Any:
    numbers = {name: value for name, value in point.items() if value.is_Number}
    matrices = {name: value for name, value in point.items() if not value.is_Number}
    if expression.has(sp.Derivative, sp.Integral):  # while their variables are symbols
        expression = expression.doit()
    return expression.xreplace(matrices).subs(numbers)


def _draw_point(
    expression: Any, generator: random.Random, size: int
) -> dict[Any, Any] | None:
    matrices = sorted(expression.atoms(sp.MatrixSymbol), key=str)
    lengths = {s for matrix in matrices for s in sp.Tuple(*matrix.shape).free_symbols}
    if not all(_obeys(sp.Integer(size), length) for length in lengths):
        return None
    point = dict.fromkeys(lengths, sp.Integer(size))
    indexed = expression.atoms(sp.Indexed)
    families = {*indexed, *(entry.base.label for entry in indexed)}
    symbols = expression.free_symbols - {*matrices, *lengths, *families}
    scalars = _draw_values(symbols, generator, counts=_counting_symbols(expression))
    if scalars is None:
        return None
    point |= scalars
    for matrix in matrices:
        rows, columns = sp.Tuple(*matrix.shape).xreplace(point)
        entries = [generator.randint(-3, 3) for _ in range(rows * columns)]
        point[matrix] = sp.ImmutableMatrix(rows, columns, entries)
    return point


def _counting_symbols(expression: Any) -> set[Any]:
    """Those in an index or in a sum's limits, which only whole numbers can fill."""
    places = [entry.indices for entry in expression.atoms(sp.Indexed)]
    places += [entry.indices for entry in expression.atoms(MatrixElement)]
    places += [total.limits for total in expression.atoms(sp.Sum, sp.Product)]
    return {symbol for place in places for symbol in sp.Tuple(*place).free_symbols}


def _draw_values(
    unknowns: set[Any], generator: random.Random, counts: Collection[Any] = ()
) -> dict[Any, Any] | None:
    values = {}
    for unknown in sorted(unknowns, key=str):
        candidates = (*_VALUES, sp.S.Zero, *(-value for value in _VALUES))
        if unknown in counts:
            candidates = tuple(_VALUES[:5])
        allowed = [value for value in candidates if _obeys(value, unknown)]
        if not allowed:
            return None
        chance = isinstance(unknown, _Probability)
        values[unknown] = generator.choice(_CHANCES if chance else allowed)
    return values


def _obeys(value: Any, unknown: Any) -> bool:
    facts = unknown.assumptions0.items()
    return all(getattr(value, f"is_{name}") == holds for name, holds in facts)


def _describe(point: dict[Any, Any]) -> str:
    scalars = [f"{name} = {value}" for name, value in point.items() if value.is_Number]
    if len(scalars) < len(point) or len(scalars) > 4:
        return " at an exact trial point"
    return " at " + ", ".join(scalars) if scalars else ""
