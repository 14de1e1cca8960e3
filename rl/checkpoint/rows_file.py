"""The file that holds a checkpoint's replays: arrays' bytes, one after another, and never whole in memory."""

import hashlib
import math
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rl.data.ring import Rows

PIECE_BYTES = 1 << 22


def size_of(rows: Rows) -> int:
    return math.prod(rows.shape) * rows.dtype.itemsize


def write(path: Path, arrays: Sequence[Rows]) -> None:
    with path.open("wb") as file:
        for rows in filter(size_of, arrays):
            count = max(1, PIECE_BYTES * len(rows) // size_of(rows))
            for start in range(0, len(rows), count):
                rows.copy_into(piece := np.empty((min(count, len(rows) - start), *rows.shape[1:]), rows.dtype), start)
                file.write(piece.data)


class RowsFile:
    """It stays open, so it outlives a run's next save. Nothing is read from it until rows are asked for."""

    def __init__(self, path: Path, size: int, checksum: str) -> None:
        self._path, self._size, self._checksum, self._is_checked = path, size, checksum, False
        self._file = path.open("rb")
        weakref.finalize(self, self._file.close)

    def rows(self, dtype: str, shape: list[int], offset: int) -> Rows:
        rows = _StoredRows(shape, dtype, self, offset)
        are_counts = shape and all(type(number) is int and number >= 0 for number in (*shape, offset))
        if not (are_counts and rows.dtype.kind in "biuf" and offset + size_of(rows) <= self._size):
            raise ValueError(f"{self._path.name} has no {dtype!r:.20} array of shape {shape!r:.80} at {offset!r:.20}")
        return rows

    def check(self) -> None:
        if not self._is_checked:
            self._file.seek(0)
            if hashlib.file_digest(self._file, "sha256").hexdigest() != self._checksum:
                raise ValueError(f"{self._path.name} does not match its checksum")
            self._is_checked = True

    def read_into(self, out: np.ndarray, offset: int) -> None:
        self.check()
        self._file.seek(offset)
        if self._file.readinto(out.data) != out.nbytes:
            raise ValueError(f"{self._path} has been cut short")


class _StoredRows(Rows):
    def __init__(self, shape: list[int], dtype: Any, file: RowsFile, offset: int) -> None:
        super().__init__(shape, dtype)
        self._file, self._offset = file, offset

    def copy_into(self, out: np.ndarray, start: int) -> None:
        if not out.size:
            return
        fits = (out.dtype, out.shape[1:]) == (self.dtype, self.shape[1:]) and out.flags.c_contiguous
        into = out if fits else np.empty((len(out), *self.shape[1:]), self.dtype)
        self._file.read_into(into, self._offset + start * size_of(self) // len(self))
        if not fits:
            out[:] = into
