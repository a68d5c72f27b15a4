"""L-BFGS on many independent problems at once.

Each iteration makes one trial for every unfinished row. A row whose trial fails takes
a shorter step in the next, so that no row waits for another's line search.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.linalg import solve_triangular, vecdot

from robustlib._core.progress import progress

# The values [rows] at the points [rows, n], which belong to the problems [rows].
Objective = Callable[[Tensor, Tensor], Tensor]
_MEMORY = 12


def minimise(
    objective: Objective,
    start: Tensor,
    *,
    reach: Tensor,
    tolerance: Tensor | float,
    iterations: int,
) -> tuple[Tensor, Tensor]:
    """The minimisers of non-negative functions, and whether each was reached.

    ``reach``, ``[rows]``, is the longest step allowed, until a row has come further
    than that. A row is done when twice running the decrease that its model predicts is
    below ``tolerance`` times its value.
    """
    search = _Search(objective, start, reach, tolerance)
    answer, reached = start.clone(), torch.zeros_like(search.level)
    with progress("optimising", iterations) as bar:
        for _ in range(iterations):
            if (done := search.plan()).any():
                answer[search.rows], reached[search.rows] = search.x, done
                if done.all():
                    break
                search.keep((~done).nonzero()[:, 0])
            search.attempt()
            bar.update()
    answer[search.rows] = search.x
    return answer, reached


class _Search:
    """The unfinished problems. Every tensor has one row for each."""

    def __init__(
        self, objective: Objective, x: Tensor, reach: Tensor, tolerance: Tensor | float
    ) -> None:
        self._objective, self._limits = objective, torch.finfo(x.dtype)
        self.x, self.rows = x, torch.arange(len(x), device=x.device)
        self._value, self._slope = self._evaluate(x)
        if not (self._value + self._slope.sum(1)).isfinite().all():
            raise ValueError(
                "The objective and its gradient must be finite at the start, got the "
                f"values {self._value.tolist()!s:.80}. Keep the first path inside your "
                "functions' domain."
            )
        self._moves, self._changes = x.new_zeros(2, len(x), 0, x.shape[1])
        self._scale = reach.square() / (2 * self._value + self._limits.tiny**0.5)
        self._origin, self._reach, self._longest = x, reach, reach / 2
        self._tolerance = tolerance + torch.zeros_like(self._value)
        self.level = torch.zeros_like(self.rows, dtype=torch.bool)

    def plan(self) -> Tensor:
        """Choose the next steps, and say which rows need none."""
        self._step = _newton_step(self._slope, self._moves, self._changes, self._scale)
        self._promised = -vecdot(self._step, self._slope)
        before, self.level = self.level, self._promised <= self._tolerance * self._value
        return before & self.level

    def keep(self, rows: Tensor) -> None:
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                setattr(self, name, value.index_select(0, rows))

    def attempt(self) -> None:
        size = self._step.norm(dim=1)
        share = (self._longest / (size + self._limits.tiny)).clamp(max=1)
        step, promised = self._step * share[:, None], self._promised * share
        value, slope = self._evaluate(trial := self.x + step)
        change = slope - self._slope
        curvature = vecdot(step, change)
        # A trial that went far uphill says little about the curvature here.
        useful = (curvature > 0) & (value < 2 * self._value)
        self._remember(step, change, useful)
        self._scale = (curvature / vecdot(change, change)).where(useful, self._scale)
        # Near the end rounding hides the decrease, but the slopes still show it.
        slack = (curvature < 1.8 * promised) * (256 * self._limits.eps * self._value)
        better = (value <= self._value - 1e-4 * promised + slack) & curvature.isfinite()
        reach = self._reach.maximum((self.x - self._origin).norm(dim=1))
        longer = reach.minimum(4 * self._longest)
        self._longest = longer.where(better, size * share / 4)
        self.x = trial.where(better[:, None], self.x)
        self._slope = slope.where(better[:, None], self._slope)
        self._value = value.where(better, self._value)

    def _remember(self, step: Tensor, change: Tensor, useful: Tensor) -> None:
        pair = torch.stack([step, change]).where(useful[:, None], 0)[:, :, None]
        self._moves = torch.cat([self._moves[:, 1 - _MEMORY :], pair[0]], 1)
        self._changes = torch.cat([self._changes[:, 1 - _MEMORY :], pair[1]], 1)

    def _evaluate(self, x: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            value = self._objective(x, self.rows)
            (slope,) = torch.autograd.grad(value, x, torch.ones_like(value))
        return value.detach(), slope


def _newton_step(
    slope: Tensor, moves: Tensor, changes: Tensor, scale: Tensor
) -> Tensor:
    """The two-loop recursion, as two triangular solves. Unused pairs are zero."""
    products = moves @ changes.mT
    diagonal = products.diagonal(dim1=1, dim2=2)
    diagonal += diagonal == 0
    alpha = solve_triangular(products, moves @ slope[..., None], upper=True)
    middle = scale[:, None, None] * (slope[..., None] - changes.mT @ alpha)
    right = diagonal[..., None] * alpha - changes @ middle
    beta = solve_triangular(products.mT, right, upper=False)
    return -(middle + moves.mT @ beta)[..., 0]
