"""Hypothesis strategies that damage a file's bytes, or one place in its parsed content."""

import copy

from hypothesis import strategies as st

ODD_TEXT = [*"[]{}:,=\"'#&*!-.\n\t\0", "<<: ", "null", "1e999", "\ufeff", "9" * 5000, "[" * 5000, "!!python/name:x "]
ODD_VALUES = [None, True, -1, 0.5, 10**30, float("nan"), "", "x", "a:b", [], [[]], ["x", 1], {}, {"x": 1}, {"$x": 1}]


@st.composite
def damaged_bytes(draw, whole):
    """Cut short, or with a bit flipped, or with a span dropped, doubled or replaced."""
    start = draw(st.integers(0, len(whole) - 1))
    stop = start + draw(st.integers(1, 40))
    middle = st.sampled_from([b"", whole[start:stop] * 2, *(text.encode() for text in ODD_TEXT)]) | st.binary()
    flipped = whole[:start] + bytes([whole[start] ^ 1 << draw(st.integers(0, 7))]) + whole[start + 1 :]
    options = [whole[:start] + draw(middle) + whole[stop:], flipped, whole[:start]]
    return draw(st.sampled_from([option for option in options if option != whole]))


@st.composite
def damaged_json(draw, whole):
    """One entry, at any depth, is gone or is something else."""
    level = damaged = copy.deepcopy(whole)
    for depth in reversed(range(draw(st.integers(1, 8)))):
        key = draw(st.sampled_from(list(level if isinstance(level, dict) else range(len(level)))))
        if not (depth and level[key] and isinstance(level[key], dict | list)):
            break
        level = level[key]
    level[key] = draw(st.sampled_from(ODD_VALUES))
    if draw(st.integers(0, 4)) == 4:
        del level[key]
    return damaged
