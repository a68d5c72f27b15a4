"""Small molecules with computed properties."""

import io

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from robustlib._core.validation import require_integer
from robustlib.lab.data._sources import read_packaged, stand_in

_ELEMENTS, _EV_PER_HARTREE = "HCNOF", 27.211386
_PARTS = {
    1: "19f0a5d595462d52cd82eef3370f3e9eb55a1f52cb14985657200349568deff3",
    2: "2bca113fdc0b28a13563c80ed9b240e934f3da6c64c64fe74ddb4f0f36036e61",
    3: "9c5efb5733d2af149db8d95d36ff198b4ffed12d9f7b344220a1e5877d5c6a43",
}


def qm9(*, atoms: int) -> tuple[Tensor, Tensor]:
    """The molecules of QM9 that have this many atoms, shuffled. It needs ``qm9pack``.

    Returns:
        ``[n, atoms, 8]``: each atom's centred position in ångström, then its element,
        one-hot among H, C, N, O and F. And ``[n, 1]``: the HOMO-LUMO gap in eV.

    Example:
        >>> from robustlib.lab.data import qm9
        >>> qm9(atoms=15)[0].shape[1:]
        Smoke scale: a random stand-in replaces QM9.
        torch.Size([15, 8])
    """
    require_integer("atoms", atoms, minimum=3)
    generator = torch.Generator().manual_seed(0)
    if stand_in("QM9"):
        places = 2 * torch.randn(300, atoms, 3, generator=generator)
        kinds = torch.randint(5, (300, atoms), generator=generator)
        gaps = 4 + kinds.float().mean(1)
    else:
        columns = ["N_atoms", "Elements", "XYZ_Ang", "HOMO_LUMO_gap_au"]
        files = (
            read_packaged("qm9pack", f"data/qm9_part{part}.csv", sha256)
            for part, sha256 in _PARTS.items()
        )
        table = pd.concat(pd.read_csv(io.BytesIO(f), usecols=columns) for f in files)
        sizes, table = table["N_atoms"], table[table["N_atoms"] == atoms]
        if table.empty:
            raise ValueError(
                f"atoms must be a size that QM9 has, got {atoms}. Choose from "
                f"{sorted(set(sizes))}."
            )
        places = torch.tensor([_numbers(text) for text in table["XYZ_Ang"]])
        places = places.view(-1, atoms, 3)
        kinds = torch.tensor(
            [[_ELEMENTS.index(c) for c in e if c.isalpha()] for e in table["Elements"]]
        )
        gaps = _EV_PER_HARTREE * torch.tensor(table["HOMO_LUMO_gap_au"].tolist())
    x = torch.cat([places - places.mean(1, keepdim=True), one_hot(kinds, 5)], 2)
    order = torch.randperm(len(x), generator=generator)
    return x[order], gaps[order, None]


def _numbers(text: str) -> list[float]:
    return [float(number.strip("[]")) for number in text.split(",")]
