"""A prediction from the pre-flight report, made before anything is trained."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from torch import Tensor

from robustlib.lab._settings import scale
from robustlib.matching import preflight, preflight_domains

_LOWER_RANKS, _LEAST_SHARE = (48, 32, 24, 16, 12, 8, 6, 4, 3, 2, 1), 0.5
Sample = Tensor | Sequence[Tensor]


@dataclass(frozen=True)
class Forecast:
    """What :func:`forecast` found.

    Attributes:
        report: a row for each sample. The ``eigengap``, ``stability`` and ``evidence``
            are :func:`~robustlib.matching.preflight`'s at the block's ``rank``.
            ``passes at`` is the largest rank tried that passes, or 0, and ``share`` the
            part of the shift's variance in that many directions.
    """

    report: pd.DataFrame

    @property
    def promising(self) -> bool:
        """Whether repeatable directions hold over half of the shift, on average."""
        return bool(self.report["share"].mean() > _LEAST_SHARE)

    @property
    def prediction(self) -> str:
        """The forecast in words."""
        most, will = ("Most", "will") if self.promising else ("Less than half", "won't")
        return (
            f"{most} of the shift lies in repeatable directions. Prediction: matching "
            f"directions {will} beat both plain training and the wrong directions."
        )

    def record(self) -> dict[str, Any]:
        """The forecast as it goes into the experiment's record."""
        return {
            # JSON has no infinity, which is the gap of a shift of exactly this rank.
            "eigengap": float(self.report["eigengap"].clip(upper=1e6).median()),
            "share": float(self.report["share"].mean()),
            "promising": self.promising,
        }

    def __repr__(self) -> str:
        return f"{self.report.round(2)}\n{self.prediction}"

    def _repr_html_(self) -> str:
        return f"{self.report.round(2).to_html(border=0)}<p>{self.prediction}</p>"


def forecast(samples: Mapping[str, Sample], *, rank: int) -> Forecast:
    """Run the pre-flight test at ``rank``, and at lower ranks until one passes.

    Args:
        samples: by name, either shifts ``[n, ...]`` or an unpaired (source, target).
        rank: the one that the block will use; lowered if a sample is too small for it.

    Example:
        >>> import torch
        >>> from robustlib.lab.blocks import forecast
        >>> noise = torch.randn(200, 10, generator=torch.Generator().manual_seed(0))
        >>> forecast({"noise": noise}, rank=2).promising
        False
        >>> forecast({"offset": noise + 3}, rank=2).promising
        True
    """
    rows = {name: _row(sample, rank) for name, sample in samples.items()}
    return Forecast(pd.DataFrame.from_dict(rows, orient="index"))


def _row(sample: Sample, rank: int) -> dict[str, float]:
    parts = [sample] if isinstance(sample, Tensor) else list(sample)
    parts = [part[: 40 if scale() == "smoke" else None] for part in parts]
    test: Any = preflight if len(parts) == 1 else preflight_domains
    rank = min(rank, min(map(len, parts)) // 2 - 1, parts[0][0].numel() - 1)
    first = test(*parts, rank=rank)
    lower = (r for r in _LOWER_RANKS if r < rank and test(*parts, rank=r).passed)
    passing = rank if first.passed else next(lower, 0)
    variances = first.spectrum.clamp(min=0)
    return {
        "rank": rank,
        "eigengap": first.eigengap,
        "stability": first.stability,
        "evidence": first.evidence,
        "passes at": passing,
        "share": (variances[:passing].sum() / variances.sum()).nan_to_num().item(),
    }
