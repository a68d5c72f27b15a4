"""Time and memory at a usual size, and at ten times that."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from benchmarks import transport
from benchmarks.timing import milliseconds, peak_megabytes
from robustlib import lab
from robustlib.geodesics import counterfactual, geodesic
from robustlib.matching import Nuisance, penalized_forward
from robustlib.proportions import count_labels, moment_loss

Call = Callable[[], object]


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, device=lab.device())


def network(inputs: int, outputs: int) -> nn.Module:
    layers = nn.Linear(inputs, 256), nn.Tanh(), nn.Linear(256, outputs)
    return nn.Sequential(*layers).to(lab.device())


def penalty(rows: int, inputs: int = 784) -> Call:
    model, x = network(inputs, 10), normal(rows, inputs)
    nuisance = Nuisance.from_factor(normal(16, inputs))
    return lambda: penalized_forward(model, x, nuisance)[1].backward()


def estimate(rows: int) -> Call:
    deltas = normal(rows, 3072)
    return lambda: Nuisance.from_deltas(deltas.split(100), rank=16)


def moments(rows: int = 1024, size: int = 32, classes: int = 10) -> Call:
    logits = normal(max(1, rows // size), size, classes).requires_grad_()
    counts = count_labels(torch.randint(classes, logits.shape[:2]), classes=classes)
    return lambda: moment_loss(logits, counts).backward()


def paths(count: int = 4, segments: int = 16) -> Call:
    embed, (start, end) = network(16, 784), normal(2, count, 16)
    return lambda: geodesic(embed, start, end, segments=segments)


def explanations(count: int) -> Call:
    models = network(784, 10), network(16, 784), network(784, 128)
    start, target = normal(count, 16), torch.arange(count) % 10
    return lambda: counterfactual(*models, start, target)


CASES: dict[tuple[str, str], tuple[int, Callable[[int], Call]]] = {
    ("penalized_forward", "rows"): (128, penalty),
    ("penalized_forward", "inputs"): (784, lambda d: penalty(128, d)),
    ("from_deltas", "shifts"): (200, estimate),
    ("wbm_loss, scalars", "rows"): (
        1024,
        lambda b: transport.step("WBM", *normal(2, b, 1)),
    ),
    ("wbm_loss, 96 outputs", "rows"): (
        256,
        lambda b: transport.step("WBM", *normal(2, b, 96)),
    ),
    ("moment_loss", "rows"): (1024, moments),
    ("moment_loss, 32 bags", "members"): (32, lambda m: moments(32 * m, m)),
    ("moment_loss", "classes"): (10, lambda q: moments(classes=q)),
    ("geodesic", "paths"): (4, paths),
    ("geodesic", "segments"): (16, lambda t: paths(segments=t)),
    ("counterfactual", "rows"): (2, explanations),
}


def prepare(case: tuple[str, str], size: int) -> Call:
    with lab.seeded(0):
        return CASES[case][1](size)


def measure() -> Iterator[dict[str, float | str]]:
    for case, (usual, _) in CASES.items():
        sizes = {"usual": usual, "tenfold": 10 * usual}
        times = milliseconds({k: prepare(case, n) for k, n in sizes.items()}, turn=30)
        tiny = case, min(usual // 2, 16)
        memory = {
            f"{k}, MB": peak_megabytes(prepare, case, n, warm_up=tiny)
            for k, n in sizes.items()
        }
        yield {
            "call": case[0],
            "usual size": f"{usual:,} {case[1]}",
            **{f"{k}, ms": time for k, time in times.items()},
            "times slower": times["tenfold"] / times["usual"],
            **memory,
        }
