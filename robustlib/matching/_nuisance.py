"""The second moment of a nuisance, held as a factor and a floor."""

import copy
import math
import os
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from robustlib._core.devices import no_autocast
from robustlib._core.memory import require_memory
from robustlib._core.validation import (
    require_alike,
    require_finite,
    require_floats,
    require_integer,
    require_number,
    require_tensor,
)
from robustlib.matching._engine import ranks, storage
from robustlib.matching._engine.sketch import require_rank, require_stack
from robustlib.matching._estimators import Estimators
from robustlib.matching._water_filling import water_fill


class Nuisance(Estimators):
    r"""The second moment :math:`\Sigma = \mathbb{E}[\delta\delta^\top]` of a shift.

    It is stored as :math:`r` rows :math:`a_k`, each shaped like one input, and an
    optional floor: :math:`\Sigma = \sum_k a_k a_k^\top + \text{floor} \cdot I`. Inputs
    of :math:`d` numbers so cost :math:`rd` numbers, not :math:`d^2`. Build one with a
    class method. It never changes; ``a + b`` is the nuisance of two independent shifts,
    and ``2 * a`` has twice the variance. Chapter: :doc:`/book/matching/drift`.

    Example:
        >>> import torch
        >>> from robustlib.matching import Nuisance
        >>> brightness = Nuisance.from_factor(torch.ones(1, 3, 224, 224))
        >>> brightness + Nuisance.isotropic((3, 224, 224), std=0.1)
        Nuisance(rank=1, input_shape=[3, 224, 224], trace=1.52e+05, floor=0.01)
    """

    def __init__(self, rows: Tensor, floor: Tensor | float = 0.0) -> None:
        require_tensor("rows", rows)
        no_rows = rows.ndim > 1 and len(rows) == 0
        require_stack("rows", rows.new_zeros(1, *rows.shape[1:]) if no_rows else rows)
        self._floor = require_number("floor", floor)
        # Or one made under inference_mode could never be used for training.
        with torch.inference_mode(False):
            self._rows = rows.detach().clone(memory_format=torch.contiguous_format)
        # The penalty sizes its step by the diagonal of Σ: by the largest standard
        # deviation of a coordinate, and each coordinate's share of the trace.
        diagonal = self._rows.flatten(1).square().sum(0) + self._floor
        self._reach = math.sqrt(diagonal.max().item())
        self._shares = diagonal / diagonal.sum() if self._reach else diagonal

    @classmethod
    def from_factor(cls, rows: Tensor, *, floor: float = 0.0) -> Self:
        r"""Build :math:`\Sigma` from known directions.

        Args:
            rows: ``[r, *input_shape]``. Row :math:`a_k` is a direction times the
                standard deviation of the shift along it. The rows need not be
                orthogonal. They are copied, and no gradient flows back to them.
            floor: a variance added in every direction.

        Example:
            >>> import torch
            >>> from robustlib.matching import Nuisance
            >>> Nuisance.from_factor(torch.tensor([[2.0, 0.0], [1.0, 1.0]])).dense()
            tensor([[5., 1.],
                    [1., 1.]])
        """
        if not floor:
            require_stack("rows", rows)
        return cls(rows, floor)

    @classmethod
    def isotropic(cls, input_shape: Sequence[int], *, std: float) -> Self:
        r""":math:`\Sigma = \text{std}^2 I`, for noise of a known size.

        Example:
            >>> from robustlib.matching import Nuisance
            >>> Nuisance.isotropic([4], std=0.5)
            Nuisance(rank=0, input_shape=[4], trace=1, floor=0.25)
        """
        sizes = input_shape if isinstance(input_shape, Sequence) else [input_shape]
        shape = [require_integer("Each of input_shape", n, minimum=1) for n in sizes]
        return cls(torch.zeros(0, *shape), require_number("std", std) ** 2)

    @property
    def factor(self) -> Tensor:
        """The rows :math:`a_k`, as ``[r, *input_shape]``."""
        return self._rows

    @property
    def floor(self) -> float:
        """The variance that every direction has besides."""
        return self._floor

    @property
    def rank(self) -> int:
        """The number of rows."""
        return len(self._rows)

    @property
    def input_shape(self) -> torch.Size:
        """The shape of one input."""
        return self._rows.shape[1:]

    @property
    def trace(self) -> Tensor:
        r""":math:`\operatorname{tr}\Sigma`, the mean squared length of a shift."""
        return self._rows.square().sum() + self._floor * self.input_shape.numel()

    def spectrum(self) -> tuple[Tensor, Tensor]:
        r"""The leading eigenvalues :math:`s_i` and eigenvectors :math:`u_i`.

        Returns:
            The variances, ``[k]``, largest first, and the orthonormal directions,
            ``[k, *input_shape]``, for :math:`k = \min(r, d)`. The variances include
            the floor, which is also the variance of every other direction.

        Example:
            >>> import torch
            >>> from robustlib.matching import Nuisance
            >>> Nuisance.from_factor(torch.tensor([[0.0, 1], [2, 0]])).spectrum()[0]
            tensor([4., 1.])
        """
        _, scales, axes = torch.linalg.svd(self._rows.flatten(1), full_matrices=False)
        return scales.square() + self._floor, axes.unflatten(1, self.input_shape)

    def sample(self, count: int, *, generator: torch.Generator | None = None) -> Tensor:
        r"""``[count, *input_shape]``: Gaussian shifts of mean zero and this moment.

        Example:
            >>> import torch
            >>> from robustlib.matching import Nuisance
            >>> Nuisance.from_factor(torch.ones(1, 2, 2)).sample(5).shape
            torch.Size([5, 2, 2])
        """
        require_integer("count", count, minimum=1)
        rows = self._rows.flatten(1)

        def normal(width: int) -> Tensor:
            where = generator.device if generator else rows.device
            size = count, width
            drawn = torch.randn(
                size, generator=generator, dtype=rows.dtype, device=where
            )
            return drawn.to(rows.device)

        with no_autocast(rows.device):
            shifts = normal(self.rank) @ rows
        if self._floor:
            shifts.add_(normal(rows.shape[1]), alpha=math.sqrt(self._floor))
        return shifts.unflatten(1, self.input_shape)

    def drift(self, weight: Tensor) -> Tensor:
        r"""The drift :math:`\operatorname{tr}(W \Sigma W^\top)` of a linear map.

        It is differentiable in ``weight``, so it also serves as the matched penalty
        of a linear model.

        Args:
            weight: ``[*input_shape]`` for one output, or ``[outputs, *input_shape]``,
                which is how ``nn.Linear`` holds it.

        Example:
            >>> import torch
            >>> from robustlib.matching import Nuisance
            >>> nuisance = Nuisance.from_factor(torch.tensor([[2.0, 0.0]]))
            >>> nuisance.drift(torch.tensor([3.0, 100.0]))
            tensor(36.)
        """
        flat = self._flat("weight", weight)
        along = (flat @ self._rows.flatten(1).T).square().sum()
        return along + self._floor * flat.square().sum()

    def project(self, x: Tensor, *, strength: float = math.inf) -> Tensor:
        r"""Remove the rows' span from ``x``, which is one input or a batch.

        At a finite strength it is only shrunk, by :math:`(I + \lambda\Sigma)^{-1/2}`.
        The floor is left out, since it has no direction.
        Chapter: :doc:`/book/matching/t1-classical`.

        Example:
            >>> import torch
            >>> from robustlib.matching import Nuisance
            >>> Nuisance.from_factor(torch.tensor([[2.0, 0]])).project(torch.ones(2))
            tensor([0., 1.])
        """
        flat = self._flat("x", x)
        require_number("strength", strength, infinity=True)
        variances, axes = self._span()
        removed = 1 - (1 + strength * variances).rsqrt()
        return x - ((flat @ axes.T * removed) @ axes).view_as(x)

    def with_trace(self, trace: float) -> Self:
        """The same shape of nuisance, scaled to this trace.

        Example:
            >>> import torch
            >>> from robustlib.matching import Nuisance
            >>> Nuisance.from_factor(torch.ones(1, 4)).with_trace(1)
            Nuisance(rank=1, input_shape=[4], trace=1)
        """
        if not self.trace:
            raise ValueError(
                "A nuisance must be non-zero to be rescaled, got a trace of 0. "
                "Check that its shifts are not all zero."
            )
        return self * (require_number("trace", trace) / self.trace.item())

    def water_filled(self, weight: Tensor, *, strength: float) -> Self:
        """Share the rows' trace out again among their directions, for the least drift.

        The directions and the floor stay; see :func:`water_fill`.

        Args:
            weight: the unpenalised linear map, as for :meth:`drift`; for a network,
                rows of its Jacobian. It gives each direction its energy.
            strength: the weight that the penalty will have.

        Example:
            >>> import torch
            >>> from robustlib.matching import Nuisance
            >>> nuisance = Nuisance.from_factor(torch.tensor([27, 8, 1]).sqrt().diag())
            >>> unit = nuisance.with_trace(1)
            >>> filled = unit.water_filled(torch.ones(3), strength=1)
            >>> filled.spectrum()[0].round(decimals=3)
            tensor([0.8000, 0.2000, 0.0000])
        """
        variances, axes = self._span()
        energies = (self._flat("weight", weight).detach() @ axes.T).square().sum(0)
        if not len(axes):
            return self
        budget = variances.sum().item()
        shares = water_fill(variances, energies, budget=budget, strength=strength)
        rows = (shares.sqrt()[:, None] * axes).unflatten(1, self.input_shape)
        return type(self)(rows, self._floor)

    def dense(self) -> Tensor:
        r""":math:`\Sigma` as a ``[d, d]`` matrix on flattened inputs, up to 1 GiB.

        Example:
            >>> import torch
            >>> from robustlib.matching import Nuisance
            >>> Nuisance.from_factor(torch.ones(1, 2, 2)).dense().shape
            torch.Size([4, 4])
        """
        rows = self._rows.flatten(1)
        size = rows.shape[1] ** 2 * rows.element_size()
        remedy = "Work with factor, spectrum() or drift()."
        require_memory("A dense matrix", size, rows.device, remedy, limit=2**30)
        matrix = rows.T @ rows
        matrix.diagonal().add_(self._floor)
        return matrix

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """On another device or in another dtype; the arguments are ``Tensor.to``'s.

        Example:
            >>> import torch
            >>> from robustlib.matching import Nuisance
            >>> Nuisance.isotropic([4], std=1).to(torch.float64).trace
            tensor(4., dtype=torch.float64)
        """
        with torch.inference_mode(False):
            rows = self._rows.to(*args, **kwargs)
            if rows is self._rows:
                return self
            if rows.dtype not in (torch.float32, torch.float64):
                raise TypeError(
                    f"A nuisance must be float32 or float64, got {rows.dtype}. Leave "
                    "it in float32, which serves a model in half precision too."
                )
            moved = copy.copy(self)  # built anew, it would read values off the device
            moved._rows, moved._shares = rows, self._shares.to(rows)
        return moved

    def all_reduce(
        self, *, count: int, rank: int | None = None, group: Any = None
    ) -> Self:
        r"""The estimate from the shifts of all processes of ``torch.distributed``.

        Every process calls it on its own estimate, and all get
        :math:`\sum_k n_k \Sigma_k / \sum_k n_k`. That is exact for the estimators that
        average over shifts, if none was cut to a rank before; :meth:`from_domains` and
        :meth:`from_coordinates` subtract means, and are only approximated. With no
        process group it merely cuts. Chapter: :doc:`/book/recipes/at-scale`.

        Args:
            count: :math:`n_k`, the number of shifts that this process saw.
            rank: keep this many leading directions of the result, and drop the others'
                variance. All by default. It is not the process's rank.
            group: the process group; by default, the world.

        Example:
            >>> import torch
            >>> from robustlib.matching import Nuisance
            >>> Nuisance.from_deltas(torch.ones(5, 4)).all_reduce(count=5, rank=1)
            Nuisance(rank=1, input_shape=[4], trace=4)
        """
        require_integer("count", count, minimum=0)
        require_rank(rank, self.input_shape.numel())
        rows, floor = ranks.weighted_rows(self._rows, self._floor, count, group)
        if rank is not None and len(rows) > rank:
            variances, axes = Nuisance(rows)._span()
            leading = variances[:rank, None].sqrt() * axes[:rank]
            rows = leading.unflatten(1, self.input_shape)
        return type(self)(rows, floor)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a NumPy ``.npz`` at exactly this path, all at once or not at all.

        It holds ``format`` (1), ``rows`` and ``floor``, and no pickle.

        Example:
            >>> import tempfile
            >>> from robustlib.matching import Nuisance
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     Nuisance.isotropic([4], std=1).save(f"{folder}/noise.npz")
            ...     Nuisance.load(f"{folder}/noise.npz")
            Nuisance(rank=0, input_shape=[4], trace=4, floor=1)
        """
        storage.save(path, self._rows, self._floor)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what :meth:`save` wrote, onto the CPU."""
        return cls(*storage.load(path))

    def __add__(self, other: "Nuisance") -> Self:
        if not isinstance(other, Nuisance):
            return NotImplemented
        if other.input_shape != self.input_shape:
            raise ValueError(
                f"Added nuisances must share an input shape, got "
                f"{list(self.input_shape)} and {list(other.input_shape)}. For inputs "
                "of different layers, add the penalties instead."
            )
        if self.rank and other.rank:
            require_alike("other.factor", other._rows, "self.factor", self._rows)
        stacks = [n._rows for n in (self, other) if n.rank] or [self._rows]
        return type(self)(torch.cat(stacks), self._floor + other._floor)

    def __mul__(self, factor: float) -> Self:
        factor = require_number("A nuisance's factor", factor)
        return type(self)(self._rows * math.sqrt(factor), self._floor * factor)

    __rmul__ = __mul__

    def __repr__(self) -> str:
        floor = f", floor={self._floor:.4g}" if self._floor else ""
        return (
            f"Nuisance(rank={self.rank}, input_shape={list(self.input_shape)}, "
            f"trace={self.trace.item():.4g}{floor})"
        )

    @property
    def _is_zero(self) -> bool:
        return not self._reach

    def _span(self) -> tuple[Tensor, Tensor]:
        """The rows' variances and flat directions, less those at rounding level."""
        rows = self._rows.flatten(1)
        _, scales, axes = torch.linalg.svd(rows, full_matrices=False)
        real = scales > scales[:1] * torch.finfo(rows.dtype).eps ** (2 / 3)
        return scales[real].square(), axes[real]

    def _flat(self, name: str, value: Tensor) -> Tensor:
        require_floats(name, value)
        require_alike(name, value, "nuisance.factor", self._rows)
        if self.input_shape not in (value.shape, value.shape[1:]):
            raise ValueError(
                f"{name} must have the input's shape {list(self.input_shape)}, after "
                f"one optional axis, got {list(value.shape)}. Reshape or transpose it."
            )
        require_finite(name, value)
        return value.reshape(-1, self.input_shape.numel())


