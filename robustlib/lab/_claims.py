"""What an experiment predicts, what it must show first, and the verdicts."""

import math
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from robustlib._core.validation import require_choice, require_number
from robustlib.lab import _protocol
from robustlib.lab._comparison import Cell, Results
from robustlib.lab._protocol import Interval

SOURCES = ("paper", "extension", "ours")


def paired_interval(
    first: ArrayLike, second: ArrayLike, *, level: float = 0.95
) -> tuple[float, Interval]:
    r"""The mean of ``first - second`` over ``[n]`` seeds, and its confidence interval.

    The interval is Student's, :math:`\bar d \pm t_{(1 + \text{level})/2,\,n-1}\, s_d /
    \sqrt n`. It covers the variation that the seeds cause, and no other.
    Chapter: :doc:`/book/settling`.

    Example:
        >>> from robustlib.lab import paired_interval
        >>> mean, (low, high) = paired_interval([3, 5, 7], [1, 2, 3])
        >>> mean, round(low, 2), round(high, 2)
        (3.0, 0.52, 5.48)
    """
    _require_share("level", level)
    a, b = np.asarray(first, dtype=float), np.asarray(second, dtype=float)
    if a.shape != b.shape or a.ndim != 1 or len(a) < 2 or not np.isfinite(a - b).all():
        raise ValueError(
            f"An interval needs two or more pairs of finite values, got {a} and {b}. "
            "Run both arms on the same seeds."
        )
    mean = float(np.mean(a - b))
    standard_error = np.std(a - b, ddof=1) / np.sqrt(len(a))
    half = float(stats.t.ppf((1 + level) / 2, len(a) - 1) * standard_error)
    return mean, (mean - half, mean + half)


@dataclass(frozen=True)
class Claim:
    """A prediction about ``arm`` minus ``versus``, made before the run.

    It is ``reproduced`` if the interval of that difference lies inside the region
    claimed, and ``contradicted`` if outside. Otherwise it is a ``tie`` if the interval
    lies within ``tie_margin`` of zero, and else ``inconclusive``.
    Chapter: :doc:`/book/settling`.

    Attributes:
        arm: the arm that the claim is about.
        expect: ``"higher"``, ``"lower"`` or ``"same"``; or, for a claim that something
            costs nothing, ``"no higher"`` or ``"no lower"``.
        versus: the arm that it is compared with.
        metric: the metric compared.
        case: the case, or several to average over within each seed.
        margin: for ``"higher"`` and ``"lower"``, the least difference that counts as
            one; otherwise the largest that counts as none.
        where: words for the cases, if their names would be too long.
        source: ``"paper"`` if the paper says it, ``"extension"`` if it is the paper's
            claim in a setting that the paper did not try, or ``"ours"``.
        headline: whether it is one of the paper's main claims.
        after_the_fact: whether it was made after a test result had been seen.
        tie_margin: for ``"higher"`` and ``"lower"``, the largest difference that is
            too small to matter.
        reported: the difference that the paper reports, if it gives one.

    Example:
        >>> from robustlib.lab import Claim
        >>> Claim("matched", "same", "plain", "accuracy", margin=0.5).text
        'matched is within 0.5 of plain in accuracy'
        >>> Claim("matched", "no lower", "plain", "accuracy", margin=1).text
        'matched is at most 1 lower than plain in accuracy'
    """

    arm: str
    expect: str
    versus: str
    metric: str
    _: KW_ONLY
    case: str | tuple[str, ...] = ""
    margin: float = 0.0
    where: str = ""
    source: str | None = field(default=None, repr=False)
    headline: bool = field(default=False, repr=False)
    after_the_fact: bool = field(default=False, repr=False)
    tie_margin: float | None = field(default=None, repr=False)
    reported: float | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        expectations = "higher", "lower", "same", "no higher", "no lower"
        require_choice("expect", self.expect, expectations)
        require_number("margin", self.margin, zero=self._can_tie)
        _require_source(self)
        if self.tie_margin is not None:
            require_number("tie_margin", self.tie_margin, zero=False)

    @property
    def cases(self) -> tuple[str, ...]:
        """The cases that the claim covers."""
        return (self.case,) if isinstance(self.case, str) else tuple(self.case)

    @property
    def text(self) -> str:
        """The claim in words, made from its fields so that the two cannot differ."""
        if self.expect == "same":
            relation = f"is within {self.margin:g} of"
        elif self._can_tie:
            amount = f"over {self.margin:g} " if self.margin else ""
            relation = f"is {amount}{self.expect} than"
        else:
            direction = self.expect.removeprefix("no ")
            relation = f"is at most {self.margin:g} {direction} than"
        where = self.where or " and ".join(self.cases)
        text = f"{self.arm} {relation} {self.versus} in {self.metric}"
        return f"{where}: {text}" if where else text

    def judge(
        self, results: Results, *, seed_limit: int | None = None
    ) -> dict[str, Any]:
        """The claim's ``text``, ``verdict``, ``difference`` and ``interval``.

        Without a ``seed_limit`` the interval is at 95%, over all seeds. With one it
        allows for every planned look, and the result is a whole row of a record.
        """
        seeds, level = _look(self, results, seed_limit)

        def by_seed(arm: str) -> Any:
            cases = [results.values(self.metric, arm, case) for case in self.cases]
            return sum(values.iloc[:seeds] for values in cases) / len(cases)

        difference, interval = paired_interval(
            by_seed(self.arm), by_seed(self.versus), level=level
        )
        region = {
            "higher": (self.margin, math.inf),
            "lower": (-math.inf, -self.margin),
            "same": (-self.margin, self.margin),
            "no higher": (-math.inf, self.margin),
            "no lower": (-self.margin, math.inf),
        }[self.expect]
        tie_margin = self.tie_margin if self._can_tie else None
        return _row(self, difference, interval, region, tie_margin, seeds, level)

    @property
    def _can_tie(self) -> bool:
        return self.expect in ("higher", "lower")

    @property
    def _cells(self) -> list[Cell]:
        return [(case, arm) for case in self.cases for arm in (self.arm, self.versus)]


