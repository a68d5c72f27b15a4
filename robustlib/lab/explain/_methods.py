"""Each method by name on a :class:`Studio`, and the scores of what it finds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from robustlib._core.validation import require_choice
from robustlib.geodesics import counterfactual, distance
from robustlib.lab._claims import Premise
from robustlib.lab._settings import by_scale
from robustlib.lab.explain._classifiers import robust_accuracy
from robustlib.lab.explain._descents import revise, rsgd, vsgd
from robustlib.lab.explain._gallery import Gallery
from robustlib.lab.explain._studio import Queries, Studio
from robustlib.lab.models import accuracy

METHODS = ("VSGD", "REVISE", "RSGD", "RSGD-C", "endpoint only", "PCG")


def find(
    method: str,
    studio: Studio,
    kind: str,
    queries: Queries,
    *,
    classifiers: Sequence[str] = ("standard",),
    confidence: float | Sequence[float] = 0.9,
    features: nn.Module | None = None,
    **options: Any,
) -> tuple[Tensor, Tensor]:
    """The latent of a counterfactual for each query, and whether it is valid.

    Args:
        method: one of ``METHODS``. ``"endpoint only"`` is PCG with a single segment.
        studio: holds the networks.
        kind: of its generator.
        queries: what to explain. The four walks do not use the anchors.
        classifiers: the roles of those that must agree.
        confidence: the probability at which the search stops, or one for each.
        features: of PCG and the endpoint search; by default the robust network's.
        options: those of the method's own function.

    Example:
        >>> from robustlib.lab.explain import Studio, find
        >>> studio = Studio("digits")  # doctest: +ELLIPSIS
        Smoke scale: ...
        >>> asked = studio.queries("VAE", "test", 3, seed=0)
        >>> find("VSGD", studio, "VAE", asked)[0].shape
        torch.Size([3, 16])
    """
    require_choice("method", method, METHODS)
    models = [studio.classifier(role) for role in classifiers], studio.generator(kind)
    features = studio.features("robust") if features is None else features
    task, options = queries[:2], {"confidence": confidence, **options}
    anchored = method in ("PCG", "endpoint only")
    hurried = {"shortening": 1, "iterations": 1} if anchored else {"steps": 2}
    options |= by_scale(smoke=hurried, book={}, full={})
    if anchored:
        options |= {"segments": 1} if method == "endpoint only" else {}
        result = counterfactual(
            *models, features, *task, anchor=queries.anchor, **options
        )
        return result.latent, result.valid
    if method in ("RSGD", "RSGD-C"):
        view = nn.Identity() if method == "RSGD" else studio.classifier("standard")[:3]
        return rsgd(*models, view, *task, **options)
    return (vsgd if method == "VSGD" else revise)(*models, *task, **options)


@torch.no_grad()
def scores(
    studio: Studio,
    kind: str,
    queries: Queries,
    latents: Tensor,
    valid: Tensor,
    *,
    judge: str = "judge",
    fallback: bool = False,
) -> dict[str, float]:
    """Percentages of all queries, and mean distances over the valid results.

    ``valid`` and ``accepted`` are the percentages that reached the goal, and that the
    judge also puts in the target class. ``L1`` and ``L2`` are in pixels; ``L_F``,
    ``L_R`` and ``L_J`` are in the features of the standard and robust networks and the
    judge. ``off data`` is that of :meth:`Studio.off_data`. If no
    result is valid, the means are over all. With ``fallback``, the five distances are
    over all queries, and a failure counts as its anchor: what one would show instead.

    Example:
        >>> from robustlib.lab.explain import Studio, scores
        >>> studio = Studio("digits")  # doctest: +ELLIPSIS
        Smoke scale: ...
        >>> asked = studio.queries("VAE", "test", 3, seed=0)
        >>> scores(studio, "VAE", asked, asked.start, asked.target < 0)["L2"]
        0.0
    """
    generator = studio.generator(kind)
    before, after = generator(queries.start), generator(latents)
    shown = (
        generator(latents.where(valid[:, None], queries.anchor)) if fallback else after
    )
    roles = {"L_F": "standard", "L_R": "robust", "L_J": judge}
    each = {
        "L1": distance(before, shown, p=1),
        "L2": distance(before, shown),
        **{
            name: distance(before, shown, features=studio.features(role))
            for name, role in roles.items()
        },
    }
    accepted = valid & (studio.classifier(judge)(after).argmax(1) == queries.target)
    counted = valid | ~valid.any()
    return {
        "valid": 100 * valid.float().mean().item(),
        "accepted": 100 * accepted.float().mean().item(),
        **{
            name: values[counted | fallback].mean().item()
            for name, values in each.items()
        },
        "off data": studio.off_data(after)[counted].mean().item(),
    }


def premises(studios: Mapping[str, Studio | Gallery]) -> dict[str, Premise]:
    """That each classifier to explain has ``learnt``, and an attack ``hurts`` it.

    Example:
        >>> from robustlib.lab.explain import Studio, premises
        >>> list(premises({"leaves": Studio("leaves")}))  # doctest: +ELLIPSIS
        Smoke scale: ...
        ['learnt', 'hurts']
    """
    clean, lost = {}, {}
    for name, studio in studios.items():
        x, y = studio.held_out["test"]
        if isinstance(studio, Gallery):
            model = studio.networks["classifier"]
        else:
            model = studio.classifier("standard")
        clean[name] = accuracy(model, x, y)
        lost[name] = clean[name] - robust_accuracy(model, x, y, radius=studio.radius)
    return {
        "learnt": Premise("accuracy, %", pd.Series(clean), above=80),
        "hurts": Premise("points lost to an attack", pd.Series(lost), above=30),
    }


def distance_needed(
    curve: pd.DataFrame, metric: str, anchors: Mapping[str, float], *, goal: float = 80
) -> float:
    """The distance at which the judge accepts ``goal`` per cent, by interpolation.

    Args:
        curve: rows of :func:`scores`, from the mildest demand to the strictest. Both
            columns are first made to rise, by their running maxima.
        metric: the distance to read.
        anchors: the scores of the anchors. The curve ends at their distance, as if
            they were always accepted.
        goal: the percentage.

    Example:
        >>> import pandas as pd
        >>> from robustlib.lab.explain import distance_needed
        >>> curve = pd.DataFrame({"accepted": [20, 60], "L2": [1.0, 2.0]})
        >>> round(distance_needed(curve, "L2", {"L2": 4.0}), 3)
        3.0
    """
    accepted = np.append(curve["accepted"].cummax(), 100)
    accepted = accepted + 1e-6 * np.arange(len(accepted))  # interp needs a strict rise
    distances = np.maximum.accumulate([*curve[metric], anchors[metric]])
    return float(np.interp(goal, accepted, distances))
