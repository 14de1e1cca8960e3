"""Text in an observation: left out, or turned into a token for each word."""

import re
import zlib
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from gymnasium import spaces

from rl.errors import BadEnvData

# A word's token is its hash, so every process and every loaded policy agrees on it without a vocabulary. 0 is padding.
VOCABULARY = 8191
MOST_WORDS = 72  # In a space that states no length. BabyAI's longest missions have fewer.


def is_text(space: Any) -> bool:
    return isinstance(space, spaces.Text) or (space.dtype is not None and space.dtype.kind == "U")


def has_text(space: spaces.Space) -> bool:
    return any(map(has_text, _parts(space).values())) if _is_nested(space) else is_text(space)


def without_text(space: Any, how: str) -> tuple[spaces.Space, Callable[[Any], Any]]:
    """The space once its text is dropped or made into tokens, and the function that does so to an observation."""
    if not has_text(space):
        return space, lambda obs: obs
    if _is_nested(space):
        kept = {key: without_text(part, how) for key, part in _parts(space).items() if not _is_dropped(part, how)}
        if kept and isinstance(space, spaces.Dict):
            new = spaces.Dict([(key, part) for key, (part, _) in kept.items()])
            return new, lambda obs: {key: convert(obs[key]) for key, (_, convert) in kept.items()}
        if kept:
            parts = [part for part, _ in kept.values()]
            return spaces.Tuple(parts), lambda obs: tuple(convert(obs[key]) for key, (_, convert) in kept.items())
    if how == "drop":
        raise ValueError("text_observations is 'drop', but the env observes nothing but text. Use 'embed'.")
    words = (space.max_length + 1) // 2 if isinstance(space, spaces.Text) else MOST_WORDS
    return spaces.MultiDiscrete([VOCABULARY] * words), partial(_tokens, words)


@lru_cache(4096)
def _tokens(length: int, text: str) -> np.ndarray:
    words = re.findall(r"\w+", text.lower())
    if len(words) > length:
        raise BadEnvData(
            f"The env returned a text of {len(words)} words, and {length} fit its space. Declare a Text space with a "
            "larger max_length."
        )
    tokens = np.zeros(length, np.int64)
    tokens[: len(words)] = [1 + zlib.crc32(word.encode()) % (VOCABULARY - 1) for word in words]
    tokens.flags.writeable = False  # The cache hands it out again.
    return tokens


def _is_dropped(space: Any, how: str) -> bool:
    if _is_nested(space):
        return all(_is_dropped(part, how) for part in _parts(space).values())
    return how == "drop" and is_text(space)


def _is_nested(space: Any) -> bool:
    return isinstance(space, spaces.Dict | spaces.Tuple)


def _parts(space: Any) -> dict[Any, spaces.Space]:
    return dict(space.items() if isinstance(space, spaces.Dict) else enumerate(space))
