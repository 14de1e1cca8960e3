"""A batch as a module takes it, whole or in shuffled minibatches."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain, starmap
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl.core.rl_module.rl_module import Columnar, RLModule, with_time_axis
from rl.data import tree
from rl.data.batch import Batch
from rl.data.columns import Columns
from rl.data.tensors import to_numpy, to_torch

ROWS_PER_PASS = 2048  # Bounds the memory of a forward pass over a whole batch.


class DeviceBatch:
    """A batch's columns on a device, in units that can be shuffled: rows, or a sequence module's chunks."""

    def __init__(self, batch: Batch, module: RLModule, device: torch.device) -> None:
        self._batch, self._device = batch, device
        self._chunks: tuple[np.ndarray, np.ndarray] | None = None
        self.columns: Columnar = {}
        if module.is_sequence():
            self._chunks = batch.chunks(module.model_config.get("max_seq_len", 20))
            self.columns[Columns.LOSS_MASK] = to_torch(self._chunks[1], device)
        self._unit_rows = self._chunks[1].sum(1) if self._chunks else np.ones(len(batch), int)
        self.units = len(self._unit_rows)
        self.add(batch.columns)

    def add(self, columns: Columnar) -> None:
        """Add or replace columns, given as arrays with a row each."""
        for name, column in columns.items():
            if self._chunks:
                rows, real = self._chunks
                column = tree.take(column, rows[:, 0] if name == Columns.STATE_IN else rows)
                if name == Columns.INFOS:
                    column[~real] = {}
            self.columns[name] = to_torch(column, self._device)

    def per_row(self, fn: Callable[[Columnar], Any]) -> Any:
        """`fn(columns)` over the whole batch, without gradients, as arrays with a row each."""
        count = min(self.units, -(-len(self._batch) // ROWS_PER_PASS))
        with torch.no_grad():
            result = tree.concat([to_numpy(fn(piece)) for piece, _ in self.split(count, None)])
        return tree.take(result, self._chunks[1]) if self._chunks else result

    def bootstrap_values(self, module: RLModule) -> np.ndarray:
        """The value after each segment: 0 if it terminated, else the critic's for its last observation."""
        cut = ~self._batch.terminated
        values = np.zeros(len(cut), np.float32)
        if cut.any():
            last = tree.take(self._batch.last, cut)
            with torch.no_grad():
                inputs = to_torch(with_time_axis(last) if self._chunks else last, self._device)
                values[cut] = to_numpy(module.compute_values(inputs)).reshape(-1)
        return values

    def split(self, count: int, rng: np.random.Generator | None) -> "Minibatches":
        """`count` nearly equal minibatches, each with its number of real rows, which may be 0 at the end."""
        units, unit_rows, order = self.units, self._unit_rows, None
        if rng is not None and count > 1:
            order = rng.permutation(units)
            unit_rows = unit_rows[order]
        index = np.arange(count + 1)
        bounds = index * (units // count) + np.minimum(index, units % count)
        rows = np.diff(np.concatenate([[0], unit_rows.cumsum()])[bounds]).tolist()
        return Minibatches([Block(self.columns, np.diff(bounds).tolist(), rows, order)])


@dataclass
class Block:
    """Consecutive minibatches, not yet cut from their columns. A compiled step takes them all in one call."""

    columns: Columnar
    sizes: list[int]  # The units of each minibatch.
    rows: list[int]  # Its real rows.
    order: np.ndarray | None = None  # The units, as the minibatches take them. None stands for all, unshuffled.

    @classmethod
    def of_one(cls, minibatch: Columnar, rows: int) -> "Block":
        return cls(minibatch, [next((len(column) for _, column in tree.leaves(minibatch)), 0)], [rows])

    def units(self) -> np.ndarray:
        return np.arange(sum(self.sizes)) if self.order is None else self.order

    def split_at(self, count: int) -> list["Block"]:
        """The first `count` minibatches and the others, leaving out a part that has none."""
        units = np.split(self.units(), [sum(self.sizes[:count])])
        parts = zip((slice(count), slice(count, None)), units)
        return [Block(self.columns, self.sizes[part], self.rows[part], own) for part, own in parts if self.sizes[part]]

    def __iter__(self) -> Iterator[tuple[Columnar, int]]:
        columns, sizes = self.columns if self.order is None else take(self.columns, self.order), self.sizes
        cuts = np.cumsum(sizes[:-1], dtype=int)
        parts = tree.tree_map(lambda x: iter(x.split(sizes) if isinstance(x, Tensor) else np.split(x, cuts)), columns)
        return ((tree.tree_map(next, parts), rows) for rows in self.rows)


class Minibatches(Iterator[tuple[Columnar, int]]):
    """Minibatches with their numbers of rows. A block is asked for only when those before it have been trained on."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        self._blocks, self._started = iter(blocks), False
        self._items = chain.from_iterable(self._blocks)

    def __next__(self) -> tuple[Columnar, int]:
        self._started = True
        return next(self._items)

    @staticmethod
    def blocks_of(minibatches: Iterable[tuple[Columnar, int]]) -> Iterator[Block]:
        """Any minibatches in blocks, which are as long as they can be."""
        if isinstance(minibatches, Minibatches) and not minibatches._started:
            return minibatches._blocks
        return starmap(Block.of_one, minibatches)


def take(columns: Columnar, units: np.ndarray) -> Columnar:
    picks = cache(lambda device: to_torch(units, device))
    return tree.tree_map(lambda x: x.index_select(0, picks(x.device)) if isinstance(x, Tensor) else x[units], columns)
