"""A ring buffer's columns on their way into a state and back, without a second copy in memory.

In a ring, step i lies in row i % len(column).
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

_is_lending = ContextVar("is_lending", default=False)


class Rows:
    """An array whose rows are elsewhere until they are asked for. Indexing or pickling it makes it a real one."""

    def __init__(self, shape: Sequence[int], dtype: Any) -> None:
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)

    def copy_into(self, out: np.ndarray, start: int) -> None:
        """Fill `out` with the rows from `start` on."""
        raise NotImplementedError

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        self.copy_into(whole := np.empty(self.shape, dtype or self.dtype), 0)
        return whole

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray, (np.asarray(self),)


class LentRows(Rows):
    """Steps that are still in their ring. They hold only until it is written to."""

    def __init__(self, column: np.ndarray, first: int, stop: int) -> None:
        super().__init__((stop - first, *column.shape[1:]), column.dtype)
        self._column, self._first = column, first

    def copy_into(self, out: np.ndarray, start: int) -> None:
        first = self._first + start
        np.concatenate(_views(self._column, first, first + len(out)), out=out)


@contextmanager
def lending() -> Iterator[None]:
    """For a state that is written out at once: within the block, `rows_of` copies nothing."""
    token = _is_lending.set(True)
    try:
        yield
    finally:
        _is_lending.reset(token)


def rows_of(column: np.ndarray, first: int, stop: int) -> np.ndarray | Rows:
    """The steps from `first` up to `stop`, oldest first."""
    rows = LentRows(column, first, stop)
    return rows if _is_lending.get() and column.dtype.kind in "biuf" else np.asarray(rows)


def fill(column: np.ndarray, rows: np.ndarray | Rows, stop: int) -> None:
    """Put the newest of `rows` that fit into a ring. The last of them is the step before `stop`."""
    count = min(len(rows), len(column))
    start = len(rows) - count
    for view in _views(column, stop - count, stop):
        if isinstance(rows, Rows):
            rows.copy_into(view, start)
        else:
            view[:] = rows[start : start + len(view)]
        start += len(view)


def _views(column: np.ndarray, first: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    start = first % len(column)
    older = column[start : start + stop - first]
    return older, column[: stop - first - len(older)]
