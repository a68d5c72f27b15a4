"""A block: an experiment with the claims that all blocks make."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from robustlib._core.validation import require_choice
from robustlib.lab._claims import Claim, RateClaim
from robustlib.lab._comparison import Results
from robustlib.lab._experiment import Experiment
from robustlib.lab.blocks._forecast import Forecast

CONTROLS = ("plain", "isotropic", "wrong direction", "two views")
# The standard claims, each as the better arm and the worse.
PAIRS = (
    *(("matched", control) for control in CONTROLS),
    ("isotropic", "wrong direction"),
)


@dataclass(kw_only=True)
class Block(Experiment):
    """An :class:`~robustlib.lab.Experiment` that starts with the standard claims.

    They are that the matched arm is better in ``metric`` than each of the four
    controls, and the isotropic arm better than the wrong directions.

    Attributes:
        shift: a word or two for the nuisance, to label the overview.
        outcome: as few for the reported result.
        metric: the task's score under the shift.
        better: ``"higher"`` for a percentage that is best at 100, or ``"lower"`` for an
            error that is best at 0.
        forecast: made before the runs; or one for each case.
        published: the reported scores of the plain and the matched arm, if known.
        directed: ``False`` if the nuisance is isotropic, so that two controls drop out.
        claims: the block's own, which follow the standard ones.

    Example:
        >>> import torch
        >>> from robustlib.lab.blocks import Block
        >>> from robustlib.lab import blocks
        >>> block = Block(
        ...     "toy", data="none", reported="nothing", reduced="all", directed=False,
        ...     shift="noise", outcome="gain", metric="error", better="lower",
        ...     forecast=blocks.forecast({"noise": torch.randn(40, 5)}, rank=1),
        ... )
        >>> [claim.text for claim in block.claims]  # doctest: +NORMALIZE_WHITESPACE
        ['matched is lower than plain in error',
         'matched is lower than two views in error']
    """

    shift: str
    outcome: str
    metric: str
    better: str
    forecast: Forecast | Mapping[str, Forecast]
    published: tuple[float, float] | None = None
    directed: bool = True
    claims: Sequence[Claim | RateClaim] = field(default_factory=list)

    def __post_init__(self) -> None:
        require_choice("better", self.better, ("higher", "lower"))
        standard = [
            Claim(arm, self.better, versus, self.metric, case=case)
            for case in self._forecasts()
            for arm, versus in PAIRS
            if self.directed or versus in ("plain", "two views")
        ]
        self.claims = [*standard, *self.claims]

    def _forecasts(self) -> Mapping[str, Forecast]:
        if isinstance(self.forecast, Forecast):
            return {"": self.forecast}
        return self.forecast

    def _record(
        self, results: Results, verdicts: list[dict[str, Any]], preparation: float
    ) -> dict[str, Any]:
        record = super()._record(results, verdicts, preparation)
        runs = record.pop("runs")
        about = {
            "shift": self.shift,
            "outcome": self.outcome,
            "metric": self.metric,
            "better": self.better,
            "published": self.published,
            "forecasts": {case: f.record() for case, f in self._forecasts().items()},
        }
        return record | {"block": about, "runs": runs}
