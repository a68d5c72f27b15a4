"""Warnings that point at the user's own line."""

import inspect


def outside_the_library() -> int:
    """The caller's ``stacklevel`` for the first frame outside robustlib and torch."""
    frame, level = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").startswith(
        ("robustlib.", "torch.")
    ):
        frame, level = frame.f_back, level + 1
    return level
