"""Checks by computer algebra. What SymPy cannot settle fails as undecided."""

from collections.abc import Iterator
from typing import Any

import sympy as sp

from robustlib.proofs._evidence import (
    FIXED_SIZE,
    SYMBOLIC,
    Evidence,
    Refuted,
    Undecided,
)
from robustlib.proofs._witness import trial_values

_WEAKER = "Rewrite the statement, add assumptions, or use a weaker kind of check."


def identity(left: Any, right: Any, *, size: str) -> Evidence:
    """Check that two SymPy expressions or matrices are equal wherever both are defined.

    Args:
        left: a scalar, a ``Matrix``, or an expression in ``MatrixSymbol``.
        right: the same kind and shape; ``0`` stands for a zero matrix too.
        size: ``"any"`` if the expressions cover every size of the statement, else
            the size that they were written out for, such as ``"d = 3"``.

    Example:
        >>> import sympy as sp
        >>> from robustlib.proofs import identity
        >>> x = sp.Symbol("x")
        >>> identity(sp.diff(x**3, x), 3 * x**2, size="any").strength
        'symbolic'
    """
    difference = _difference(left, right)
    evidence = _evidence(difference, size)
    # Refuting first spares SymPy a long search for a simplification that is not there.
    for value, where in trial_values(difference):
        if _sign(abs(value)):
            raise Refuted(f"the sides differ by {float(abs(value)):.3g}{where}")
    explicit = isinstance(difference, sp.MatrixBase)
    if all(map(_is_zero, difference if explicit else [difference])):
        return evidence
    raise Undecided(f"SymPy could not reduce {difference} to zero. {_WEAKER}")


def inequality(smaller: Any, larger: Any, *, size: str) -> Evidence:
    """Check ``smaller <= larger`` under the assumptions that the symbols carry.

    ``size`` is as for :func:`identity`.

    Example:
        >>> import sympy as sp
        >>> from robustlib.proofs import inequality
        >>> a, b = sp.symbols("a b", real=True)
        >>> inequality(2 * a * b, a**2 + b**2, size="any").strength
        'symbolic'
    """
    gap = _scalar(_difference(larger, smaller))
    if any(form.is_nonnegative for form in _forms(gap)):
        return _evidence(gap, size)
    for value, where in trial_values(gap):
        if _sign(value) < 0:
            raise Refuted(f"the bound is passed by {float(-value):.3g}{where}")
    raise Undecided(f"SymPy could not show that {gap} is non-negative. {_WEAKER}")


def series(
    expression: Any,
    expansion: Any,
    variable: Any,
    *,
    order: int,
    size: str,
    at: Any = 0,
) -> Evidence:
    r"""Check that ``expression = expansion + O(h**order)`` as ``h`` falls to zero.

    Here :math:`h` is ``variable - at``, or ``1 / abs(variable)`` if ``at`` is infinite.
    The other symbols take general values, at which the coefficients are defined.
    ``size`` is as for :func:`identity`.

    Example:
        >>> import sympy as sp
        >>> from robustlib.proofs import series
        >>> x = sp.Symbol("x", positive=True)
        >>> series(x / (1 + x), 1 - 1 / x, x, at=sp.oo, order=2, size="any").strength
        'symbolic'
    """
    remainder = _scalar(_difference(expression, expansion))
    _require_one_of_each_name(remainder, variable)
    evidence = _evidence(remainder, size)
    h = sp.Dummy("h", positive=True)
    near = sp.sign(at) / h if at in (sp.oo, -sp.oo) else at + h
    remainder = remainder.subs(variable, near)
    # SymPy would expand h**n to nothing, whatever n is.
    if any(p.base.has(h) and p.exp.free_symbols for p in remainder.atoms(sp.Pow)):
        raise Undecided(f"{expression} has a symbolic exponent. {_WEAKER}")
    try:
        expanded = sp.series(sp.together(remainder), h, 0, order)
    except (NotImplementedError, sp.PoleError) as error:
        raise Undecided(f"SymPy could not expand {expression}. {_WEAKER}") from error
    if (tail := expanded.getO()) is not None and not sp.O(h**order, h).contains(tail):
        raise Undecided(f"SymPy expanded {expression} only up to {tail}. {_WEAKER}")
    terms = sp.collect(sp.expand(expanded.removeO()), h, evaluate=False)
    for power, coefficient in sorted(terms.items(), key=str):
        if _is_zero(coefficient):
            continue
        # An expansion that SymPy returned untouched may still be small enough.
        ratio = sp.limit(abs(power * coefficient) / h**order, h, 0)
        if coefficient.has(h) and not ratio.has(sp.oo):
            raise Undecided(f"{expression} has no power series there. {_WEAKER}")
        try:
            identity(coefficient, 0, size=size)
        except Refuted:
            degree = power.as_coeff_exponent(h)[1]
            raise Refuted(f"a term of order {degree} remains") from None
    return evidence


