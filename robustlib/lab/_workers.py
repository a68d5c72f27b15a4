"""Runs that are not in the cache, in sequence or spread through joblib."""

import functools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch

from robustlib._core.progress import without_bars
from robustlib.lab._cache import Finished, perform, recall, store

_in_a_run = ContextVar("in_a_run", default=False)
_INHERITED = ("ROBUSTLIB_SCALE", "ROBUSTLIB_DEVICE")


class Task(NamedTuple):
    key: str
    work: Callable[[], Mapping[str, Any]]
    seed: int


class _Setting(NamedTuple):
    """What a result depends on that a worker would not inherit."""

    variables: dict[str, str]
    threads: int
    dtype: torch.dtype
    deterministic: bool
    precision: str

    @classmethod
    def current(cls) -> "_Setting":
        variables = {name: os.environ.get(name, "") for name in _INHERITED}
        precision = ""
        with suppress(RuntimeError):  # once a backend's own switch has been set
            precision = torch.get_float32_matmul_precision()
        return cls(
            variables,
            torch.get_num_threads(),
            torch.get_default_dtype(),
            torch.are_deterministic_algorithms_enabled(),
            precision,
        )

    def adopt(self) -> None:
        if self != self.current():
            os.environ.update(self.variables)
            torch.set_num_threads(self.threads)
            torch.set_default_dtype(self.dtype)
            torch.use_deterministic_algorithms(self.deterministic)
            if self.precision:
                torch.set_float32_matmul_precision(self.precision)


def finish(
    tasks: Sequence[Task], jobs: int | None, arrived: Callable[[int, Finished], object]
) -> list[Finished]:
    """Each task's result. This process stores them, so workers need no shared disk."""
    from joblib import Parallel, delayed

    done, setting = {}, _Setting.current()
    for place, task in enumerate(tasks):
        if found := recall("runs", task.key):
            done[place] = found
            arrived(place, found)
    if missing := [pair for pair in enumerate(tasks) if pair[0] not in done]:
        # Without max_nbytes large arrays would arrive read-only.
        pool = Parallel(
            _jobs(jobs), return_as="generator_unordered", batch_size=1, max_nbytes=None
        )
        for place, work in pool(delayed(_perform)(*pair, setting) for pair in missing):
            store("runs", tasks[place].key, work)
            done[place] = work
            arrived(place, work)
    return [done[place] for place in range(len(tasks))]


@functools.cache  # a function, since a lock has no fingerprint
def _turn() -> "threading.RLock":
    """A run seeds the global generators, so a worker's threads must take turns."""
    return threading.RLock()


_turn()  # made now, before any threads can race to make it


def _perform(place: int, task: Task, setting: _Setting) -> tuple[int, Finished]:
    with _turn(), without_bars():
        setting.adopt()
        token = _in_a_run.set(True)
        try:
            return place, perform(task.work, task.seed)
        finally:
            _in_a_run.reset(token)


def _jobs(jobs: int | None) -> int | None:
    if _in_a_run.get():  # other threads would wait for this run's turn to end
        return 1
    given = os.environ.get("ROBUSTLIB_JOBS") if jobs is None else str(jobs)
    if given and not (given == "-1" or (given.isdecimal() and int(given) > 0)):
        raise ValueError(
            f"jobs, or ROBUSTLIB_JOBS, must be a positive integer or -1, got {given}. "
            "Pass -1 for one job on each core."
        )
    return int(given) if given else None
