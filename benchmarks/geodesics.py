"""geodesic against stochman, both at their defaults, with the accuracy of each."""

from collections.abc import Callable, Iterator

import pandas as pd
import torch
from stochman.manifold import EmbeddedManifold, Manifold
from torch import Tensor

from benchmarks.surfaces import SURFACES
from benchmarks.timing import milliseconds
from robustlib import lab
from robustlib.geodesics import Metric, geodesic, path_length
from robustlib.geodesics._metric import Geometry

JITTER, FINE_GRID = 0.15, 2001


def peer(geometry: Geometry) -> Manifold:
    if isinstance(geometry, Metric):
        methods = {"metric": lambda _, z: geometry.tensor_at(z)}
        return type("Peer", (Manifold,), methods)()

    def embed(_: object, z: Tensor) -> Tensor:
        return geometry(z.flatten(0, -2)).unflatten(0, z.shape[:-1])

    return type("Peer", (EmbeddedManifold,), {"embed": embed})()


def compare(geometry: Geometry, start: Tensor, end: Tensor) -> dict[str, float | str]:
    manifold, t = peer(geometry), torch.linspace(0, 1, FINE_GRID, device=start.device)
    solvers: dict[str, Callable[[], Callable[[Tensor], Tensor]]] = {
        "ours": lambda: geodesic(geometry, start, end),
        "stochman": lambda: manifold.connecting_geodesic(start, end)[0],
    }
    best = geodesic(
        geometry, start.double(), end.double(), segments=128, tolerance=1e-13
    )
    shortest, times = path_length(geometry, best(t)), milliseconds(solvers, turn=30)
    row: dict[str, float | str] = {f"{name}, ms": time for name, time in times.items()}
    row["times faster"] = times["stochman"] / times["ours"]
    for name, solve in solvers.items():
        points = solve()(t).double().reshape(len(start), FINE_GRID, -1)
        row[f"{name}, excess"] = (
            f"{(path_length(geometry, points) / shortest - 1).max():.0e}"
        )
    return row


def measure() -> Iterator[dict[str, float | str]]:
    for paths in (1, 64):
        for name, surface in SURFACES.items():
            with lab.seeded(0):
                moves = JITTER * (paths > 1) * (2 * torch.rand(2, paths, 2) - 1)
            ends = torch.tensor([surface.start, surface.end])[:, None] + moves
            yield {
                "geometry": name,
                "paths": paths,
                **compare(surface.geometry, *ends.to(lab.device())),
            }


def summary(table: pd.DataFrame) -> str:
    least = table.groupby("paths")["times faster"].min()
    return f"The least gain is {least[1]:.1f}× on one path, and {least[64]:.1f}× on 64."