@dataclass(frozen=True)
class RateClaim:
    """A prediction of how often an event, such as a failed run, happens to an arm.

    A mean over seeds hides a rare failure or is swamped by it, so its rate is claimed
    instead. The interval is Clopper and Pearson's, which is exact at any number of
    seeds. Chapter: :doc:`/book/settling`.

    Attributes:
        arm: the arm that the claim is about.
        expect: ``"below"`` or ``"above"``.
        rate: the share of the runs, between 0 and 1.
        metric: a metric that is 1 if the event happened and 0 if not. Fix what counts
            as the event before the run.
        case: the case.
        where: words for the case, if its name would be too long.
        source: as for :class:`Claim`, and so are the rest.
        headline: whether it is one of the paper's main claims.
        after_the_fact: whether it was made after a test result had been seen.
        reported: the rate that the paper reports, if it gives one.

    Example:
        >>> from robustlib.lab import RateClaim
        >>> RateClaim("annealed", "below", 0.2, "failure").text
        'annealed has a failure rate below 0.2'
    """

    arm: str
    expect: str
    rate: float
    metric: str
    _: KW_ONLY
    case: str = ""
    where: str = ""
    source: str | None = None
    headline: bool = False
    after_the_fact: bool = False
    reported: float | None = None

    def __post_init__(self) -> None:
        require_choice("expect", self.expect, ("below", "above"))
        _require_share("rate", self.rate)
        _require_source(self)

    @property
    def text(self) -> str:
        """The claim in words."""
        text = f"{self.arm} has a {self.metric} rate {self.expect} {self.rate:g}"
        where = self.where or self.case
        return f"{where}: {text}" if where else text

    def judge(
        self, results: Results, *, seed_limit: int | None = None
    ) -> dict[str, Any]:
        """As :meth:`Claim.judge`, with the rate as the ``difference``."""
        seeds, level = _look(self, results, seed_limit)
        events = results.values(self.metric, self.arm, self.case).to_numpy()[:seeds]
        if not np.isin(events, (0, 1)).all():
            raise ValueError(
                f"A rate needs a metric that is 0 or 1, got {self.metric} = {events}. "
                "Return whether the event happened."
            )
        test = stats.binomtest(int(events.sum()), len(events))
        low, high = map(float, test.proportion_ci(level, method="exact"))
        below = self.expect == "below"
        region = (-math.inf, self.rate) if below else (self.rate, math.inf)
        return _row(self, float(events.mean()), (low, high), region, None, seeds, level)

    @property
    def _cells(self) -> list[Cell]:
        return [(self.case, self.arm)]


def _look(
    claim: Claim | RateClaim, results: Results, seed_limit: int | None
) -> tuple[int | None, float]:
    """The last planned look that all of a claim's arms have reached, and its level."""
    if seed_limit is None:
        return None, 1 - _protocol.ERROR_RATE
    planned = _protocol.looks(seed_limit)
    seeds = min(len(results.values(claim.metric, a, c)) for c, a in claim._cells)
    if seeds < planned[0]:
        raise ValueError(
            f"The first look needs {planned[0]} seeds, got {seeds} for {claim.text!r}. "
            "Pass the experiment to compare() as settle=."
        )
    return max(look for look in planned if look <= seeds), _protocol.level(planned)


def _row(
    claim: Claim | RateClaim,
    estimate: float,
    interval: Interval,
    region: Interval,
    tie_margin: float | None,
    seeds: int | None,
    level: float,
) -> dict[str, Any]:
    row = {
        "text": claim.text,
        "verdict": _protocol.verdict(interval, region, tie_margin),
        "difference": estimate,
        "interval": list(interval),
    }
    if seeds is None:
        return row
    return row | {
        "level": level,
        "seeds": seeds,
        "metric": claim.metric + " rate" * isinstance(claim, RateClaim),
        "region": [end if math.isfinite(end) else None for end in region],
        "tie_margin": tie_margin,
        "source": claim.source,
        "headline": claim.headline,
        "after_the_fact": claim.after_the_fact,
        "reported": claim.reported,
    }


def _require_source(claim: Claim | RateClaim) -> None:
    if claim.source is not None:
        require_choice("source", claim.source, SOURCES)
    if claim.headline and claim.source != "paper":
        raise ValueError(
            f"A headline claim must be the paper's, got source={claim.source!r}. "
            "Pass source='paper', or leave out headline."
        )


def _require_share(name: str, value: float) -> None:
    if require_number(name, value, zero=False) >= 1:
        raise ValueError(f"{name} must be below 1, got {value}. Pass 0.2 for 20%.")


@dataclass(frozen=True)
class Premise:
    """A quantity that must exceed a floor for an experiment to mean anything.

    Attributes:
        text: what is measured.
        values: its value in each case, or one number.
        above: the floor.

    Example:
        >>> from robustlib.lab import Premise
        >>> Premise("clean accuracy", 84.0, above=70).holds
        True
    """

    text: str
    values: pd.Series | float
    _: KW_ONLY
    above: float

    @property
    def by_case(self) -> pd.Series:
        """The values, indexed by case."""
        if isinstance(self.values, pd.Series):
            return self.values
        return pd.Series({"": float(self.values)})

    @property
    def holds(self) -> bool:
        """Whether every value is above the floor."""
        return not self.by_case.empty and bool((self.by_case > self.above).all())
