"""The notebooks' run times, for their own pages and for one table."""

from typing import Any

from booktools import notebooks


def in_words(seconds: float) -> str:
    """Rounded as roughly as it was measured."""
    if seconds < 57.5:
        return f"{max(5, 5 * round(seconds / 5))} s"
    return f"{round(seconds / 60)} min"


def sentence(about: Any) -> str:
    return f"This notebook runs in about {in_words(about.seconds)} ({about.device})."


def table() -> str:
    lines = ["| Notebook | Chapter | Time | Hardware |", "|---|---|--:|---|"]
    for path in notebooks.paths():
        about = notebooks.read(path).metadata.robustlib
        link, time = f"{{doc}}`/{notebooks.page_of(path)}`", in_words(about.seconds)
        lines.append(f"| `{path.stem}` | {link} | {time} | {about.device} |")
    return "\n".join(lines)
