"""Brings uneven minibatches to a few shapes, so that few programs are compiled. The loss mask hides the padding."""

import math

import numpy as np
import torch
from torch import Tensor

from rl.core.rl_module.rl_module import Columnar
from rl.data import tree
from rl.data.columns import Columns


def padded_size(size: int, usual: int) -> int:
    """The least of `usual` × 2ᵏ × (9/8 or 3/2) that holds `size`. Most minibatches are just over or under `usual`."""
    octave = usual * 2.0 ** math.floor(math.log2(size / usual))
    return next(own for factor in (1.125, 1.5, 2.25) if (own := math.ceil(octave * factor)) >= size)


def padded_units(units: np.ndarray, sizes: list[int], size: int) -> tuple[np.ndarray, np.ndarray]:
    """`[minibatches, size]` units, and which are real. A minibatch is filled up with repeats of its own last unit."""
    counts = np.array(sizes)[:, None]
    starts, places = counts.cumsum(0) - counts, np.arange(size)
    return units[starts + np.minimum(places, counts - 1)], places < counts


def with_mask(columns: Columnar) -> Columnar:
    if Columns.LOSS_MASK in columns:
        return columns
    first = next(column for _, column in tree.leaves(columns) if isinstance(column, Tensor))
    return {**columns, Columns.LOSS_MASK: torch.ones(len(first), dtype=torch.bool, device=first.device)}


def padded_in_time(columns: Columnar, longest: int) -> Columnar:
    """Sequences brought to the length `longest`, or to a power of two that is at most half of it."""
    mask = columns[Columns.LOSS_MASK]
    length = mask.shape[1]
    power = 1 << (length - 1).bit_length()
    if length >= (wanted := power if 2 * power <= longest else longest):
        return columns
    times = torch.arange(wanted, device=mask.device)
    picks = times.clamp(max=length - 1)
    padded = {
        name: tree.tree_map(lambda x: x[:, picks] if isinstance(x, Tensor) else x, column)
        for name, column in columns.items()
        if name != Columns.STATE_IN
    }
    return columns | padded | {Columns.LOSS_MASK: padded[Columns.LOSS_MASK] & (times < length)}
