"""The plot of some counterfactuals."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

_BLUE, _RED = "#0072B2", "#D55E00"
_BETWEEN = 4  # frames shown between the start and the end
_BARS = 8


def draw_pictures(
    frames: NDArray[Any], labels: Sequence[str], valid: NDArray[Any]
) -> Figure:
    """From frames ``[rows, T + 1, channels, height, width]``."""
    low, high = min(0, frames.min()), max(1, frames.max())
    shown = np.linspace(0, frames.shape[1] - 1, _BETWEEN + 2).round().astype(int)
    pictures = np.moveaxis((frames[:, np.unique(shown)] - low) / (high - low), 2, 4)
    rows, columns, height, width = pictures.shape[:4]
    figure, axes = plt.subplots(
        rows,
        columns + 1,
        figsize=(0.95 * columns + 1.5, 0.92 * rows * height / width + 0.3),
        squeeze=False,
        layout="compressed",
    )
    for panels, path, label, arrived in zip(axes, pictures, labels, valid, strict=True):
        for panel, picture in zip(panels, path, strict=False):
            panel.imshow(picture, cmap="gray", vmin=0, vmax=1)
        # For each pixel, the channel that changes most.
        changes = path[-1] - path[0]
        largest = abs(changes).argmax(2, keepdims=True)
        change = np.take_along_axis(changes, largest, 2)
        panels[-1].imshow(change, cmap="RdBu", vmin=-1, vmax=1)
        _label(panels[0], label, arrived)
    for panel in axes.flat:
        panel.set(xticks=[], yticks=[], frame_on=False)
    for panel, title in [(0, "start"), (-2, "end"), (-1, "difference")]:
        axes[0, panel].set_title(title)
    return figure


def draw_changes(
    changes: NDArray[Any],
    names: Sequence[str],
    labels: Sequence[str],
    valid: NDArray[Any],
) -> Figure:
    """From each row's end less its start, ``[rows, columns]``."""
    bars = min(_BARS, changes.shape[1])
    figure, axes = plt.subplots(
        len(changes),
        figsize=(6, 0.5 + len(changes) * (0.25 + 0.19 * bars)),
        sharex=True,
        squeeze=False,
        layout="constrained",
    )
    for (panel,), change, label, arrived in zip(
        axes, changes, labels, valid, strict=True
    ):
        largest = np.argsort(-abs(change), kind="stable")[:bars]
        colours = np.where(change[largest] > 0, _BLUE, _RED)
        panel.barh(range(bars), change[largest], color=colours)
        panel.axvline(0, color="black", linewidth=0.8)
        panel.set_yticks(range(bars), [names[k] for k in largest], parse_math=False)
        panel.invert_yaxis()
        _label(panel, label, arrived)
    axes[-1, 0].set_xlabel("end less start")
    return figure


def _label(panel: Any, label: str, valid: bool) -> None:
    # Users' names are text, even with dollar signs in them.
    text, colour = (label, "black") if valid else (f"{label}\n(not valid)", _RED)
    panel.set_ylabel(text, color=colour, parse_math=False)
