"""Cartoon faces, drawn from a few random numbers."""

import torch
from torch import Tensor

from robustlib._core.validation import require_integer
from robustlib.lab.data._images import Images

_SIDE = 32


def drawn_faces(count: int, *, seed: int, classes: Tensor | None = None) -> Images:
    """Faces that frown (0), smile (1), frown in glasses (2) or smile in glasses (3).

    Their shape, place, skin, hair and background vary, and do not depend on the class.
    So the same ``count`` and ``seed`` with other ``classes``, ``[count]``, give the
    same faces with only the mouth or the glasses changed: the true counterfactuals.

    Returns:
        Pictures ``[count, 3, 32, 32]`` in [0, 1], and their classes.

    Example:
        >>> from robustlib.lab import data
        >>> x, y = data.drawn_faces(5, seed=0)
        >>> other = data.drawn_faces(5, seed=0, classes=(y + 2) % 4).x
        >>> bool((x == other)[..., :8, :].all())  # the top of the head is the same
        True
    """
    require_integer("count", count, minimum=1)
    draws = torch.Generator().manual_seed(seed)
    drawn = torch.randint(4, (count,), generator=draws)
    y = drawn if classes is None else classes.cpu()
    if y.shape != (count,) or not torch.isin(y, torch.arange(4)).all():
        raise ValueError(
            f"classes must hold {count} numbers from 0 to 3, got {y!s:.80}. "
            "Pass one for each face."
        )
    smiles, has_glasses = (y % 2).view(-1, 1, 1, 1), (y // 2).view(-1, 1, 1, 1)

    def between(low: float | list[float], high: float | list[float]) -> Tensor:
        """For each face, a number or a colour on the way from low to high."""
        first, last = (torch.tensor(end).view(-1, 1, 1) for end in (low, high))
        return first + (last - first) * torch.rand(count, 1, 1, 1, generator=draws)

    # Coordinates in pixels from the middle of each face, with v pointing down.
    ticks = torch.arange(_SIDE) - (_SIDE - 1) / 2
    u = (ticks - between(-1.5, 1.5)).abs()  # a face is symmetric
    v = ticks[:, None] - between(0.0, 2.0)
    width, apart = between(9.0, 11.5), between(4.0, 5.0)

    head = _oval(u, v, width, 12.0)
    hair = _oval(u, v + 1, width + 2.5, 14.0) * _within(v, between(-2.0, 13.0))
    skin = head * _within(0.03 * u**2 - v, between(7.0, 10.0))  # below the fringe
    from_eye = torch.hypot(u - apart, v + 2)
    rims = _within((from_eye - 3.5).abs(), 0.6)
    bridge = _within((v + 2.5).abs(), 0.5) * _within(u, apart - 3.5)
    bend = (2 * smiles - 1) * between(0.08, 0.16)
    lips = _within((v - 6.5 + bend * (u**2 - 10)).abs(), 0.9) * _within(u, 4.8)

    picture = between([0.55, 0.75, 0.95], [0.7, 0.9, 0.65])  # the background
    for shape, colour in [
        (hair, between([0.12, 0.08, 0.08], [0.85, 0.6, 0.2])),
        (skin, between([0.55, 0.37, 0.26], [1.0, 0.85, 0.72])),
        (_within(from_eye, 1.2), torch.tensor(0.05)),
        (has_glasses * rims.maximum(bridge), torch.tensor(0.1)),
        (lips, torch.tensor([0.45, 0.03, 0.08]).view(3, 1, 1)),
    ]:
        picture = picture + shape * (colour - picture)
    return Images(picture.clamp(0, 1), y)


def _within(value: Tensor, limit: Tensor | float) -> Tensor:
    """One below the limit and zero above it, with an edge that is a pixel wide."""
    return (limit - value + 0.5).clamp(0, 1)


def _oval(u: Tensor, v: Tensor, width: Tensor, height: float) -> Tensor:
    return _within(torch.hypot(u * height / width, v), height)
