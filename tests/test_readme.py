import re

import torch

from booktools import ROOT


def test_the_readmes_examples_give_a_gradient():
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    namespace = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), namespace)
    for name in ("penalty", "loss", "matched"):
        weight = namespace["model"][0].weight
        (slope,) = torch.autograd.grad(namespace[name], weight, retain_graph=True)
        assert slope.abs().sum() > 0
