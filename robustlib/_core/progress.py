"""One progress bar at a time, which clears itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

_showing = ContextVar("showing", default=False)


@contextmanager
def without_bars() -> Iterator[None]:
    token = _showing.set(True)
    try:
        yield
    finally:
        _showing.reset(token)


@contextmanager
def progress(description: str, total: int | None, **options: Any) -> Iterator[Any]:
    # Notebooks cannot move the cursor up, so an inner bar would print a line a frame.
    if _showing.get():
        options["disable"] = True
    options |= {"leave": False, "delay": 1, "ncols": 88}
    with without_bars(), tqdm(desc=description, total=total, **options) as bar:
        yield bar