def require_nuisance(nuisance: object) -> None:
    if not isinstance(nuisance, Nuisance):
        raise TypeError(
            f"nuisance must be a Nuisance, got {type(nuisance).__name__}. Build one "
            "with Nuisance.from_deltas, or from a matrix's square root "
            "with from_factor."
        )


def require_fit(nuisance: Nuisance, x: Tensor, positions: str | None) -> None:
    wanted, found = list(nuisance.input_shape), list(x.shape[1:])
    if wanted != (found[-len(wanted) :] if positions else found):
        raise ValueError(
            f"The nuisance must describe what is shifted, one example of shape "
            f"{found}, got one for {wanted}. Estimate it on that input, not on the "
            "features; if it describes the last axes only, pass positions=."
        )


def sample_shifts(
    nuisance: Nuisance,
    shape: torch.Size,
    positions: str | None = None,
    generator: torch.Generator | None = None,
) -> Tensor:
    """One shift for each example of a batch ``[batch, *places, *input_shape]``.

    Unless the positions are independent, the shift has size one along ``places``.
    """
    batch, *places = shape[: -len(nuisance.input_shape)]
    if positions != "independent":
        places = [1] * len(places)
    shifts = nuisance.sample(batch * math.prod(places), generator=generator)
    return shifts.view(batch, *places, *nuisance.input_shape)
