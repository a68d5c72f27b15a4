"""Checks of every case of a finite range, in exact arithmetic."""

import numbers
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from robustlib._core.validation import require_choice
from robustlib.proofs._evidence import EXHAUSTIVE, Evidence, Refuted, Undecided


def exhaustive(
    left: Callable[..., Any],
    right: Callable[..., Any],
    cases: Iterable[Any],
    *,
    over: str,
    relation: str = "==",
) -> Evidence:
    """Check ``left(*case) == right(*case)``, or ``<=``, for every case.

    Args:
        left: returns an integer, a ``Fraction`` or a SymPy rational; never a float.
        right: the same, computed another way.
        cases: tuples of arguments, or single arguments.
        over: the range in words, for the display.
        relation: ``"=="`` or ``"<="``.

    Example:
        >>> from robustlib.proofs import exhaustive
        >>> exhaustive(
        ...     lambda n: sum(range(n)), lambda n: n * (n - 1) // 2, range(50),
        ...     over="n < 50",
        ... ).scope
        'n < 50; 50 cases'
    """
    require_choice("relation", relation, ("==", "<="))
    count = 0
    for case in cases:
        arguments = _unbounded(case if isinstance(case, tuple) else (case,))
        try:
            with np.errstate(over="raise"):
                a, b = left(*arguments), right(*arguments)
        except FloatingPointError as error:
            raise TypeError(
                f"An exhaustive check needs exact numbers, got an {error} in case "
                f"{count + 1}. Compute with Python's int, not NumPy's."
            ) from error
        if not (_is_exact(a) and _is_exact(b)):
            raise TypeError(
                f"An exhaustive check needs exact numbers, got {a!r} and {b!r}. "
                "Compute with fractions.Fraction and Python's int; NumPy's overflow."
            )
        if not (a == b if relation == "==" else a <= b):
            raise Refuted(f"case {count + 1} gives {a} against {b}")
        count += 1
    if count == 0:
        raise Undecided(f"There was no case to check in {over!r}. Widen the range.")
    return Evidence(EXHAUSTIVE, f"{over}; {count:,} cases")


def _unbounded(value: Any) -> Any:
    """With Python's integers in place of NumPy's."""
    if type(value) in (tuple, list):
        return type(value)(map(_unbounded, value))
    if isinstance(value, np.ndarray) and value.dtype.kind in "iu":
        return value.astype(object)
    return int(value) if isinstance(value, np.integer) else value


def _is_exact(number: Any) -> bool:
    """NumPy's integers count as rational, even inside a Fraction, but overflow."""
    return isinstance(number, numbers.Rational) and not any(
        isinstance(part, np.integer)
        for part in (number, number.numerator, number.denominator)
    )
