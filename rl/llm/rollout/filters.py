"""Checks that flag a rollout, and may keep it from being trained on."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rl.errors import suggest
from rl.llm.rollout.rollout import Rollout

MODES, STAGES = ("enforce", "monitor", "off"), ("before", "after")


@dataclass(frozen=True)
class Filter:
    """`check(rollout)` is true for a rollout to flag. "enforce" drops it, and "monitor" only counts it.

    What is dropped "before" batching is refilled with new prompts. What is dropped "after" shrinks the batch.
    """

    check: Callable[[Rollout], bool]
    mode: str = "enforce"
    stage: str = "after"


def zero_advantage(rollout: Rollout) -> bool:
    """It would add nothing to the policy gradient."""
    return rollout.advantage == 0


def gibberish(rollout: Rollout, vocabulary: int, token_id_threshold: int | None = None) -> bool:
    """It has a rare token, by default from the last third of the vocabulary, that was far less likely than chance."""
    tokens, logprobs = rollout.sampled()
    threshold = vocabulary * 2 // 3 if token_id_threshold is None else token_id_threshold
    return bool(((tokens > threshold) & (logprobs < -math.log(vocabulary) - 2)).any())


def repetition(rollout: Rollout, window: int) -> bool:
    """It has `window` sampled tokens in a row that were each more than 99% certain."""
    doubts = np.flatnonzero(np.concatenate([[True], rollout.sampled()[1] <= math.log(0.99), [True]]))
    return bool(np.diff(doubts).max() > window)


def make_filters(given: Mapping[str, Any], vocabulary: int, max_new_tokens: int) -> dict[str, Filter]:
    """The built-in ones and the user's. A value is a mode, a function, a `Filter`, or a dict of a filter's options."""
    built_in: dict[str, Any] = {
        "zero_advantage": zero_advantage,
        "gibberish": partial(gibberish, vocabulary=vocabulary),
        "repetition": partial(repetition, window=min(3000, max(64, max_new_tokens // 2))),
    }
    filters = {}
    for name, value in {"zero_advantage": "enforce", "gibberish": "monitor", "repetition": "monitor", **given}.items():
        value = vars(value) if isinstance(value, Filter) else value
        options = dict(value) if isinstance(value, Mapping) else {"check" if callable(value) else "mode": value}
        check, mode = options.pop("check", built_in.get(name)), options.pop("mode", "enforce")
        stage = options.pop("stage", "after")
        if not callable(check):
            raise ValueError(
                f"filters names {name!r}, and gives no function for it.{suggest(name, built_in, 'Built in')}"
            )
        mode = "off" if mode is False else mode  # A config file's unquoted `off` is a flag.
        if mode not in MODES or stage not in STAGES:
            raise ValueError(f"The filter {name!r} needs a mode among {MODES} and a stage among {STAGES}.")
        try:
            inspect.signature(check).bind(None, **options)
        except TypeError as error:
            raise ValueError(f"The filter {name!r} cannot be called with a rollout and {options}: {error}.") from None
        if mode != "off":
            filters[name] = Filter(partial(check, **options), mode, stage)
    return filters
