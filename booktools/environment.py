"""Creates ``.venv``, and installs into it when the requirements have changed."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path
from typing import IO

from booktools import ROOT, CommandError


def run(
    *command: str | Path,
    cwd: Path = ROOT,
    output: IO[bytes] | None = None,
    **variables: str,
) -> None:
    """Run a command with extra environment variables, and fail if it does."""
    status = subprocess.call(
        command, cwd=cwd, env=os.environ | variables, stdout=output, stderr=output
    )
    if status:
        words = " ".join(map(str, command))
        raise CommandError(f"this command ended with status {status}: {words}")


def prepare() -> str:
    """Return the Python of an up-to-date ``.venv``."""
    folder = ROOT / ".venv"
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    requirements = b"".join(
        (ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt")
    )
    # An editable install points at this folder, so a moved clone installs again.
    version = "{}.{}".format(*sys.version_info)
    wanted = f"{version} {hashlib.sha256(requirements + bytes(ROOT)).hexdigest()}"
    stamp = folder / "installed.sha256"
    found = stamp.read_text() if python.exists() and stamp.exists() else ""
    if found == wanted:
        return str(python)
    if not (3, 11) <= sys.version_info[:2] <= (3, 13):
        raise CommandError(
            f"the pinned packages need Python 3.11 to 3.13, got {sys.version}. "
            "Name another, as in: make book PYTHON=python3.13"
        )
    print("Setting up .venv; the first time takes a few minutes.", flush=True)
    if not found.startswith(f"{version} "):
        run(sys.executable, "-m", "venv", "--clear", folder)
    run(python, "-m", "pip", "install", "-c", "constraints.txt", "-e", ".[dev]")
    stamp.write_text(wanted)
    return str(python)
