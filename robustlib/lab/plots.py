"""One look for every figure, and one colour for every method."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import torch
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import interpolate

from robustlib._core.devices import to_host
from robustlib._core.validation import require_choice
from robustlib.lab._comparison import Results
from robustlib.lab._slider import slider as slider

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
SKY, PURPLE, GREY, BLACK = "#56B4E9", "#CC79A7", "#7F7F7F", "#000000"
WINE = "#882255"  # from Tol's palette, for figures with nine methods

_STYLES = {
    "plain": (GREY, "o"),
    "matched": (BLUE, "s"),
    "isotropic": (ORANGE, "^"),
    "wrong direction": (RED, "v"),
    "PMH": (WINE, "D"),
    "PMH, isotropic": (ORANGE, "D"),
    "PMH, wrong direction": (RED, "D"),
    "brightened": (PURPLE, "P"),
    "token counts": (PURPLE, "P"),
    "projected": (SKY, "X"),
    "augmented": (PURPLE, "P"),
    "water filling": (GREEN, "D"),
    "cube root": (BLACK, "*"),
    "signal": (BLACK, "d"),
    "redrawn": (GREEN, ">"),
    "CORAL": (GREEN, "D"),
    "PGD": (RED, "<"),
    "metric learning": (BLACK, "X"),
    "IRM": (SKY, "d"),
    "alignment": (SKY, "*"),
    "estimated": (RED, "v"),
    "two views": (GREEN, "o"),
    "VAT": (WINE, "X"),
    "temporal": (SKY, "D"),
    "pixel-isotropic": (BLACK, "*"),
    "too strong": (SKY, "s"),
    "centred": (PURPLE, "P"),
    "accent fine-tuning": (PURPLE, "P"),
    "untrained": (BLACK, "*"),
    "supervised": (BLACK, "*"),
    "soft labels": (RED, "v"),
    "PM": (GREY, "o"),
    "rescaled PM": (ORANGE, "^"),
    "MM": (BLUE, "s"),
    "likelihood": (WINE, "D"),
    "DSQ": (ORANGE, "D"),
    "ROT": (PURPLE, "P"),
    "LLP-PVC": (GREEN, "X"),
    "LLP-FC": (BLACK, "<"),
    "FlowLLP": (SKY, ">"),
    "EasyLLP": (RED, "v"),
    "GeneralUPM": (PURPLE, "d"),
    "EasyLLP-ABS": (ORANGE, "1"),
    "GeneralUPM-ABS": (GREEN, "2"),
    "LLP-GAN": (ORANGE, "^"),
    "MM+GAN": (GREEN, "D"),
    "MSE": (GREY, "o"),
    "WBM": (BLUE, "s"),
    "RMSE": (ORANGE, "o"),
    "root WBM": (SKY, "s"),
    "relative MSE": (PURPLE, "o"),
    "relative WBM": (GREEN, "s"),
    "annealed WBM": (RED, "D"),
    "group means": (ORANGE, "^"),
    "MAE": (BLACK, "P"),
    "Huber": (RED, "d"),
    "WDRL": (WINE, "X"),
    "CVaR": (ORANGE, "^"),
    "chi-square": (PURPLE, "v"),
    "GCDRO-style": (GREEN, "<"),
    "latent line": (GREY, "o"),
    "geodesic": (BLUE, "s"),
    "descent": (RED, "v"),
    "PCG": (BLUE, "s"),
    "VSGD": (RED, "v"),
    "REVISE": (ORANGE, "^"),
    "RSGD": (PURPLE, "P"),
    "RSGD-C": (GREEN, "X"),
    "endpoint only": (BLACK, "*"),
    "cautious PCG": (SKY, "D"),
    "typical PCG": (SKY, "D"),
    "witness": (WINE, "<"),
    "nearest example": (GREY, "o"),
    "pixel metric": (PURPLE, "P"),
    "standard metric": (ORANGE, "^"),
    "robust metric": (BLUE, "s"),
    "adversarial": (WINE, "<"),
    "unit length": (RED, "D"),
    "isotropic, logits": (RED, "^"),
    "matched, logits": (SKY, "s"),
    "assignment": (RED, "v"),
    "MM, then assignment": (GREEN, "D"),
    "neither": (RED, "v"),
    "moments": (SKY, "D"),
    "penalty": (ORANGE, "^"),
    "both": (BLUE, "s"),
    "PM + penalty": (GREY, "o"),
    "moments + two views": (GREEN, "o"),
}


def use_style() -> None:
    """Switch Matplotlib to the book's style.

    Example:
        >>> from robustlib.lab import plots
        >>> plots.use_style()
    """
    mpl.rcParams.update(
        {
            "figure.figsize": (7.2, 3.0),
            "figure.dpi": 130,
            "figure.constrained_layout.use": True,
            "font.size": 10,
            "axes.titlesize": 10,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.prop_cycle": cycler(
                color=[BLUE, ORANGE, GREEN, RED, SKY, PURPLE, GREY]
            ),
            "image.cmap": "gray",
            "legend.frameon": False,
            "legend.fontsize": 9,
            "lines.linewidth": 1.8,
            "lines.markersize": 4.5,
        }
    )


def style(method: str, *, marker: bool = False) -> dict[str, Any]:
    """The colour and label, and on request the marker, that a method always has.

    Example:
        >>> from robustlib.lab.plots import style
        >>> style("matched")
        {'color': '#0072B2', 'label': 'matched'}
    """
    family = method.partition(" s=")[0]  # every order of "MM s=3" looks the same
    require_choice("method", family, _STYLES)
    colour, shape = _STYLES[family]
    return {"color": colour, "label": method} | ({"marker": shape} if marker else {})


def curve(axes: Axes, x: ArrayLike, runs: ArrayLike, method: str) -> None:
    """Draw the mean of ``runs``, ``[len(x), seeds]``, in a band of their range."""
    look = style(method, marker=True)
    # The points may have had different numbers of seeds.
    rows = [
        np.asarray(r) for r in (runs if isinstance(runs, list) else np.asarray(runs))
    ]
    means, lows, highs = (
        [summary(seeds) for seeds in rows] for summary in (np.mean, np.min, np.max)
    )
    axes.plot(x, means, **look)
    axes.fill_between(x, lows, highs, color=look["color"], alpha=0.15, linewidth=0)


def dots(axes: Axes, results: Results, metric: str, cases: Sequence[str]) -> None:
    """Draw a metric with one mark for each seed, arms side by side in each case."""
    arms = list(results.means(metric).loc[list(cases)].dropna(axis=1).columns)
    for place, arm in enumerate(arms):
        values = [results.values(metric, arm, case) for case in cases]
        x = np.arange(len(cases)) + 0.7 * ((place + 0.5) / len(arms) - 0.5)
        look = style(arm, marker=True)
        x = x.repeat([len(seeds) for seeds in values])
        axes.plot(x, np.concatenate(values), ls="", alpha=0.7, **look)
    for edge in range(1, len(cases)):
        axes.axvline(edge - 0.5, color="0.85", linewidth=0.8)
    axes.set_xticks(range(len(cases)), cases)
    axes.set_ylabel(metric)


def curves(axes: Axes, results: Results, trace: str, x: ArrayLike) -> None:
    """Draw every arm's :func:`curve` of a trace, in a comparison with one case."""
    for arm in results.arms():
        curve(axes, x, results.trace(trace, arm), arm)


