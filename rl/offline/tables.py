"""Offline data's files as chunks of flat, named columns. Nothing here knows what the columns mean."""

import json
import math
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rl.data import table_files
from rl.data.table_files import IsHeader, clear_errors, format_of
from rl.errors import BadEnvData
from rl.offline.episode_files import Header, read_header

FORMATS = (*table_files.FORMATS, ".npz", ".npy")


@dataclass
class Chunk:
    """A column is an array, an Arrow array or a list of cells. `numbers` are the rows' in the file, as `unit`s."""

    source: str
    columns: Mapping[str, Any]
    numbers: Sequence[int]
    unit: str = "row"

    def error(self, row: int, problem: str) -> BadEnvData:
        return BadEnvData(f"{self.source}, {self.unit} {self.numbers[row]}: {problem}")

    def cells(self, name: str, rows: slice = slice(None)) -> np.ndarray | list[Any]:
        """An array where the column is a regular one of numbers."""
        column = self.columns[name][rows]
        if not isinstance(column, pa.Array):
            return column
        values, shape = column, [len(column)]
        while isinstance(values, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray) and not values.null_count:
            lengths = values.value_lengths().unique()
            if len(lengths) != 1:
                break
            values, shape = values.flatten(), [*shape, lengths[0].as_py()]
        if values.null_count or not pa.types.is_primitive(values.type):
            return column.to_pylist()
        return values.to_numpy(zero_copy_only=False).reshape(shape)


def read_chunks(path: Path, size: int, is_header: IsHeader) -> Iterator[Chunk]:
    """Chunks of `size` rows. `is_header` picks a CSV file's header from among its first lines."""
    with clear_errors(path):
        read_arrays = {".npy": _npy, ".npz": _npz}.get(format_of(path))
        yield from read_arrays(path, size) if read_arrays else _table(path, size, is_header)


def header_of(path: Path) -> Header | None:
    if format_of(path) != ".parquet":
        return None
    with clear_errors(path), pq.ParquetFile(path) as file:
        return read_header(file, path)


def _table(path: Path, size: int, is_header: IsHeader) -> Iterator[Chunk]:
    header, done = header_of(path), 0
    columns: dict[str, Any] = {}
    for content, numbers, unit in table_files.read_table(path, size, is_header):
        if isinstance(content, dict):
            columns = {name: list(map(str.strip, cells)) for name, cells in content.items()}
        elif isinstance(content, list):
            for number, row in zip(numbers, content):
                if not isinstance(row, dict):
                    problem = f"{json.dumps(row)!r:.60} is not a JSON object. Write one object for each step."
                    raise BadEnvData(f"{path}, {unit} {number}: {problem}")
            rows = [dict(_flat_cells(row)) for row in content]
            # A key of earlier chunks stays a column, so that its absence here is seen.
            names = dict.fromkeys(columns) | {name: None for row in rows for name in row}
            columns = {name: [row.get(name) for row in rows] for name in names}
        else:
            columns = dict(flat for both in zip(content.schema.names, content.columns) for flat in _flat_columns(*both))
        yield Chunk(str(path), columns, numbers, unit)
        done += len(numbers)
    if header and done != header.rows:
        raise BadEnvData(f"{path} is damaged: it has {done} of its {header.rows} rows. Record it again.")


def _flat_cells(row: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in row.items():
        yield from _flat_cells(value, f"{prefix}{name}/") if isinstance(value, dict) else [(prefix + name, value)]


def _flat_columns(name: str, column: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    if isinstance(column, pa.StructArray):
        for field, part in zip(column.type, column.flatten()):
            yield from _flat_columns(f"{name}/{field.name}", part)
    else:
        yield name, column


def _npy(path: Path, size: int) -> Iterator[Chunk]:
    """A structured array's columns are its fields, and a matrix's are numbered."""
    array = np.load(path, mmap_mode="r")
    if array.ndim != (1 if array.dtype.names else 2):
        raise BadEnvData(f"{path} has the shape {array.shape}. Save a row per step, or named arrays with numpy.savez.")
    for start in range(0, len(array), size):
        part = np.array(array[start : start + size])
        columns = {n: part[n] for n in part.dtype.names} if part.dtype.names else dict(enumerate(part.T))
        yield Chunk(str(path), {str(name): part for name, part in columns.items()}, range(start, start + len(part)))


def _npz(path: Path, size: int) -> Iterator[Chunk]:
    """`numpy.load` would read each array whole."""
    with zipfile.ZipFile(path) as archive, ExitStack() as exits:
        readers, lengths = {}, {}
        for member in archive.namelist():
            name, stream = member.removesuffix(".npy"), exits.enter_context(archive.open(member))
            is_old = np.lib.format.read_magic(stream) == (1, 0)
            read = np.lib.format.read_array_header_1_0 if is_old else np.lib.format.read_array_header_2_0
            shape, by_column, dtype = read(stream)
            if dtype.hasobject:
                raise BadEnvData(f"{path}: {name!r} is pickled, and is not loaded. Save it as an array of numbers.")
            if shape:
                readers[name], lengths[name] = _array_chunks(stream, shape, by_column, dtype, size), shape[0]
        if len(set(lengths.values())) > 1:
            raise BadEnvData(f"{path}: its arrays must have a row per step, but their lengths are {lengths}.")
        for index, parts in enumerate(zip(*readers.values())):
            yield Chunk(str(path), dict(zip(readers, parts)), range(index * size, index * size + len(parts[0])))


def _array_chunks(stream: Any, shape: tuple[int, ...], by_column: bool, dtype: Any, size: int) -> Iterator[np.ndarray]:
    whole = np.frombuffer(stream.read(), dtype).reshape(shape, order="F") if by_column else None
    for start in range(0, shape[0], size):
        if whole is None:
            content = stream.read(size * math.prod(shape[1:]) * dtype.itemsize)
            yield np.frombuffer(content, dtype).reshape(min(size, shape[0] - start), *shape[1:])
        else:
            yield whole[start : start + size]
