"""The metric that an embedding induces, at given points."""

import torch
from torch import Tensor
from torch.linalg import vecdot

from robustlib._core.devices import gibibytes, memory_budget
from robustlib._core.validation import require_alike, require_integer, require_number
from robustlib.geodesics._calls import (
    Function,
    measuring,
    read_latents,
    require_same_shape,
    rows_of,
)


class Pullback:
    r"""The metric :math:`G(z) = J(z)^\top J(z)` of an embedding, at each row of ``z``.

    The embedding runs once. After that a product costs about two backward passes,
    whatever the size of the latent. If ``z`` requires a gradient, so do the results.
    Chapter: :doc:`/book/geodesics/pullback`.

    Args:
        embed: from ``[n, d]`` to ``[n, ...]``, row by row.
        z: ``[n, d]``.

    Example:
        >>> import torch
        >>> from robustlib.geodesics import Pullback
        >>> metric = Pullback(lambda z: z**2, torch.tensor([[1.0, 3.0]]))
        >>> metric.dense()
        tensor([[[ 4.,  0.],
                 [ 0., 36.]]])
        >>> metric.times(torch.ones(1, 2))
        tensor([[ 4., 36.]])
    """

    def __init__(self, embed: Function, z: Tensor) -> None:
        checked = read_latents("z", z)
        self._differentiable = z.requires_grad and torch.is_grad_enabled()
        with torch.inference_mode(False), torch.enable_grad(), measuring():
            self._z = z if self._differentiable else checked.clone().requires_grad_()
            self._features = rows_of("The embedding", embed, self._z)
            # Jᵀu is linear in u, and its derivative in u along v is Jv.
            self._u = torch.zeros_like(self._features, requires_grad=True)
            (self._pulled,) = torch.autograd.grad(
                self._features, self._z, self._u, create_graph=True
            )

    def times(self, v: Tensor) -> Tensor:
        """:math:`G v` for each row of ``v``, ``[n, d]``."""
        self._require_like_z("v", v)
        return self._times(v)

    def dense(self) -> Tensor:
        """The matrices, ``[n, d, d]``, at the cost of :math:`d` products."""
        rows, size = self._z.shape
        needed = 2 * rows * size**2 * self._z.element_size()
        if needed > memory_budget(self._z.device):
            raise ValueError(
                f"The matrices must fit in memory, got {rows} of size {size}, which "
                f"need {gibibytes(needed)}. Use times() or solve()."
            )
        axes = torch.eye(size, dtype=self._z.dtype, device=self._z.device)
        return torch.stack([self._times(axis.expand(rows, -1)) for axis in axes], 1)

    def solve(self, b: Tensor, *, damping: float = 0.0, iterations: int = 25) -> Tensor:
        r"""Approach :math:`(G + \mu I)^{-1} b` by conjugate gradients, for ``[n, d]``.

        With the gradient of a loss as ``b``, this is the natural gradient. It is exact
        after :math:`d` steps, rounding aside, and fewer act as a further damping. If
        :math:`G` is singular and ``b`` has a part that it cannot reach, pass a damping;
        without one the search ends on meeting a blind direction.

        Args:
            b: the right-hand sides.
            damping: :math:`\mu`, as a share of :math:`b^\top G b / b^\top b`.
            iterations: the number of products.
        """
        self._require_like_z("b", b)
        require_number("damping", damping)
        x, residual, direction = torch.zeros_like(b), b, b
        error = first_error = vecdot(b, b)[:, None]
        stiffest = torch.zeros_like(error)
        for step in range(require_integer("iterations", iterations, minimum=1)):
            image = self._times(direction)
            if step == 0:
                shift = damping * _ratio(vecdot(b, image)[:, None], error)
            image = image + shift * direction
            unsolved = error > torch.finfo(b.dtype).eps ** 2 * first_error
            curvature = vecdot(direction, image)[:, None]
            stiffness = _ratio(curvature, vecdot(direction, direction)[:, None])
            stiffest = stiffest.maximum(stiffness)
            unsolved &= stiffness > 16 * torch.finfo(b.dtype).eps * stiffest
            length = _ratio(error * unsolved, curvature)
            x, residual = x + length * direction, residual - length * image
            before, error = error, vecdot(residual, residual)[:, None]
            direction = residual + _ratio(error * unsolved, before) * direction
        return x

    def _times(self, v: Tensor) -> Tensor:
        options = {"retain_graph": True, "create_graph": self._differentiable}
        (pushed,) = torch.autograd.grad(self._pulled, self._u, v, **options)
        return torch.autograd.grad(self._features, self._z, pushed, **options)[0]

    def _require_like_z(self, name: str, value: Tensor) -> None:
        read_latents(name, value)
        require_same_shape(name, value, "z", self._z)
        require_alike(name, value, "z", self._z)


def _ratio(above: Tensor, below: Tensor) -> Tensor:
    return torch.where(below > 0, above / below.where(below > 0, 1), 0)
