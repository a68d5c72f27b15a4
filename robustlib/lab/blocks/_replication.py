"""A block that tests the published recipe, with the claims that all of them make."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from robustlib._core.validation import require_choice
from robustlib.lab._claims import Claim, Premise, RateClaim
from robustlib.lab._comparison import Results
from robustlib.lab._experiment import Experiment
from robustlib.lab._settings import scale
from robustlib.lab.blocks._drifts import FEATURE_DRIFT, OUTPUT_DRIFT, OVER_SPREAD
from robustlib.lab.blocks._forecast import Forecast
from robustlib.lab.blocks._recipe import PUBLISHED

_TIE_IN_POINTS, _TIE_IN_LOGARITHMS = 1.0, 0.05


@dataclass(kw_only=True)
class Replication(Experiment):
    """An :class:`~robustlib.lab.Experiment` that starts with six standard claims.

    Four are the paper's. In feature drift PMH is below its isotropic control, and that
    below the wrong directions. In the task it beats plain training and the isotropic
    control. Two are ours: our variant beats PMH, and the strongest cheap rival.
    Chapter: :doc:`/book/matching/blocks`.

    Attributes:
        shift: a word or two for the nuisance, to label the overview.
        metric: the task's score under the shift: a percentage, or the logarithm of an
            error, whose name then starts with ``"log "``.
        better: ``"higher"`` or ``"lower"``.
        rival: the arm that is the strongest cheap rival.
        forecast: made before the runs; ``None`` if the nuisance has no directions, so
            that the claims about controls drop out.
        gains: PMH minus another arm in ``metric`` as reported, by that arm's name.
            The claim then takes the reported sign.
        claimed: in which of ``"task"`` and ``"drift"`` the paper claims a win here.
            In the other, its standard claims count as extensions.
        claims: the block's own, which follow the standard ones.

    Example:
        >>> from robustlib.lab.blocks import Replication
        >>> block = Replication(
        ...     "toy", data="none", reported="nothing", reduced="all", shift="noise",
        ...     metric="accuracy", better="higher", rival="two views", forecast=None,
        ...     seed_limit=20,
        ... )
        >>> block.claims[0].text
        'PMH is higher than plain in accuracy'
    """

    shift: str
    metric: str
    better: str
    rival: str
    forecast: Forecast | None
    gains: Mapping[str, float] = field(default_factory=dict)
    claimed: Sequence[str] = ("task", "drift")
    claims: Sequence[Claim | RateClaim] = field(default_factory=list)

    def __post_init__(self) -> None:
        require_choice("better", self.better, ("higher", "lower"))
        if scale() == "smoke":
            self.seed_limit = 2
        pmh, isotropic, wrong = PUBLISHED
        in_task, in_drift = self._origin("task"), self._origin("drift")
        standard = [self._in_task(pmh, "plain", **in_task)]
        if self.forecast is not None:
            in_drift["tie_margin"] = _TIE_IN_LOGARITHMS
            standard += [
                self._in_task(pmh, isotropic, source=in_task["source"]),
                Claim(pmh, "lower", isotropic, FEATURE_DRIFT, **in_drift),
                Claim(isotropic, "lower", wrong, FEATURE_DRIFT, **in_drift),
            ]
        standard += [
            self._in_task("matched", pmh, source="ours"),
            self._in_task("matched", self.rival, source="ours"),
        ]
        self.claims = [*standard, *self.claims]

    def table(self, results: Results, digits: Mapping[str, int]) -> pd.DataFrame:
        """These metrics for each arm, then its drifts as multiples of plain training's.

        The last column is the strength that the search chose.
        """
        table = results.summary(digits)
        for metric in (FEATURE_DRIFT, OVER_SPREAD, OUTPUT_DRIFT):
            ratios = self._over_plain(results, metric).map("{:.2f}".format)
            name = "over spread" if metric == OVER_SPREAD else metric
            table[name.removeprefix("log ")] = ratios
        table["strength"] = results.settings().iloc[0].str.removeprefix("strength ")
        return table.fillna("")

    def active(self, results: Results, *, above: float = 0.05) -> Premise:
        """The premise that PMH removes some of plain training's feature drift."""
        removed = 1 - self._over_plain(results, FEATURE_DRIFT)["PMH"]
        return Premise("share of feature drift that PMH removes", removed, above=above)

    @staticmethod
    def _over_plain(results: Results, metric: str) -> pd.Series:
        """Each arm's geometric mean over plain training's, on the seeds of both."""
        plain = results.values(metric, "plain")
        arms = results.means(metric).columns
        logs = {arm: (results.values(metric, arm) - plain).mean() for arm in arms}
        return pd.Series(logs).map(np.exp)

    def _origin(self, measure: str) -> dict[str, Any]:
        claimed = measure in self.claimed
        return {"source": "paper" if claimed else "extension", "headline": claimed}

    def _in_task(self, arm: str, versus: str, **about: Any) -> Claim:
        in_logarithms = self.metric.startswith("log ")
        margin = _TIE_IN_LOGARITHMS if in_logarithms else _TIE_IN_POINTS
        gain = self.gains.get(versus) if arm == "PMH" else None
        expect = self.better
        if gain:
            margin = min(margin, abs(gain) / 2)
            expect = "higher" if gain > 0 else "lower"
        about |= {"tie_margin": margin, "reported": gain}
        return Claim(arm, expect, versus, self.metric, **about)

    def _record(
        self, results: Results, verdicts: list[dict[str, Any]], preparation: float
    ) -> dict[str, Any]:
        record = super()._record(results, verdicts, preparation)
        runs = record.pop("runs")
        about = {
            "shift": self.shift,
            "metric": self.metric,
            "better": self.better,
            "rival": self.rival,
            "forecast": self.forecast and self.forecast.record(),
        }
        return record | {"replication": about, "runs": runs}
