"""The generator's keys and values: one slot per distinct prefix, shared by all sequences that have it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from rl.llm.model.attention import gather, padded, visible

ROOT = -1


class KVCache:
    """A trie of tokens whose nodes are slots. What finished sequences leave stays until the room is needed."""

    def __init__(self) -> None:
        self._children: dict[tuple[int, int], int] = {}
        self._free: list[int] = []
        self._layers: dict[int, tuple[Tensor, Tensor]] = {}

    def __len__(self) -> int:
        return len(self._children)

    def slot_after(self, parent: int, token: int) -> tuple[int, bool]:
        """The slot of `token` after the prefix that ends in `parent`, and whether it is new."""
        if (parent, token) in self._children:
            return self._children[parent, token], False
        slot = self._children[parent, token] = self._free.pop() if self._free else len(self._children)
        return slot, True

    def keep_only(self, in_use: Iterable[Sequence[int]]) -> None:
        live = set().union(*in_use)
        self._free += [slot for slot in self._children.values() if slot not in live]
        self._children = {edge: slot for edge, slot in self._children.items() if slot in live}

    def write(self, layer: int, slots: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """Store this step's keys and values, and return all of the layer's, [slots, heads, size]."""
        needed = len(self._children) + len(self._free)
        keys, values = self._layers.get(layer, (k[:0], v[:0]))
        if len(keys) < needed:
            more = needed + max(needed // 4, 256) - len(keys)
            keys, values = (torch.cat([old, old.new_zeros(more, *old.shape[1:])]) for old in (keys, values))
            self._layers[layer] = keys, values
        return keys.index_copy_(0, slots, k), values.index_copy_(0, slots, v)


class CachedStep:
    """One forward pass over the newest tokens of several sequences: a `Layout` that reads and fills a cache.

    Each of `parts` is a sequence's tokens, its slots so far, and how many of those slots this pass computes.
    """

    def __init__(self, cache: KVCache, parts: Sequence[tuple[list[int], list[int], int]], device: torch.device) -> None:
        def tensor(values: object) -> Tensor:
            return torch.from_numpy(np.asarray(values)).to(device)

        spans = [range(len(slots) - count, len(slots)) for _, slots, count in parts]
        self._cache = cache
        self.tokens = tensor([tokens[at] for (tokens, _, _), span in zip(parts, spans) for at in span])
        self.positions = tensor([at for span in spans for at in span])
        self._written = tensor([slots[at] for (_, slots, _), span in zip(parts, spans) for at in span])
        # Sequences are padded only among those of like size, so that a long one costs the short ones nothing.
        alike, row = defaultdict(list), 0
        for _, slots, count in parts:
            size = count > 1, (count // 32).bit_length(), (len(slots) // 256).bit_length()
            alike[size].append((range(row, row + count), slots))
            row += count
        self._blocks = [tuple(tensor(padded(lists)) for lists in zip(*members)) for members in alike.values()]
        # Where each token's output lies among all blocks' outputs. Padding repeats a token, so any copy will do.
        padded_rows = torch.cat([rows.flatten() for rows, _ in self._blocks]).cpu().numpy()
        self._order = tensor(np.unique(padded_rows, return_index=True)[1])
        self._masks: dict[tuple[int, int | None, int], Tensor] = {}

    def attend(self, layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float | None, window: int | None) -> Tensor:
        keys, values = self._cache.write(layer, self._written, k, v)
        per_key, outputs = q.shape[1] // k.shape[1], []
        for number, (rows, slots) in enumerate(self._blocks):
            if (number, window, per_key) not in self._masks:
                mask = visible(self.positions[rows], slots.shape[1], window)
                self._masks[number, window, per_key] = mask.repeat(1, per_key, 1)[:, None]
            # The query heads that share a key head are laid along the time axis, so the keys need no copies.
            queries = gather(q, rows).transpose(1, 2).reshape(len(rows), k.shape[1], -1, q.shape[2])
            own_keys, own_values = (gather(stored, slots).transpose(1, 2) for stored in (keys, values))
            mask = self._masks[number, window, per_key]
            out = scaled_dot_product_attention(queries, own_keys, own_values, mask, scale=scale)
            outputs.append(out.reshape(len(rows), q.shape[1], rows.shape[1], -1).transpose(1, 2).flatten(0, 1))
        return torch.cat(outputs).index_select(0, self._order)