def _difference(left: Any, right: Any) -> Any:
    left, right = sp.sympify(left, strict=True), sp.sympify(right, strict=True)
    if left.has(sp.Float) or right.has(sp.Float):
        raise TypeError(
            "A symbolic check needs exact numbers, got the floats "
            f"{left.atoms(sp.Float) | right.atoms(sp.Float)}. Use sp.Rational."
        )
    _require_one_of_each_name(left, right)
    for binder in sp.Tuple(left, right).atoms(sp.Sum, sp.Product, sp.Integral):
        _require_one_of_each_name(binder.function, *binder.variables)
    if left.is_Matrix and right is sp.S.Zero:
        return left
    shapes = [side.shape if side.is_Matrix else () for side in (left, right)]
    if shapes[0] != shapes[1]:
        raise ValueError(
            f"Both sides must have one shape, got {shapes[0]} and {shapes[1]}. "
            "Transpose one, or take the entry of a 1 by 1 matrix."
        )
    return left - right


def _require_one_of_each_name(*sides: Any) -> None:
    """To SymPy, symbols with one name and other assumptions are different unknowns."""
    kinds = sp.Symbol, sp.MatrixSymbol
    seen: dict[str, Any] = {}
    for symbol in {s for side in sides for s in side.free_symbols}:
        if isinstance(symbol, kinds) and not isinstance(symbol, sp.Dummy):
            other = seen.setdefault(symbol.name, symbol)
            if other != symbol:
                raise ValueError(
                    f"Each name must stand for one symbol, got two called "
                    f"{symbol.name}: {sp.srepr(symbol)} and {sp.srepr(other)}. Make it "
                    "once, and use it on both sides."
                )


def _scalar(expression: Any) -> Any:
    if expression.is_Matrix:
        raise TypeError(
            f"This check compares scalars, got matrices of shape {expression.shape}. "
            "Pass one entry, a trace or a quadratic form."
        )
    return expression


def _evidence(expression: Any, size: str) -> Evidence:
    if size != "any":
        return Evidence(FIXED_SIZE, size)
    matrices = expression.atoms(sp.MatrixSymbol)
    if isinstance(expression, sp.MatrixBase) or any(
        length.is_number and length > 1 for m in matrices for length in m.shape
    ):
        raise ValueError(
            "size='any' needs matrices of symbolic size, got matrices of a fixed "
            "size. Name that size, as in size='d = 3'."
        )
    return Evidence(SYMBOLIC, "any size")


def _forms(expression: Any) -> Iterator[Any]:
    """Equal forms of an expression, the cheap ones first."""
    expression = expression.doit()
    yield expression
    if expression.has(sp.MatrixSymbol):
        yield expression.expand().doit()
    else:
        yield sp.factor(expression)
        yield sp.simplify(expression)
        yield sp.expand(expression)


def _is_zero(expression: Any) -> bool:
    return any(
        form == 0 or isinstance(form, sp.ZeroMatrix) for form in _forms(expression)
    )


def _sign(number: Any) -> int:
    """The sign of a real number, or 0 where it cannot be told apart from zero."""
    try:
        value = number.evalf(30, strict=True)
    except sp.PrecisionExhausted:
        return 0
    return int(sp.sign(value)) if value.is_Number else 0
