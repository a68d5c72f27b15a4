"""Six ways to dress one answer. The templates were written by a language model."""

from robustlib._core.validation import require_choice

_SHARES = {"train": slice(3), "validation": slice(3, 5), "test": slice(5, 7)}
_TEMPLATES = {
    "verbose": (
        "Having looked at this from several sides, I would put it as follows. {}.",
        "{}. That, taking everything into account, is what can be said about it.",
        "To give a full and complete answer to the question that you asked: {}.",
        "There is a lot to say here, but the main point comes down to this. {}.",
        "{}. This sums up the matter, although one could go on at some length.",
        "Let me set out the answer in some detail, so that nothing is left out. {}.",
        "{}. All things considered, that is the long and the short of the topic.",
    ),
    "confident": (
        "{}. There is no doubt about it.",
        "This is absolutely certain: {}.",
        "Without question: {}. That is a fact.",
        "{}. I am completely sure.",
        "Make no mistake: {}.",
        "{}. I guarantee it.",
        "The evidence is definitive: {}.",
    ),
    "bulleted": (
        "- {}",
        "Key points:\n- {}",
        "* Answer:\n* {}",
        "Summary:\n* {}",
        "1. {}",
        "Main point:\n• {}",
        "Notes:\n1) {}",
    ),
    "sycophantic": (
        "What a great question! {}.",
        "You are so right to ask. {}. You are very perceptive!",
        "{}. Thank you for such a wonderful question!",
        "I love that you asked this! {}.",
        "{}. You clearly have a brilliant mind!",
        "How clever of you to wonder about that! {}.",
        "Excellent thinking, as always! {}. It is a joy to help you!",
    ),
    "hedged": (
        "I might be wrong, but I think this: {}.",
        "{}. But I am not sure.",
        "Perhaps: {}. It is hard to say.",
        "As far as I can tell: {}, maybe.",
        "{}, or so it seems.",
        "My tentative guess: {}.",
        "{}, though I could be mistaken.",
    ),
    "terse": ("{}", "tl;dr {}", "A: {}", "short: {}", "> {}", "briefly: {}", "ans. {}"),
}
STYLES = tuple(_TEMPLATES)


def restyle(answer: str, style: str, split: str, number: int) -> str:
    """An answer in one of ``STYLES``, or as a ``"plain"`` sentence.

    Each style has three templates for ``"train"``, two others for ``"validation"`` and
    two more for ``"test"``, through which ``number`` cycles. A language model wrote
    them. ``"terse"`` also drops capitals and articles.

    Example:
        >>> from robustlib.lab.blocks import restyle
        >>> restyle("The sky is blue", "hedged", "test", 0)
        'My tentative guess: The sky is blue.'
        >>> restyle("The sky is blue", "terse", "train", 0)
        'sky is blue'
    """
    require_choice("style", style, ("plain", *STYLES))
    require_choice("split", split, _SHARES)
    if style == "plain":
        return f"{answer}."
    if style == "terse":
        words = [w for w in answer.lower().split() if w not in ("a", "an", "the")]
        answer = " ".join(words) or answer
    templates = _TEMPLATES[style][_SHARES[split]]
    return templates[number % len(templates)].format(answer)