def by_arm(axes: Axes, results: Results, metric: str, case: str = "") -> None:
    """Draw a metric with a row for each arm, and a mark for each seed."""
    arms = results.arms(case)
    for row, arm in enumerate(arms):
        values, look = results.values(metric, arm, case), style(arm, marker=True)
        axes.plot(values, [row] * len(values), ls="", alpha=0.7, **look)
    axes.set(xlabel=metric, ylim=(len(arms) - 0.5, -0.5))
    axes.set_yticks(range(len(arms)), arms)
    axes.grid(axis="y", color="0.92")


def failure(axes: Axes, results: Results, classes: Sequence[str]) -> int:
    """Draw what three arms believe of the first example that plain training gets wrong.

    It reads seed 0 of the traces ``"answers"``, which are probabilities ``[n,
    classes]``, and ``"labels"``, and returns that example's place among them.
    """
    arms = "plain", "PMH", "matched"
    answers = {arm: results.traces["", arm, 0, "answers"] for arm in arms}
    labels = results.traces["", "plain", 0, "labels"]
    example = int(np.argmax(answers["plain"].argmax(1) != labels))
    for place, arm in enumerate(arms):
        x = np.arange(len(classes)) + 0.27 * (place - 1)
        axes.bar(x, answers[arm][example], 0.27, **style(arm))
    names = list(classes)
    names[labels[example]] += "\n(true)"
    axes.set_xticks(range(len(names)), names)
    axes.set(ylabel="probability", ylim=(0, 1))
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=len(arms))
    return example


def photograph(side: int) -> Tensor:
    """A picture that may be shown, ``[1, 3, side, side]``, for data sets that may not.

    It is the temple that scikit-learn ships, by danielbuechele, under CC BY 2.0.

    Example:
        >>> from robustlib.lab.plots import photograph
        >>> photograph(32).shape
        torch.Size([1, 3, 32, 32])
    """
    from sklearn.datasets import load_sample_image

    pixels = torch.tensor(load_sample_image("china.jpg")[:, :427]) / 255
    return interpolate(pixels.permute(2, 0, 1)[None], side, mode="area")


def legend_below(figure: Figure, columns: int = 4) -> None:
    """One legend under a figure, for the lines of its first panel that has any."""
    entries = (panel.get_legend_handles_labels() for panel in figure.axes)
    lines, labels = next(entry for entry in entries if entry[0])
    figure.legend(lines, labels, loc="outside lower center", ncols=columns)


def strips(axes: Sequence[Axes], rows: dict[str, Any]) -> None:
    """Draw each named row of images in [0, 1].

    A row is ``[n, height, width(, 3)]`` or ``[n, channels, height, width]``.
    """
    for panel, (name, row) in zip(axes, rows.items(), strict=True):
        images = to_host(row)
        if images.ndim == 4 and images.shape[1] <= 3:
            images = np.moveaxis(images, 1, 3)
        strip = np.concatenate(list(np.clip(images, 0, 1)), 1)
        panel.imshow(strip, vmin=0, vmax=1, interpolation="nearest")
        panel.set(xticks=[], yticks=[], frame_on=False)
        panel.set_ylabel(name, rotation=0, ha="right", va="center")
