"""Attention over flat tokens, so that a token that several sequences share passes through the model once.

A model gets its tokens as one row, [1, N]. Every layer but attention treats them one by one, and a `Layout` tells
attention who sees whom.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

IMPLEMENTATION = "rl_flat"
LONG_PREFIX = 256  # A shorter one is cheaper to attend to again than to mask.
QUERIES_PER_MASK = 1024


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
    keys, queries = torch.arange(length, device=query_positions.device), query_positions[..., None]
    return (keys <= queries) & (keys > queries - window) if window else keys <= queries


def sorted_by_prefix(sequences: Sequence[np.ndarray]) -> list[tuple[int, int]]:
    """Each sequence's index, with the longest prefix that it shares with an earlier one: the one just before."""
    order = sorted(range(len(sequences)), key=lambda i: sequences[i].tolist())
    shared = [0]
    for before, own in itertools.pairwise(order):
        common = min(len(sequences[own]), len(sequences[before]))
        shared.append(int(np.argmin(np.append(sequences[own][:common] == sequences[before][:common], False))))
    return list(zip(order, shared))


class SharedPrefixes:
    """Whole sequences, with each common prefix held once. `rows[i]` is where sequence i's tokens are."""

    def __init__(self, sequences: Sequence[np.ndarray], device: torch.device) -> None:
        self.rows = [np.empty(0, np.int64)] * len(sequences)
        alike, count, before = defaultdict(list), 0, self.rows[0]
        for i, shared in sorted_by_prefix(sequences):
            length, own = len(sequences[i]), len(sequences[i]) - shared
            before = self.rows[i] = np.concatenate([before[:shared], np.arange(count, count + own)])
            count += own
            # Sequences are padded only among those of like size. After a long prefix, only a sequence's tail asks.
            is_tail = shared >= max(LONG_PREFIX, 2 * own)
            if own:
                size = (length // 256).bit_length(), (own // 64).bit_length() if is_tail else None
                alike[size].append((before, shared if is_tail else 0))
        tokens, positions, everywhere = np.zeros(count, np.int64), np.zeros(count, np.int64), np.concatenate(self.rows)
        tokens[everywhere] = np.concatenate(sequences)
        positions[everywhere] = np.concatenate([np.arange(len(own)) for own in sequences])
        queries = [padded([rows[start:] for rows, start in members]) for members in alike.values()]
        # Where each token's output lies among all blocks' outputs. The first copy is never padding.
        order = np.unique(np.concatenate([own.ravel() for own in queries]), return_index=True)[1]
        self.tokens, self.positions, self._order = (torch.from_numpy(a).to(device) for a in (tokens, positions, order))
        self._blocks = [
            _Block(own, padded([rows for rows, _ in members]), positions[own] if is_tail is not None else None, device)
            for own, ((_, is_tail), members) in zip(queries, alike.items())
        ]

    def attend(self, layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float | None, window: int | None) -> Tensor:
        outputs = [block.attend(q, k, v, scale, window) for block in self._blocks]
        return (torch.cat(outputs) if len(outputs) > 1 else outputs[0]).index_select(0, self._order)


class _Block:
    """Padded sequences, by their rows. Without `positions` all their tokens ask, and a causal mask hides padding."""

    def __init__(
        self, queries: np.ndarray, keys: np.ndarray, positions: np.ndarray | None, device: torch.device
    ) -> None:
        self._queries, self._keys = (torch.from_numpy(rows).to(device) for rows in (queries, keys))
        self._is_whole, self._positions = (
            positions is None,
            np.arange(keys.shape[1])[None] if positions is None else positions,
        )
        self._masks: dict[tuple[int | None, int], Tensor] = {}

    def attend(self, q: Tensor, k: Tensor, v: Tensor, scale: float | None, window: int | None) -> Tensor:
        q, k, v = (
            gather(x, rows).transpose(1, 2) for x, rows in ((q, self._queries), (k, self._keys), (v, self._keys))
        )
        if not q.is_cpu and k.shape[1] != q.shape[1]:
            # CUDA's lean kernels share key heads only in half precision and without a mask. The other is quadratic.
            k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
        how: dict[str, Any] = {"scale": scale, "enable_gqa": k.shape[1] != q.shape[1]}
        if self._is_whole and not (window and window < k.shape[2]):
            return scaled_dot_product_attention(q, k, v, is_causal=True, **how).transpose(1, 2).flatten(0, 1)
        outputs = []
        for start in range(0, q.shape[2], QUERIES_PER_MASK):
            at = self._positions[:, start : start + QUERIES_PER_MASK]
            seen = slice(max(0, int(at.min()) - window + 1) if window else 0, int(at.max()) + 1)
            if (window, start) not in self._masks:  # As numbers, or each layer would keep its own for the gradient.
                allowed = visible(torch.from_numpy(at - seen.start).to(q.device), seen.stop - seen.start, window)
                self._masks[window, start] = v.new_zeros(allowed.shape).masked_fill_(~allowed, -torch.inf)[:, None]
            own = q[:, :, start : start + QUERIES_PER_MASK], k[:, :, seen], v[:, :, seen]
            outputs.append(scaled_dot_product_attention(*own, self._masks[window, start], **how))
        return torch.cat(outputs, 2).transpose(1, 2).flatten(0, 1)


def padded(lists: Sequence[Any]) -> np.ndarray:
    """Each row is filled up with its last value."""
    table = np.empty((len(lists), max(map(len, lists))), np.int64)
    for row, values in zip(table, lists):
        row[: len(values)], row[len(values) :] = values, values[-1]
    return table


def gather(rows: Tensor, index: Tensor) -> Tensor:
    """`rows[index]`, by the operation whose gradient is quick and repeatable."""
    return rows.index_select(0, index.flatten()).unflatten(0, tuple(index.shape))
