"""SmolLM2-135M-Instruct, read as it answers a question."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from robustlib._core.progress import progress
from robustlib.lab._settings import device
from robustlib.lab.models import mixed_precision
from robustlib.lab.pretrained._hub import TINY_VOCABULARY, load, tokenizer

_SMOL, _TOP_LAYERS = "HuggingFaceTB/SmolLM2-135M-Instruct", 2
_PROMPT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
Turns = Sequence[tuple[str, str]]


def chat_features(turns: Turns, *, layers: int) -> Tensor:
    """For each (question, answer), the mean state of the answer after so many layers.

    Returns:
        ``[n, 576]`` on the CPU.

    Example:
        >>> from robustlib.lab.pretrained import chat_features
        >>> len(chat_features([("Why?", "Because.")], layers=1))
        Smoke scale: a random stand-in replaces HuggingFaceTB/SmolLM2-135M-Instruct.
        1
    """
    means = {
        row: states[start:].mean(0) for row, states, _, start in _read(turns, layers)
    }
    return torch.stack([means[row] for row in range(len(turns))])


def chat_states(turns: Turns) -> Tensor:
    """What enters the model's last two layers, in the form that :class:`ChatTop` reads.

    Returns:
        ``[n, tokens, 576 + 1]`` on the CPU, padded with zeros. The last entry of a
        position is the id of the answer's token that it should predict, or else 0.

    Example:
        >>> from robustlib.lab.pretrained import chat_states
        >>> states = chat_states([("Why?", "Because.")])  # doctest: +ELLIPSIS
        Smoke scale: ...
        >>> int(states[..., -1].count_nonzero())
        2
    """
    rows = {}
    for row, states, ids, start in _read(turns, -_TOP_LAYERS):
        wanted = ids[1:] * (torch.arange(1, len(ids)) >= start)
        rows[row] = torch.cat([states[:-1], wanted[:, None]], 1)
    return pad_sequence([rows[row] for row in range(len(turns))], batch_first=True)


def answer_states(turns: Turns) -> dict[str, Tensor]:
    """The last states of the model, from which it scores each token of an answer.

    Returns:
        On the CPU, ``"states"``, ``[n, tokens, 576]`` and padded with zeros;
        ``"vectors"``, ``[words, 576]``, of the tokens that occur in any answer, whose
        products with a state are their logits; and ``"words"``, ``[n, tokens]``, the
        row of ``"vectors"`` that each state should predict, or -1 at padding.

    Example:
        >>> from robustlib.lab.pretrained import answer_states
        >>> found = answer_states([("Why?", "Because.")])  # doctest: +ELLIPSIS
        Smoke scale: ...
        >>> found["words"].shape
        torch.Size([1, 2])
    """
    model = _model().requires_grad_(False)
    states, tokens = {}, {}
    for row, its_states, ids, start in _read(turns, len(model.layers)):
        # The state before a token is the one that predicts it.
        states[row] = model.norm(its_states[start - 1 : -1].float())
        tokens[row] = ids[start:]
    rows = range(len(turns))
    used = torch.cat(list(tokens.values())).unique()
    words = [torch.searchsorted(used, tokens[row]) for row in rows]
    return {
        "states": pad_sequence([states[row] for row in rows], batch_first=True),
        "vectors": model.embed_tokens.weight[used],
        "words": pad_sequence(words, batch_first=True, padding_value=-1),
    }


class ChatTop(nn.Module):
    """The model's last two layers, to be trained, and its frozen word scorer.

    It maps ``[..., tokens, 577]`` from :func:`chat_states` to the log-probability of
    each answer, ``[...]``. Its submodule ``entry`` can shift the answer's states, and
    ``meaning`` passes on their mean after the last layer.

    Example:
        >>> from robustlib.lab.pretrained import ChatTop, chat_states
        >>> ChatTop()(chat_states([("Why?", "Because.")])).shape  # doctest: +ELLIPSIS
        Smoke scale: ...
        torch.Size([1])
    """

    def __init__(self) -> None:
        super().__init__()
        self.top = _model()
        self.top.layers = self.top.layers[-_TOP_LAYERS:]
        self.words = self.top.embed_tokens.requires_grad_(False)  # tied to the scorer
        self.entry, self.meaning = nn.Identity(), nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        length = int(x[..., -1].nonzero()[:, -1].max()) + 1
        states, wanted = x[..., :length, :-1], x[..., :length, -1].long()
        answer = wanted > 0
        states = torch.where(answer[..., None], self.entry(states), states)
        with mixed_precision(x.device):
            output = self.top(inputs_embeds=states.flatten(0, -3), use_cache=False)
            final = output.last_hidden_state.view_as(states)
            logits = final[answer] @ self.words.weight.T
        self.meaning((final * answer[..., None]).sum(-2) / answer.sum(-1, keepdim=True))
        surprise = cross_entropy(logits.float(), wanted[answer], reduction="none")
        return (
            -surprise.new_zeros(answer.shape).masked_scatter(answer, surprise).sum(-1)
        )


def _read(turns: Turns, layers: int) -> Iterator[tuple[int, Tensor, Tensor, int]]:
    """Each turn's number, states and ids, and where its answer starts."""
    model, tokenize = _model(), tokenizer(_SMOL)
    model.layers, model.norm = model.layers[:layers], nn.Identity()
    prompts = [tokenize(_PROMPT.format(question)) for question, _ in turns]
    texts = [
        torch.tensor(prompt + tokenize(answer))
        for prompt, (_, answer) in zip(prompts, turns, strict=True)
    ]
    by_length = torch.tensor([len(text) for text in texts]).argsort(stable=True)
    model.to(device())
    with progress("states", len(texts)) as bar:
        for batch in by_length.split(32):
            rows = batch.tolist()
            # The padding comes last, where a causal model never looks.
            ids = pad_sequence([texts[row] for row in rows], batch_first=True)
            with torch.no_grad(), mixed_precision(device()):
                output = model(ids.to(device()), use_cache=False)
            for row, states in zip(rows, output.last_hidden_state.cpu(), strict=True):
                yield row, states[: len(texts[row])], texts[row], len(prompts[row])
            bar.update(len(rows))


def _model() -> Any:
    tiny = {"hidden_size": 24, "intermediate_size": 24, "num_attention_heads": 2}
    return load(
        _SMOL, "LlamaModel", vocab_size=TINY_VOCABULARY, num_hidden_layers=3, **tiny
    )
