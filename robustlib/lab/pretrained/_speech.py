"""Whisper-tiny's encoder, cut into a frozen part and a last layer to train."""

from typing import Any

import torch
from torch import Tensor, nn

from robustlib._core.progress import progress
from robustlib.lab._settings import device
from robustlib.lab.models import mixed_precision
from robustlib.lab.pretrained._hub import library, load

_WHISPER, _SAMPLES_PER_STATE = "openai/whisper-tiny", 320


def whisper_states(sounds: Tensor) -> Tensor:
    """What enters the encoder's last layer, for ``[n, samples]`` sounds at 16 kHz.

    Whisper pads every clip to 30 s. Here its table of positions is cut to the clips'
    length instead, which must be a multiple of 320 samples.

    Returns:
        ``[n, samples / 320, 384]`` on the CPU.

    Example:
        >>> import torch
        >>> from robustlib.lab.pretrained import whisper_states
        >>> whisper_states(torch.rand(2, 3200)).shape[:2]
        Smoke scale: a random stand-in replaces openai/whisper-tiny.
        torch.Size([2, 10])
    """
    length, rest = divmod(sounds.shape[-1], _SAMPLES_PER_STATE)
    if sounds.ndim != 2 or rest or not 0 < length <= 1500:
        raise ValueError(
            "sounds must be [n, samples], with a multiple of 320 samples up to 30 s, "
            f"got {list(sounds.shape)}. Pad or cut them."
        )
    encoder, states = _encoder(), []
    table = encoder.embed_positions.weight[:length]
    encoder.embed_positions = nn.Embedding.from_pretrained(table)
    encoder.config.max_source_positions = length
    encoder.layers, encoder.layer_norm = encoder.layers[:-1], nn.Identity()
    encoder, listen = encoder.to(device()), library().WhisperFeatureExtractor()
    options = {"sampling_rate": 16_000, "max_length": sounds.shape[1]}
    with torch.no_grad(), progress("states", len(sounds)) as bar:
        for batch in sounds.split(64):
            mels = listen(batch.numpy(), return_tensors="pt", **options).input_features
            states.append(encoder(mels.to(device())).last_hidden_state.cpu())
            bar.update(len(batch))
    return torch.cat(states)


class WhisperTop(nn.Module):
    """The encoder's last layer: :func:`whisper_states` to their mean, ``[n, 384]``.

    Example:
        >>> from robustlib.lab.pretrained import WhisperTop
        >>> top = WhisperTop()
        Smoke scale: a random stand-in replaces openai/whisper-tiny.
    """

    def __init__(self) -> None:
        super().__init__()
        encoder = _encoder()
        self.layer, self.norm = encoder.layers[-1], encoder.layer_norm

    def forward(self, states: Tensor) -> Tensor:
        with mixed_precision(states.device):
            output = self.layer(states, None)
        return self.norm(output[0] if isinstance(output, tuple) else output).mean(1)


def _encoder() -> Any:
    tiny = {"encoder_layers": 2, "decoder_layers": 1, "d_model": 24}
    tiny |= {"encoder_ffn_dim": 24, "decoder_ffn_dim": 24}
    return load(_WHISPER, "WhisperModel", **tiny).encoder
