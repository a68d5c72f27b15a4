"""What a notebook downloads, read from the loaders that its code names."""

import json
import re

from booktools import ROOT

_MANIFEST = json.loads((ROOT / "robustlib/lab/data/manifest.json").read_text("utf-8"))
_FASHION = " ".join(name for name in _MANIFEST if name.startswith("fashion"))
# What the code says, what a reader calls it, and its entries in the manifest.
_DATA = [
    (r"fashion_mnist|Gallery", "Fashion-MNIST", _FASHION),
    (r"potato_leaves|Gallery", "PlantVillage", "potato"),
    (r"\.cifar", "CIFAR", "cifar10 cifar100"),
    (r"\.ett\(", "ETT", "ETTh1 ETTh2"),
    (r"\badult\(", "Adult", "adult-train adult-test"),
    (r"\bprecincts\(", "the precincts", "senc"),
    (r"\.housing", "California housing", "housing"),
    (r"\.blood_cells", "BCCD", "bccd"),
    (r"\.camvid", "CamVid", "camvid"),
    (r"\.spoken_digits", "spoken digits", "fsdd"),
    (r"\.activities", "HAPT", "hapt"),
    (r"\.java_programs", "IR-Plag", "irplag"),
    (r"data\.mouse", "the mouse's video", "mouse"),
    (r"data\.office", "Office", "office10"),
    (r"\.pacs", "PACS", "pacs"),
    (r"\.pneumonia", "PneumoniaMNIST", "pneumonia"),
    (r"\.truthful_qa", "TruthfulQA", "truthfulqa"),
    (r"\.usps", "USPS", "usps"),
]
_MODELS = [  # with their megabytes
    (r"dino|cifar_features", "DINOv2", 90),
    (r"pretrained\.resnet", "ResNet-50", 100),
    (r"\.text_encoder", "MiniLM", 90),
    (r"\.whisper_states", "Whisper", 150),
    (r"\.(chat_states|chat_features|answer_states)", "SmolLM2", 270),
    (r"\.qm9", "the package that holds QM9", 100),
]


def sentence(code: str) -> str:
    found = [
        f"{name} ({_size(files)})"
        for sign, name, files in _DATA
        if re.search(sign, code)
    ]
    found += [
        f"{name} (about {mb} MB)" for sign, name, mb in _MODELS if re.search(sign, code)
    ]
    if not found:
        return "It downloads no data."
    return f"The first run downloads {'; '.join(found)}."


def _size(files: str) -> str:
    sizes = [_MANIFEST[name].get("megabytes") for name in files.split()]
    if None in sizes:
        return "a repository's archive, whose size GitHub does not state in advance"
    return f"{max(1, round(sum(sizes)))} MB"
