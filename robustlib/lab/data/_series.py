"""Time series, cut into windows."""

import io

import pandas as pd
import torch
from torch import Tensor

from robustlib._core.validation import require_choice, require_integer
from robustlib.lab.data._fields import Pairs
from robustlib.lab.data._sources import read_file, source, stand_in


def ett(name: str = "ETTh1", *, past: int, future: int) -> Pairs:
    """Hourly readings of an electricity transformer: six loads and the oil temperature.

    The first 12 months of 30 days are for training, and the next 4 and 4 for
    validation and testing. Each series is standardised on the training months. No
    target hour lies in two splits; inputs may reach back into the split before.

    Args:
        name: ``"ETTh1"`` or ``"ETTh2"``, two stations.
        past: the hours in an input, ``[n, 7, past]``.
        future: the hours that follow, in a target ``[n, 7, future]``.

    Example:
        >>> from robustlib.lab.data import ett
        >>> ett(past=96, future=24).test[1].shape[1:]
        Smoke scale: a random stand-in replaces ETT.
        torch.Size([7, 24])
    """
    require_choice("name", name, ("ETTh1", "ETTh2"))
    require_integer("past", past, minimum=1)
    require_integer("future", future, minimum=1)
    if stand_in("ETT"):
        month, draws = 24, torch.Generator().manual_seed(0)
        series = torch.randn(7, 20 * month, generator=draws).cumsum(1)
    else:
        table = pd.read_csv(io.BytesIO(read_file(source(name))), index_col="date")
        month, series = 30 * 24, torch.tensor(table.to_numpy().T, dtype=torch.float32)
    spread, mean = torch.std_mean(series[:, : 12 * month], 1, keepdim=True)
    series = (series - mean) / spread

    def windows(first: int, last: int) -> tuple[Tensor, Tensor]:
        hours = series[:, max(0, first * month - past) : last * month]
        both = hours.unfold(1, past + future, 1).transpose(0, 1)
        return both[..., :past].contiguous(), both[..., past:].contiguous()

    return Pairs(windows(0, 12), windows(12, 16), windows(16, 20))
