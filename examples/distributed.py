"""The matched penalty on several processes.

Run: torchrun --standalone --nproc-per-node 2 examples/distributed.py
"""

import os

import torch
from torch import distributed as dist
from torch import nn
from torch.nn.functional import cross_entropy

from robustlib.matching import Nuisance, penalized_forward

on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpus else "cpu")
if on_gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if on_gpus else "gloo")
torch.manual_seed(dist.get_rank())  # each process has its own data and probes


def draw(rows, glitch):
    """Eight sensors that see the label. The first is the best, until it glitches."""
    y = torch.randint(2, (rows,), device=device)
    x = y[:, None] + torch.randn(rows, 8, device=device) / 2
    x[:, 0] = 4 * y + glitch * torch.randn(rows, device=device)
    return x, y


shifts = 6 * torch.randn(100, 1, device=device) * torch.eye(8, device=device)[0]
nuisance = Nuisance.from_deltas(shifts).all_reduce(count=len(shifts), rank=1)

for strength in (0.0, 0.1):
    network = nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 2)).to(device)
    model = nn.parallel.DistributedDataParallel(network)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(200):
        x, y = draw(64, glitch=0.1)
        logits, penalty = penalized_forward(model, x, nuisance)
        optimizer.zero_grad()
        (cross_entropy(logits, y) + strength * penalty).backward()
        optimizer.step()
    if dist.get_rank() == 0:
        x, y = draw(5000, glitch=6)
        right = (network(x).argmax(1) == y).float().mean()
        print(f"strength {strength}: {right:.0%} right under the glitch")
dist.destroy_process_group()
