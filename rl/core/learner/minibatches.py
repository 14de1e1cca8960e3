"""A batch as a module takes it, whole or in shuffled minibatches."""

from collections.abc import Callable, Iterator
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

    def split(self, count: int, rng: np.random.Generator | None) -> Iterator[tuple[Columnar, int]]:
        """`count` nearly equal minibatches, each with its number of real rows, which may be 0 at the end."""
        units, columns, unit_rows = self.units, self.columns, self._unit_rows
        if rng is not None and count > 1:
            order = rng.permutation(units)
            picks = to_torch(order, self._device)
            columns = tree.tree_map(lambda x: x.index_select(0, picks) if isinstance(x, Tensor) else x[order], columns)
            unit_rows = unit_rows[order]
        index = np.arange(count + 1)
        bounds = index * (units // count) + np.minimum(index, units % count)
        rows = np.diff(np.concatenate([[0], unit_rows.cumsum()])[bounds]).tolist()
        return zip(pieces(columns, np.diff(bounds).tolist()), rows)


def pieces(columns: Columnar, sizes: list[int]) -> Iterator[Columnar]:
    """Views of consecutive parts of every column."""
    cuts = np.cumsum(sizes[:-1], dtype=int)
    parts = tree.tree_map(lambda x: iter(x.split(sizes) if isinstance(x, Tensor) else np.split(x, cuts)), columns)
    return (tree.tree_map(next, parts) for _ in sizes)
