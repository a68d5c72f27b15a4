"""Loading a model or a tokenizer by name."""

import re
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from robustlib.lab._settings import scale, seeded
from robustlib.lab.data._sources import DataError, stand_in

TINY_VOCABULARY = 256
_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
# A model's main branch can change, and these commits cannot.
_REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "microsoft/resnet-50": "34c2154c194f829b11125337b98c8f5f9965ff19",
    "openai/whisper-tiny": "169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    _MINILM: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
}
Tokenizer = Callable[[str], list[int]]


def library() -> Any:
    # transformers loads tqdm's widget bar, which warns in a notebook without widgets.
    with warnings.catch_warnings(action="ignore"):
        import transformers

        transformers.logging.disable_progress_bar()
    return transformers


def load(name: str, kind: str, **tiny: Any) -> Any:
    """The model of this class, in float32; ``tiny`` configures its stand-in."""
    model_class = getattr(library(), kind)
    if stand_in(name):
        with seeded(0):
            return model_class(model_class.config_class(**tiny)).eval()
    with _downloading(name):
        return model_class.from_pretrained(
            name, revision=_REVISIONS[name], use_safetensors=True, dtype=torch.float32
        )


def tokenizer(name: str) -> Tokenizer:
    """Text to token ids, with none added at the ends."""
    if scale() == "smoke":
        return _hashed_words
    with _downloading(name):
        loaded = library().AutoTokenizer.from_pretrained(
            name, revision=_REVISIONS[name]
        )
    return lambda text: loaded(text, add_special_tokens=False)["input_ids"]


def text_encoder(*, layers: int) -> tuple[Any, Tokenizer]:
    """The first layers of MiniLM-L6, as a ``BertModel``, and its tokenizer.

    The tokenizer maps a string to token ids, none of them 0, which is the padding.

    Example:
        >>> import torch
        >>> from robustlib.lab.pretrained import text_encoder
        >>> encoder, tokenize = text_encoder(layers=1)  # doctest: +ELLIPSIS
        Smoke scale: ...
        >>> encoder(torch.tensor([tokenize("two words")])).last_hidden_state.shape[:2]
        torch.Size([1, 2])
    """
    sizes = {"hidden_size": 24, "intermediate_size": 24, "num_attention_heads": 2}
    model = load(_MINILM, "BertModel", vocab_size=TINY_VOCABULARY, **sizes)
    model.encoder.layer, model.pooler = model.encoder.layer[:layers], None
    return model, tokenizer(_MINILM)


def _hashed_words(text: str) -> list[int]:
    words = re.findall(r"\w+|\S", text)
    return [1 + zlib.crc32(word.encode()) % (TINY_VOCABULARY - 1) for word in words]


@contextmanager
def _downloading(name: str) -> Iterator[None]:
    logging = library().logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # or it lists the weights of every unused head
    try:
        yield
    except OSError as error:
        raise DataError(
            f"{name} is not in Hugging Face's cache, and downloading it failed. Run "
            f"'hf download {name} --revision {_REVISIONS[name]}' on a machine that "
            "can, and point HF_HOME at a copy of its cache."
        ) from error
    finally:
        logging.set_verbosity(verbosity)
