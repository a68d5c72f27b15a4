"""A forecaster made only of linear layers."""

import torch
from torch import Tensor, nn


class TSMixer(nn.Module):
    """Mixes along time and across series in turn, after Chen et al. (2023).

    Each window is standardised on the way in, and the forecast is scaled back. It maps
    ``[n, series, past]`` to ``[n, series, future]``.

    Args:
        series: the number of series.
        past: the steps that it reads.
        future: the steps that it forecasts.
        hidden: the width of the layer that mixes series.
        blocks: how often it mixes.

    Example:
        >>> import torch
        >>> from robustlib.lab.regression import TSMixer
        >>> TSMixer(7, past=96, future=24)(torch.randn(2, 7, 96)).shape
        torch.Size([2, 7, 24])
    """

    def __init__(
        self, series: int, *, past: int, future: int, hidden: int = 32, blocks: int = 2
    ) -> None:
        super().__init__()
        self.blocks = nn.Sequential(
            *(_Block(series, past, hidden) for _ in range(blocks))
        )
        self.project = nn.Linear(past, future)

    def forward(self, windows: Tensor) -> Tensor:
        """The forecast for each window."""
        variance, mean = torch.var_mean(windows, 2, keepdim=True)
        spread = (variance + 1e-5).sqrt()
        return mean + spread * self.project(self.blocks((windows - mean) / spread))


class _Block(nn.Module):
    def __init__(self, series: int, past: int, hidden: int) -> None:
        super().__init__()
        self.along_time = nn.Sequential(
            nn.LayerNorm([series, past]), nn.Linear(past, past), nn.ReLU()
        )
        self.across_series = nn.Sequential(
            nn.LayerNorm([series, past]),
            nn.Conv1d(series, hidden, 1),
            nn.ReLU(),
            nn.Conv1d(hidden, series, 1),
        )

    def forward(self, windows: Tensor) -> Tensor:
        windows = windows + self.along_time(windows)
        return windows + self.across_series(windows)
