"""Reads the arguments of :meth:`Counterfactual.plot`, and chooses the drawing."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

from torch import Tensor

from robustlib._core.devices import to_host
from robustlib._core.optional import load
from robustlib._core.validation import require_integer

_PICTURE = "robustlib.geodesics._engine.picture"


def plot(
    frames: Tensor,
    valid: Tensor,
    rows: int | Sequence[int],
    labels: Sequence[Any] | None,
    names: Sequence[Any] | None,
    shape: Sequence[int] | None,
) -> Any:
    chosen = _read_rows(rows, len(frames))
    words = _read_words("labels", labels, len(frames), "row")
    words = [words[row] for row in chosen]
    paths, arrived = to_host(frames[chosen]), to_host(valid[chosen])

    shape = tuple(frames.shape[2:] if shape is None else shape)
    if math.prod(shape) != paths[0, 0].size:
        raise ValueError(
            f"shape must hold the {paths[0, 0].size} numbers of one output, got "
            f"{shape}. Pass (height, width) or (channels, height, width)."
        )
    if len(shape) == 2 or (len(shape) == 3 and shape[0] in (1, 3)):
        pictures = paths.reshape(*paths.shape[:2], -1, *shape[-2:])
        draw = load(_PICTURE, "draw_pictures", needs="matplotlib")
        return draw(pictures, words, arrived)
    if len(shape) > 1:
        raise ValueError(
            "An output must be a row of a table, or a picture with 1 or 3 channels "
            f"first, got the shape {list(shape)}. Draw the result's frames yourself."
        )
    changes = (paths[:, -1] - paths[:, 0]).reshape(len(paths), -1)
    columns = _read_words("names", names, changes.shape[1], "column")
    draw = load(_PICTURE, "draw_changes", needs="matplotlib")
    return draw(changes, columns, words, arrived)


def _read_rows(rows: Any, batch: int) -> list[int]:
    if isinstance(rows, Integral):
        return list(range(min(require_integer("rows", rows, minimum=1), batch)))
    numbers = to_host(rows)
    whole = numbers.dtype.kind in "iu" and numbers.ndim == 1
    if not whole or not len(numbers) or numbers.min() < 0 or numbers.max() >= batch:
        raise ValueError(
            f"rows must be a count, or row numbers from 0 to {batch - 1}, got "
            f"{rows!r:.80}. Pass a list such as [0, 2]."
        )
    return numbers.tolist()


def _read_words(name: str, words: Any, count: int, thing: str) -> list[str]:
    if words is None:
        return [f"{thing} {number}" for number in range(count)]
    if isinstance(words, str) or len(words) != count:
        raise ValueError(
            f"{name} must hold one entry for each of {count} {thing}s, got "
            f"{words!r:.80}. Pass a list."
        )
    return [
        str(word) for word in (words.tolist() if isinstance(words, Tensor) else words)
    ]
