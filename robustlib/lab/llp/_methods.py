"""Every method of the label-proportion experiments, by its name in their tables."""

import re
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from robustlib._core.validation import require_choice
from robustlib.lab.llp import _rivals
from robustlib.lab.llp._flow import train_flow
from robustlib.lab.llp._training import train_on_bags

_LOSSES: dict[str, Callable[[], _rivals.BagLoss]] = {
    "PM": lambda: _rivals.proportion_matching,
    "DSQ": _rivals.DSQ,
    "ROT": lambda: _rivals.rot,
    "LLP-PVC": lambda: _rivals.llp_pvc,
    "LLP-FC": lambda: _rivals.llp_fc,
    "EasyLLP": lambda: _rivals.easy_llp,
    "EasyLLP-ABS": lambda: _rivals.absolute(_rivals.easy_llp),
    "GeneralUPM": lambda: _rivals.general_upm,
    "GeneralUPM-ABS": lambda: _rivals.absolute(_rivals.general_upm),
}
RIVALS = (*_LOSSES, "FlowLLP")


def train_method(
    method: str,
    model: nn.Sequential,
    x: Tensor,
    bags: tuple[Tensor, Tensor],
    optimizer: torch.optim.Optimizer,
    **options: Any,
) -> Tensor:
    """:func:`train_on_bags` with one of ``RIVALS``, or with ``"MM s=3"`` and the like.

    A run that diverges stops there. LLP-FC falls back to PM without its warning, so
    say beside the results when a batch has fewer bags than there are classes.

    Example:
        >>> import torch
        >>> from torch import nn
        >>> from robustlib.lab.llp import train_method
        >>> model = nn.Sequential(nn.Linear(2, 2))
        >>> bags = torch.tensor([[0, 1]]), torch.tensor([[2, 0]])
        >>> history = train_method(
        ...     "MM s=2", model, torch.eye(2), bags,
        ...     torch.optim.SGD(model.parameters()), epochs=2, batch_size=1, seed=0,
        ... )
    """
    options["may_diverge"] = True
    if method == "FlowLLP":
        return train_flow(model, x, bags, optimizer, **options)
    if order := re.fullmatch(r"MM s=(\d+)", method):
        loss = _rivals.moment_matching(int(order[1]))
    else:
        require_choice("method", method, [*RIVALS, "MM s=3"])
        loss = _LOSSES[method]()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "LLP-FC needs")
        return train_on_bags(model, loss, x, bags, optimizer, **options)
