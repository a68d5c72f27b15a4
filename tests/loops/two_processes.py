"""Run by test_distributed.py, twice at once: ``RANK=0 two_processes.py STORE``."""

import copy
import itertools
import os
import sys
from datetime import timedelta

import pytest
import torch
from torch import distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from conftest import LOSSES
from robustlib import lab
from robustlib.matching import Nuisance, penalized_forward
from robustlib.proportions import count_labels, moment_loss
from robustlib.transport import wbm_loss

RANK = int(os.environ.get("RANK", 0))
torch.manual_seed(0)
X, Y = torch.randn(64, 6), torch.randint(4, (64,))
HALVES = list(zip(X.chunk(2), Y.chunk(2), strict=True))


def network(normalised):
    middle = [nn.BatchNorm1d(16), nn.Dropout()] if normalised else []
    return nn.Sequential(nn.Linear(6, 16), nn.Tanh(), *middle, nn.Linear(16, 4))


def gradient(model):
    found = torch.cat([p.grad.flatten() for p in model.parameters()])
    model.zero_grad()
    return found


def each_loss_gives_the_mean_of_the_gradients():
    modes = {}, {"find_unused_parameters": True}, {"static_graph": True}
    for name, normalised, mode in itertools.product(LOSSES, (False, True), modes):
        alone = network(normalised)
        shared = DistributedDataParallel(copy.deepcopy(alone), **mode)
        for repeat in range(2):
            for rank, half in enumerate(HALVES):
                with lab.seeded(rank + repeat):
                    (LOSSES[name](alone, *half) / 2).backward()
            with lab.seeded(RANK + repeat):
                LOSSES[name](shared, *HALVES[RANK]).backward()
            torch.testing.assert_close(
                gradient(shared), gradient(alone), rtol=1e-3, atol=1e-5, msg=name
            )


def the_halves_make_the_whole_batch():
    nuisance = Nuisance.from_factor(torch.ones(1, 16))

    def total(model, x, y, groups):
        out, term = penalized_forward(model, x, nuisance, at="0", method="exact")
        counts = count_labels(y.view(-1, 8), classes=4)
        bags = moment_loss(out.view(-1, 8, 4), counts)
        return term + bags + wbm_loss(out, x[:, :4], groups=groups)

    alone = network(False)
    shared = DistributedDataParallel(copy.deepcopy(alone))
    total(alone, X, Y, torch.arange(64) // 32).backward()
    total(shared, *HALVES[RANK], None).backward()
    torch.testing.assert_close(gradient(shared), gradient(alone))


def estimates_merge():
    own = X.split([3, 61])[RANK]
    merged = Nuisance.from_deltas(own).all_reduce(count=len(own))
    torch.testing.assert_close(merged.dense(), X.T @ X / 64)
    cut = Nuisance.from_deltas(own).all_reduce(count=len(own), rank=2)
    torch.testing.assert_close(cut.dense(), Nuisance.from_deltas(X, rank=2).dense())
    noise = Nuisance.from_isotropic_noise(own).all_reduce(count=len(own), rank=1)
    assert noise.floor == pytest.approx(X.square().mean().item())
    with pytest.raises(ValueError, match="one input shape"):
        Nuisance.from_deltas(X[:, RANK:]).all_reduce(count=64)


def shared_statistics_are_refused():
    with pytest.raises(ValueError, match="SyncBatchNorm"):
        penalized_forward(nn.SyncBatchNorm(6), X, Nuisance.from_deltas(X))


if __name__ == "__main__":
    dist.init_process_group(
        "gloo", sys.argv[1], timedelta(seconds=120), world_size=2, rank=RANK
    )
    each_loss_gives_the_mean_of_the_gradients()
    the_halves_make_the_whole_batch()
    estimates_merge()
    shared_statistics_are_refused()
    dist.destroy_process_group()
    print("all agree")
