"""Attention over flat tokens, so that a token that several sequences share passes through the model once.

A model gets its tokens as one row, [1, N]. Every layer but attention treats them one by one, and a `Layout` tells
attention who sees whom.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

IMPLEMENTATION = "rl_flat"


class Layout(Protocol):
    tokens: Tensor
    positions: Tensor

    def attend(self, layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float | None, window: int | None) -> Tensor:
        """All four are [N, heads, size]."""


def flat_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> tuple[Tensor, None]:
    """What transformers calls in each layer, once it is registered as `IMPLEMENTATION`."""
    if "layout" not in options:
        raise ValueError("This model takes flat tokens only. For an ordinary one, use module.to_transformers().")
    if unsupported := [name for name in ("softcap", "s_aux", "position_bias") if options.get(name) is not None]:
        raise ValueError(f"its attention uses {unsupported[0]}")
    q, k, v = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    scale, window = options.get("scaling"), options.get("sliding_window")
    return options["layout"].attend(module.layer_idx, q, k, v, scale, window)[None], None


def visible(query_positions: Tensor, length: int, window: int | None) -> Tensor:
    """[..., Q, length]: which keys each query may see."""
    distance = query_positions[..., None] - torch.arange(length, device=query_positions.device)
    return (distance >= 0) & (distance < (window or length))


class SharedPrefixes:
    """Whole sequences, with each common prefix held once. `rows[i]` is where sequence i's tokens are."""

    def __init__(self, sequences: Sequence[np.ndarray], device: torch.device) -> None:
        width = max(map(len, sequences))
        index = np.zeros((len(sequences), width), np.int64)
        first_seen: list[np.ndarray] = []
        count, before = 0, None
        # In sorted order, the longest prefix shared with any earlier sequence is shared with the one just before.
        for i in sorted(range(len(sequences)), key=lambda i: sequences[i].tolist()):
            own, shared = sequences[i], 0
            if before is not None:
                common = min(len(own), len(sequences[before]))
                shared = int(np.argmin(np.append(own[:common] == sequences[before][:common], False)))
                index[i, :shared] = index[before, :shared]
            index[i, shared : len(own)] = np.arange(count, count + len(own) - shared)
            first_seen.append(i * width + np.arange(shared, len(own)))
            count, before = count + len(own) - shared, i
        self.rows = [index[i, : len(own)] for i, own in enumerate(sequences)]
        tokens, first = np.zeros(count, np.int64), np.concatenate(first_seen)
        tokens[np.concatenate(self.rows)] = np.concatenate(sequences)
        self.tokens, self.positions, self._index, self._first = (
            torch.from_numpy(array).to(device) for array in (tokens, first % width, index, first)
        )

    def attend(self, layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float | None, window: int | None) -> Tensor:
        # Attention alone sees each sequence in full. Its padding comes last, where a causal mask hides it.
        q, k, v = (gather(tensor, self._index).transpose(1, 2) for tensor in (q, k, v))
        width = self._index.shape[1]
        mask = visible(torch.arange(width, device=q.device), width, window) if window and window < width else None
        out = scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None, scale=scale, enable_gqa=True)
        return out.transpose(1, 2).flatten(0, 1).index_select(0, self._first)


def gather(rows: Tensor, index: Tensor) -> Tensor:
    """`rows[index]`, by the operation whose gradient is quick and repeatable."""
    return rows.index_select(0, index.flatten()).unflatten(0, tuple(index.shape))
