"""``make test``: every check of the project, the quick ones first."""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from booktools import notebooks
from booktools.environment import run

PYTEST = sys.executable, "-m", "pytest", "-q"


def run_all() -> None:
    python = [sys.executable, "-m"]
    run(*python, "ruff", "check", ".")
    run(*python, "ruff", "format", "--check", ".")
    run(*python, "mypy")
    print("The notebooks run beside pytest, and report when they end.", flush=True)
    # The tensors are tiny, so two processes gain more from two cores than two threads.
    with ThreadPoolExecutor(2) as pool:
        jobs = [
            pool.submit(lambda: run(*PYTEST, OMP_NUM_THREADS="1")),
            pool.submit(_run_notebooks, "experiment", "--nbval-lax"),
            pool.submit(_run_notebooks, "theory", "--nbval"),
        ]
        try:
            for job in jobs:
                job.result()
        finally:
            pool.shutdown(cancel_futures=True)


def _run_notebooks(kind: str, mode: str) -> None:
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile() as report:
        try:
            run(
                *(*PYTEST, "-p", "no:cacheprovider", mode, "--nbval-current-env"),
                *notebooks.paths(kind),
                output=report,
                ROBUSTLIB_SCALE="smoke",
                ROBUSTLIB_CACHE=cache,
                HF_HUB_OFFLINE="1",
                TQDM_DISABLE="1",
                OMP_NUM_THREADS="1",
            )
        finally:
            report.seek(0)
            text = report.read().decode(errors="replace")
            print(f"\nThe {kind} notebooks:\n{text}", flush=True)
