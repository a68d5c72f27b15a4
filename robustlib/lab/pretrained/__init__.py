"""Pretrained networks from the Hugging Face hub. They need the ``pretrained`` extra.

At the ``smoke`` scale tiny random networks of the same kinds stand in, and say so.
"""

from robustlib.lab.pretrained._chat import (
    ChatTop,
    answer_states,
    chat_features,
    chat_states,
)
from robustlib.lab.pretrained._hub import text_encoder
from robustlib.lab.pretrained._speech import WhisperTop, whisper_states
from robustlib.lab.pretrained._vision import cifar_features, dino_features, resnet

__all__ = [
    "ChatTop",
    "WhisperTop",
    "answer_states",
    "chat_features",
    "chat_states",
    "cifar_features",
    "dino_features",
    "resnet",
    "text_encoder",
    "whisper_states",
]
