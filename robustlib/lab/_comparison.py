"""Arms searched on validation data, then run on paired seeds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from robustlib._core.progress import progress
from robustlib._core.validation import require_choice, require_integer
from robustlib.lab._runner.workers import Run, Runner
from robustlib.lab._search import Grid, Search, Searched, Settings
from robustlib.lab._settings import by_scale

if TYPE_CHECKING:
    from robustlib.lab._experiment import Experiment

Cell = tuple[str, str]  # a case and an arm
_FIRST_SEARCH_SEED = 10_000  # far beyond any seed of a test


@dataclass(frozen=True)
class Results:
    """What :func:`compare` measured. Add two to join them.

    Attributes:
        runs: one row for each ``case``, ``arm``, ``seed`` and ``metric``, with its
            ``value`` on the test split.
        chosen: the settings that the search chose, by ``(case, arm)``.
        traces: the arrays that runs returned, by ``(case, arm, seed, name)``.
        seconds: the time of all runs, those read from the cache included.
        devices: the hardware on which they ran.
        searches: for each case and arm, the ``grid`` that was tried, whether the
            choice is ``on_edge``, and the ``search_seeds``.
    """

    runs: pd.DataFrame
    chosen: dict[tuple[str, str], Settings]
    traces: dict[tuple[str, str, int, str], NDArray[Any]]
    seconds: float
    devices: frozenset[str] = frozenset()
    searches: tuple[Searched, ...] = ()

    def arms(self, case: str = "") -> list[str]:
        """The arms that ran in one case."""
        return [arm for its_case, arm in self.chosen if its_case == case]

    def values(self, metric: str, arm: str, case: str = "") -> pd.Series:
        """One arm's values of a metric, indexed by seed."""
        rows = self.runs
        for column, wanted in (("case", case), ("arm", arm), ("metric", metric)):
            require_choice(column, wanted, list(rows[column].unique()))
            rows = rows[rows[column] == wanted]
        return rows.set_index("seed")["value"]

    def means(self, metric: str) -> pd.DataFrame:
        """The mean over seeds, with a row for each case and a column for each arm."""
        return self._grid(self._by_cell(metric).mean())

    def table(self, metric: str, *, digits: int = 1) -> pd.DataFrame:
        """As :meth:`means`, in the form "mean ± standard deviation".

        If the numbers of seeds differ, each follows in brackets.
        """
        by_cell = self._by_cell(metric)
        cells = by_cell.agg(
            lambda values: f"{values.mean():.{digits}f} ± {values.std():.{digits}f}"
        )
        if by_cell.size().nunique() > 1:
            cells += by_cell.size().map(" ({})".format)
        return self._grid(cells).fillna("").rename_axis(columns=metric)

    def summary(self, digits: Mapping[str, int], case: str = "") -> pd.DataFrame:
        """One case's :meth:`table` of several metrics, with a row for each arm."""
        columns = {m: self.table(m, digits=n).loc[case] for m, n in digits.items()}
        table = pd.DataFrame(columns).rename_axis(None)
        return table.reindex(self.arms(case)).fillna("")  # an arm may lack them all

    def trace(self, name: str, arm: str, case: str = "") -> NDArray[Any]:
        """One arm's arrays of this name, stacked along a last axis of seeds."""
        found = [
            value
            for (its_case, its_arm, _, its_name), value in self.traces.items()
            if (its_case, its_arm, its_name) == (case, arm, name)
        ]
        if not found:
            raise ValueError(
                f"A trace must be an array that the runs returned, got {name!r} for "
                f"arm {arm!r} in case {case!r}. See the keys of traces."
            )
        return np.stack(found, -1)

    def settings(self) -> pd.DataFrame:
        """What the search chose, with a row for each case and a column for each arm."""
        cells = {
            key: ", ".join(
                f"{name} {value:g}" if isinstance(value, float) else f"{name} {value}"
                for name, value in settings.items()
            )
            for key, settings in self.chosen.items()
        }
        return self._grid(pd.Series(cells)).fillna("")

    def __add__(self, other: "Results") -> "Results":
        if both := self.chosen.keys() & other.chosen.keys():
            raise ValueError(
                f"Joined results must not share a case and arm, got {sorted(both)} "
                "twice. Rename the cases of one."
            )
        return Results(
            pd.concat([self.runs, other.runs], ignore_index=True),
            self.chosen | other.chosen,
            self.traces | other.traces,
            self.seconds + other.seconds,
            self.devices | other.devices,
            self.searches + other.searches,
        )

    def _by_cell(self, metric: str) -> Any:
        require_choice("metric", metric, list(self.runs["metric"].unique()))
        rows = self.runs[self.runs["metric"] == metric]
        return rows.groupby(["case", "arm"], sort=False)["value"]

    @staticmethod
    def _grid(cells: pd.Series) -> pd.DataFrame:
        cases, arms = (cells.index.get_level_values(i).unique() for i in (0, 1))
        return cells.unstack().loc[cases, arms].rename_axis(index=None, columns=None)


