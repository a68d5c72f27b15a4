"""Products of polynomials, held as [states, bags, members].

Both functions keep only their inputs for the backward pass.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from robustlib._core.products import inner
from robustlib.proportions import _states
from robustlib.proportions._kernels import chunks, gather, transposed


class TimesForm(torch.autograd.Function):
    """Each member's polynomial times its linear form; the product has ``degree``."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, form: Tensor, degree: int) -> Tensor:
        ctx.save_for_backward(values, form)
        ctx.degree = degree
        table = _states.factor_table(len(form), degree, form.device)
        form = torch.cat([form, torch.zeros_like(form[:1])])
        total = form.new_zeros(table.shape[2], *form.shape[1:])
        for parents, classes in table:
            total.addcmul_(
                values.index_select(0, parents), form.index_select(0, classes)
            )
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        values, form = ctx.saved_tensors
        table = _states.join_table(len(form), 1, ctx.degree - 1, form.device)
        gradient = gradient.contiguous()
        to_values, to_form = torch.zeros_like(values), []
        for classes in chunks(len(form), values):
            terms = gradient.index_select(0, table[classes].flatten()).view(
                -1, *values.shape
            )
            to_form.append((terms * values).sum(1))
            for term, coefficient in zip(terms, form[classes], strict=True):
                to_values.addcmul_(term, coefficient)
        return to_values, torch.cat(to_form), None


class Join(torch.autograd.Function):
    """sum_j X_j Y_j, as [states, bags]; ``table`` has the state of each pair."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, table: Tensor, states: int) -> Tensor:
        ctx.save_for_backward(x, y, table)
        # Two threads can add up half of the pairs each; a row of zeros evens them out.
        spare = (0, 0, 0, len(x) % 2)
        x, y = (
            pad(x.transpose(0, 1), spare).contiguous(),
            y.transpose(0, 1).contiguous(),
        )
        table, halves = pad(table, spare).view(2, -1), x.new_zeros(len(x), 2, states)
        for chunk in chunks(len(x), table):
            pairs = inner(x[chunk], y[chunk]).reshape(-1, *table.shape)
            halves[chunk].scatter_add_(2, table.expand_as(pairs), pairs)
        return transposed(torch.add(*halves.unbind(1)))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        x, y, table = ctx.saved_tensors
        gradient, scratch = transposed(gradient), x.new_empty(0)
        x, y = x.permute(1, 2, 0), y.permute(1, 2, 0)
        symmetric = x.shape == y.shape  # one product then serves both
        right = torch.cat([y.mT, x.mT], 2).mT.contiguous() if symmetric else y
        to_x, to_y = [], []
        for chunk in chunks(len(x), table):
            pairs = gather(gradient[chunk], table, scratch)
            to_x.append(inner(pairs, right[chunk]))
            if not symmetric:
                to_y.append(inner(pairs.mT, x[chunk]))
        parts = (
            torch.cat(to_x).chunk(2, 2) if symmetric else map(torch.cat, (to_x, to_y))
        )
        first, second = (part.transpose(0, 1) for part in parts)
        return first, second, None, None
