"""A reward that an untrained model can learn in a few steps, for checking a set-up."""

import string
from collections.abc import Sequence


def letters(completions: Sequence[str]) -> list[float]:
    """The share of each reply that is lower-case letters."""
    return [sum(symbol in string.ascii_lowercase for symbol in text) / max(len(text), 1) for text in completions]
