"""Table files as chunks of named columns, read a little at a time. Nothing here knows what the columns mean."""

import csv
import itertools
import json
import math
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rl.errors import BadEnvData
from rl.offline.episode_files import Header, read_header

SEPARATORS, LINES_BEFORE_HEADER = ",;\t|", 50
IsHeader = Callable[[Sequence[str]], bool]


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


def read_table(path: Path, size: int, is_header: IsHeader) -> Iterator[Chunk]:
    """Chunks of `size` rows. `is_header` picks a CSV file's header from among its first lines."""
    with clear_errors(path):
        reader = READERS[path.suffix.lower()]
        yield from _csv(path, size, is_header) if reader is _csv else reader(path, size)


def header_of(path: Path) -> Header | None:
    if READERS[path.suffix.lower()] is not _parquet:
        return None
    with clear_errors(path), pq.ParquetFile(path) as file:
        return read_header(file, path)


@contextmanager
def clear_errors(source: object) -> Iterator[None]:
    """The libraries that open these files raise all kinds of errors on a damaged one."""
    try:
        yield
    except BadEnvData:
        raise
    except Exception as error:
        is_text = isinstance(error, UnicodeDecodeError) and error.encoding.startswith("utf-8")
        cure = "Save it with the encoding UTF-8" if is_text else "It is damaged, or not what its name says"
        raise BadEnvData(f"{source} cannot be read ({type(error).__name__}: {error!s:.200}). {cure}.") from error


def _parquet(path: Path, size: int) -> Iterator[Chunk]:
    def flat(name: str, column: pa.Array) -> Iterator[tuple[str, pa.Array]]:
        if isinstance(column, pa.StructArray):
            for field, part in zip(column.type, column.flatten()):
                yield from flat(f"{name}/{field.name}", part)
        else:
            yield name, column

    done = 0
    with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True) as file:
        header = read_header(file, path)
        if header and header.columns != file.schema_arrow.names:
            raise BadEnvData(f"{path} is damaged: its columns are not those that were written. Record it again.")
        for batch in file.iter_batches(size, use_threads=False):
            columns = {name: part for both in zip(batch.schema.names, batch.columns) for name, part in flat(*both)}
            yield Chunk(str(path), columns, range(done, done := done + len(batch)))
    if header and done != header.rows:
        raise BadEnvData(f"{path} is damaged: it has {done} of its {header.rows} rows. Record it again.")


def _csv(path: Path, size: int, is_header: IsHeader) -> Iterator[Chunk]:
    def filled(line: Sequence[str]) -> list[str]:
        cells = [cell.strip() for cell in line]
        while cells and not cells[-1]:
            cells.pop()
        return cells

    csv.field_size_limit(max(csv.field_size_limit(), 1 << 26))  # A cell may hold an image.
    with path.open(encoding="utf-8-sig", newline="") as file:
        start = list(itertools.islice(file, LINES_BEFORE_HEADER))
        candidates = [
            (skipped, separator, filled(next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])))
            for skipped, line in enumerate(start, 1)
            for separator in SEPARATORS
        ]
        if not candidates:
            return
        skipped, separator, names = max(candidates, key=lambda found: (is_header(found[2]), len(found[2])))
        if doubled := [name for name in names if name and names.count(name) > 1]:
            raise BadEnvData(f"{path}, line {skipped}: two columns are named {doubled[0]!r}. Rename one.")
        lines = csv.reader(itertools.chain(start[skipped:], file), delimiter=separator, skipinitialspace=True)
        rows = ((skipped + lines.line_num, cells) for cells in map(filled, lines) if cells and cells != names)
        for numbers, table in _in_chunks(rows, size):
            columns = list(itertools.zip_longest(*table, [""] * len(names), fillvalue=""))
            chunk = Chunk(str(path), {name: list(cells[:-1]) for name, cells in zip(names, columns)}, numbers, "line")
            if len(columns) > len(names):
                row = next(row for row, cells in enumerate(table) if len(cells) > len(names))
                problem = f"there are {len(table[row])} cells under {len(names)} names."
                raise chunk.error(row, f"{problem} Put quotes around a cell that holds a {separator!r}.")
            yield chunk


def _jsonl(path: Path, size: int) -> Iterator[Chunk]:
    def flat(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
        for name, value in record.items():
            yield from flat(value, f"{prefix}{name}/") if isinstance(value, dict) else [(prefix + name, value)]

    def parse(number: int, line: str) -> tuple[int, dict[str, Any]]:
        try:
            return number, dict(flat(json.loads(line)))
        except (ValueError, AttributeError):
            raise BadEnvData(
                f"{path}, line {number}: {line.strip()!r:.60} is not a JSON object. Write one object on each line."
            ) from None

    names: dict[str, None] = {}
    with path.open(encoding="utf-8-sig") as file:
        rows = (parse(number, line) for number, line in enumerate(file, 1) if line.strip())
        for numbers, records in _in_chunks(rows, size):
            names |= {name: None for record in records for name in record}
            yield Chunk(str(path), {name: [record.get(name) for record in records] for name in names}, numbers, "line")


def _in_chunks(rows: Iterable[tuple[int, Any]], size: int) -> Iterator[tuple[Any, ...]]:
    rest = iter(rows)
    while some := list(itertools.islice(rest, size)):
        yield tuple(zip(*some))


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


READERS: dict[str, Callable[..., Iterator[Chunk]]] = {
    ".parquet": _parquet,
    ".csv": _csv,
    ".tsv": _csv,
    ".jsonl": _jsonl,
    ".ndjson": _jsonl,
    ".npz": _npz,
    ".npy": _npy,
}
