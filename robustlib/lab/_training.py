"""The one training loop."""

import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn

from robustlib._core.memory import fits_with_ease
from robustlib._core.progress import progress
from robustlib._core.validation import require_integer
from robustlib.lab._settings import seeded


def train(
    model: nn.Module,
    loss: Callable[..., Tensor],
    data: Sequence[Tensor],
    optimizer: torch.optim.Optimizer,
    *,
    epochs: int,
    batch_size: int,
    seed: int,
    warmup: float = 0.05,
    may_diverge: bool = False,
) -> Tensor:
    """Minimise ``loss(model, *batch)`` over shuffled batches of ``data``.

    The learning rate rises linearly, then falls to zero along a cosine. The order of
    the batches depends on ``seed`` alone, so arms that share it see the same ones.

    Args:
        model: trained in place, and left in evaluation mode.
        loss: returns a scalar.
        data: tensors of equal length. They are moved to the model's device: at once if
            they fit with ease, and otherwise a batch at a time.
        optimizer: holds the model's parameters and the peak learning rate.
        epochs: passes through the data.
        batch_size: rows in a step; the last batch of an epoch may be shorter.
        seed: for the shuffling, and for whatever the model and loss draw.
        warmup: the share of the steps over which the rate rises.
        may_diverge: if the loss stops being finite, stop instead of raising.

    Returns:
        ``[epochs]``, the mean loss of each epoch; NaN from a divergence onwards.

    Example:
        >>> import torch
        >>> from torch import nn
        >>> from robustlib.lab import train
        >>> x, y = torch.tensor([[1.0], [2.0]]), torch.tensor([[3.0], [6.0]])
        >>> line = nn.Linear(1, 1, bias=False)
        >>> history = train(
        ...     line, lambda model, x, y: (model(x) - y).square().mean(), (x, y),
        ...     torch.optim.SGD(line.parameters(), lr=0.1),
        ...     epochs=50, batch_size=2, seed=0,
        ... )
        >>> round(line.weight.item(), 3)
        3.0
    """
    require_integer("epochs", epochs, minimum=1)
    require_integer("batch_size", batch_size, minimum=1)
    lengths = {len(tensor) for tensor in data}
    if isinstance(data, Tensor) or len(lengths) != 1 or 0 in lengths:
        raise ValueError(
            "data must be a sequence of non-empty tensors of one length, got a "
            f"{type(data).__name__} with lengths {sorted(lengths)}. Pass (x, y)."
        )
    (size,) = lengths
    steps = epochs * math.ceil(size / batch_size)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: warm_cosine(step, steps, warmup)
    )
    where = next(model.parameters()).device
    if fits_with_ease(sum(tensor.nbytes for tensor in data), where):
        data = [tensor.to(where) for tensor in data]
    shuffler = torch.Generator("cpu").manual_seed(seed)
    history = torch.full((epochs,), math.nan, device="cpu")
    model.train()
    with seeded(seed), progress("training", steps) as bar:
        for epoch in range(epochs):
            total = torch.zeros((), device=where)
            order = torch.randperm(size, generator=shuffler, device="cpu")
            for batch in _batches(data, order, batch_size, where):
                value = loss(model, *batch)
                optimizer.zero_grad()
                value.backward()
                optimizer.step()
                schedule.step()
                total += value.detach() * (len(batch[0]) / size)
                bar.update()
            if not math.isfinite(mean := total.item()):
                if may_diverge:
                    break
                raise FloatingPointError(
                    f"The loss must stay finite, got {mean} in epoch {epoch + 1}. "
                    "Lower the learning rate, or pass may_diverge=True."
                )
            history[epoch] = mean
    model.eval()
    return history


def _batches(
    data: Sequence[Tensor], order: Tensor, size: int, where: torch.device
) -> Iterator[list[Tensor]]:
    """The batches of one epoch, made so that the host never waits for the device."""
    splits = [order.to(tensor.device).split(size) for tensor in data]
    for rows in zip(*splits, strict=True):
        batch = [tensor[its] for tensor, its in zip(data, rows, strict=True)]
        if where.type == "cuda":  # a copy from pinned memory is queued, not awaited
            batch = [part.pin_memory() if part.is_cpu else part for part in batch]
        yield [part.to(where, non_blocking=where.type == "cuda") for part in batch]


def warm_cosine(step: int, steps: int, warmup: float) -> float:
    rising = min(1.0, (step + 1) / max(1.0, warmup * steps))
    return rising * (1 + math.cos(math.pi * step / steps)) / 2