def compare(
    run: Callable[..., Mapping[str, Any]],
    arms: Mapping[str, Mapping[str, Sequence[Any] | Grid] | str],
    *,
    maximize: str | None = None,
    minimize: str | None = None,
    cases: Mapping[str, Settings] | None = None,
    search_on: str | Mapping[str, str] | None = None,
    seeds: int = 5,
    jobs: int | None = None,
    settle: "Experiment | None" = None,
    search_seeds: int | None = None,
) -> Results:
    """Tune every arm on the validation split, then test all on the same seeds.

    Each run is stored as it finishes, under a key of its code, data and settings, so
    an interrupted comparison continues where it stopped; see :func:`cached`.
    Chapter: :doc:`/book/settling`.

    Args:
        run: called as ``run(arm, seed, split, **case, **settings)``, with the global
            generators seeded. ``split`` is ``"validation"`` in the search, and
            ``"test"`` afterwards. It returns named numbers (metrics) and arrays
            (traces, such as a loss curve).
        arms: for each arm, the values to try for each of its settings, as a list or as
            a :class:`Grid` that grows. A control may instead give the name of the
            arm whose choice it takes.
        maximize: the metric by which the search chooses, if higher is better.
        minimize: the same, if lower is better. Ties go to the earlier setting.
        cases: named conditions, such as the cells of a grid, and their arguments.
        search_on: search in this case alone and use its choice in all of them. Or, for
            each case, the case whose choice it uses.
        seeds: how many seeds, counted from 0. With ``settle``, the least for any arm.
        jobs: how many runs at a time, through joblib. By default ``ROBUSTLIB_JOBS``,
            else what ``joblib.parallel_config`` says, else one. Workers use as many
            threads as this process, so that the results are the same to the last bit;
            call ``torch.set_num_threads(1)`` first.
        settle: an :class:`Experiment` with a ``seed_limit``. The arms of a claim
            that is still inconclusive get more seeds, up to that limit. Claims about
            arms or cases that are not here wait for another call.
        search_seeds: how many seeds the search averages over; no test uses them. By
            default it is three with ``settle`` (one at the ``smoke`` scale), and
            otherwise the search uses seed 0.

    Example:
        >>> from robustlib.lab import compare
        >>> def run(arm, seed, split, guess):
        ...     return {"error": abs(guess - 2) + seed / 10}
        >>> arms = {"low": {"guess": [0, 1]}, "high": {"guess": [2, 3]}}
        >>> compare(run, arms, minimize="error", seeds=3).table("error")
        error        low       high
               1.1 ± 0.1  0.1 ± 0.1
    """
    cases = cases or {"": {}}
    require_integer("seeds", seeds, minimum=2)
    if not isinstance(search_on, Mapping):
        search_on = {case: case if search_on is None else search_on for case in cases}
    for case in cases:
        require_choice("search_on", search_on.get(case), cases)
    tuned = {arm: grids for arm, grids in arms.items() if not isinstance(grids, str)}
    leaders = {arm: to if isinstance(to, str) else arm for arm, to in arms.items()}
    for arm, leader in leaders.items():
        require_choice(f"The arm that {arm!r} follows", leader, tuned)
    searches = {
        (search_on[case], arm): Search(arm, grids)
        for case in cases
        for arm, grids in tuned.items()
    }
    choosing = any(search.has_a_choice for search in searches.values())
    if not arms or (choosing and (maximize is None) == (minimize is None)):
        raise ValueError(
            "A comparison needs arms, and a search needs one metric to choose by, got "
            f"arms={list(arms)}, maximize={maximize!r} and minimize={minimize!r}. "
            "Pass arms and one of the two."
        )
    if settle is not None:
        seeds = settle._first_look(seeds)
    tuning_seeds = _tuning_seeds(search_seeds, settle is not None)

    with progress("runs", 0) as bar:
        runner = Runner(run, cases, jobs, bar)
        _search(runner, searches, tuning_seeds, str(maximize or minimize), not maximize)
        used = {
            (case, arm): searches[search_on[case], leader]
            for case in cases
            for arm, leader in leaders.items()
        }
        chosen = {cell: search.best for cell, search in used.items()}
        searched = tuple(
            Searched(*cell, s.tried, s.on_edge, tuning_seeds if s.has_a_choice else ())
            for cell, s in used.items()
        )

        # The test: each arm's choice, on the same seeds, so that the arms pair up.
        measured: dict[Cell, list[Mapping[str, NDArray[Any]]]] = {c: [] for c in chosen}
        wanted = dict.fromkeys(chosen, seeds)
        while wanted:
            tests = [
                Run(*cell, seed, "test", chosen[cell])
                for cell, count in wanted.items()
                for seed in range(len(measured[cell]), count)
            ]
            for test, values in zip(tests, runner.outputs(tests), strict=True):
                measured[test.case, test.arm].append(values)
            runs, traces = _tabulate(measured)
            hardware = frozenset(runner.hardware)
            results = Results(runs, chosen, traces, runner.seconds, hardware, searched)
            wanted = {} if settle is None else settle._seeds_wanted(results)
    return results


def _tuning_seeds(count: int | None, settling: bool) -> tuple[int, ...]:
    if count is None and not settling:
        return (0,)
    count = by_scale(smoke=1, book=3, full=3) if count is None else count
    require_integer("search_seeds", count, minimum=1)
    return tuple(range(_FIRST_SEARCH_SEED, _FIRST_SEARCH_SEED + count))


def _search(
    runner: Runner,
    searches: Mapping[Cell, Search],
    seeds: Sequence[int],
    metric: str,
    lower_is_better: bool,
) -> None:
    """Score every candidate on the validation split, until no grid grows."""
    while pending := [(cell, c) for cell, s in searches.items() for c in s.pending()]:
        trials = [
            Run(*cell, seed, "validation", searches[cell].settings(candidate))
            for cell, candidate in pending
            for seed in seeds
        ]
        outputs = runner.outputs(trials)
        for values in outputs:
            require_choice("The search's metric", metric, values)
        scores = np.array([values[metric] for values in outputs], dtype=float)
        means = scores.reshape(len(pending), len(seeds)).mean(1)
        for (cell, candidate), mean in zip(pending, means, strict=True):
            searches[cell].score(candidate, mean if lower_is_better else -mean)
        for search in searches.values():
            search.grow()


def _tabulate(
    measured: Mapping[Cell, Sequence[Mapping[str, NDArray[Any]]]],
) -> tuple[pd.DataFrame, dict[tuple[str, str, int, str], NDArray[Any]]]:
    """The runs' numbers as rows, and their arrays apart."""
    rows, traces = [], {}
    for (case, arm), by_seed in measured.items():
        for seed, values in enumerate(by_seed):
            for name, value in values.items():
                if value.ndim:
                    traces[case, arm, seed, name] = value
                else:
                    rows.append((case, arm, seed, name, float(value)))
    return pd.DataFrame(
        rows, columns=["case", "arm", "seed", "metric", "value"]
    ), traces
