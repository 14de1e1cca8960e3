"""The reader of users' tables, for offline data and for a language model's tasks. It converts no value."""

import csv
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from rl.data.text import as_text
from rl.errors import BadEnvData

TEXT_FORMATS = (".csv", ".tsv", ".jsonl", ".ndjson", ".json")
FORMATS = (".parquet", *TEXT_FORMATS)
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
SEPARATORS, LINES_BEFORE_HEADER = ",;\t|", 50
_NUMBER = re.compile(r"[-+]?\d[\d.,]*([eE][-+]?\d+)?")
IsHeader = Callable[[Sequence[str]], bool]


class Rows(NamedTuple):
    """Consecutive rows: Parquet's batch, a JSON value for each, or CSV's text by column. `numbers` count `unit`s."""

    content: pa.RecordBatch | list[Any] | dict[str, Sequence[str]]
    numbers: Sequence[int]
    unit: str = "row"


def format_of(path: Path) -> str:
    """The suffix in lower case, or for compressed text the one before it."""
    last, before = path.suffix.lower(), Path(path.stem).suffix.lower()
    return before if last in COMPRESSIONS and before in TEXT_FORMATS else last


def read_table(path: Path, size: int, is_header: IsHeader) -> Iterator[Rows]:
    """A file in one of `FORMATS`, `size` rows at a time. `is_header` tells a CSV file's header from a title."""
    kind = format_of(path)
    with clear_errors(path):
        if kind == ".parquet":
            yield from _parquet(path, size)
            return
        with as_text(pa.input_stream(path, COMPRESSIONS.get(path.suffix.lower())), newline="") as file:
            if kind in (".csv", ".tsv"):
                yield from _csv(path, file, size, is_header)
            else:
                values, unit = (_json(path, file), "row") if kind == ".json" else (_json_lines(path, file), "line")
                while some := dict(itertools.islice(values, size)):
                    yield Rows(list(some.values()), list(some), unit)


@contextmanager
def clear_errors(source: object) -> Iterator[None]:
    """The libraries that open these files raise all kinds of errors on a damaged one."""
    try:
        yield
    except BadEnvData:
        raise
    except Exception as error:
        is_text = isinstance(error, UnicodeDecodeError) and error.encoding.startswith("utf")
        cure = "Save it with the encoding UTF-8" if is_text else "It is damaged, or not what its name says"
        raise BadEnvData(f"{source} cannot be read ({type(error).__name__}: {error!s:.200}). {cure}.") from error


def _parquet(path: Path, size: int) -> Iterator[Rows]:
    done = 0
    with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True) as file:
        if doubled := [name for name, count in Counter(file.schema_arrow.names).items() if count > 1]:
            raise BadEnvData(f"{path}: two columns are named {doubled[0]!r}. Rename one.")
        for batch in file.iter_batches(size, use_threads=False):
            yield Rows(batch, range(done, done := done + len(batch)))


def _json(path: Path, file: TextIO) -> Iterator[tuple[int, Any]]:
    cure = "Write one list of rows, or a row on each line of a file that ends in .jsonl."
    try:
        rows = json.load(file, object_pairs_hook=partial(_without_doubles, path))
    except json.JSONDecodeError as error:
        raise BadEnvData(f"{path}, line {error.lineno}: this is not JSON ({error.msg}). {cure}") from None
    if not isinstance(rows, list):
        raise BadEnvData(f"{path} holds {rows!r:.60}, which is no list. {cure}")
    return enumerate(rows)


def _json_lines(path: Path, file: TextIO) -> Iterator[tuple[int, Any]]:
    decoder = json.JSONDecoder(object_pairs_hook=partial(_without_doubles, path))
    for number, line in enumerate(file, 1):
        try:
            if line.strip():
                yield number, decoder.decode(line)
        except BadEnvData as error:
            raise BadEnvData(f"{path}, line {number}{str(error).removeprefix(str(path))}") from None
        except (ValueError, RecursionError) as error:
            problem = f"{line.strip()!r:.60} is not JSON ({getattr(error, 'msg', error)})"
            cure = "Put one whole row on each line, or save a list of rows as .json."
            raise BadEnvData(f"{path}, line {number}: {problem}. {cure}") from None


def _without_doubles(path: Path, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(row := dict(pairs)) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise BadEnvData(f"{path}: an object has the key {name!r} twice. Rename one.")
    return row


def _csv(path: Path, file: TextIO, size: int, is_header: IsHeader) -> Iterator[Rows]:
    top = list(itertools.islice(file, LINES_BEFORE_HEADER)) or [""]
    with _long_cells():
        header_line, separator, names = _find_header(path, top, is_header)
    rows = _csv_rows(path, itertools.chain(top[header_line:], file), header_line, separator, names)
    while True:
        with _long_cells():
            some = dict(itertools.islice(rows, size))
        if not some:
            return
        columns = itertools.zip_longest(names, *some.values(), fillvalue="")
        yield Rows({column[0]: column[1:] for column in columns}, list(some), "line")


def _find_header(path: Path, top: list[str], is_header: IsHeader) -> tuple[int, str, list[str]]:
    """The line and the separator that give the wanted names, or else the most names. What is above is a title."""

    def split(line: str, separator: str) -> list[str]:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        return [cell.strip() for cell in _without_empty_end(cells)]

    candidates = ((number, mark, split(line, mark)) for number, line in enumerate(top, 1) for mark in SEPARATORS)
    header_line, separator, names = max(candidates, key=lambda found: (is_header(found[2]), len(found[2])))
    if doubled := [name for name, count in Counter(names).items() if name and count > 1]:
        raise BadEnvData(f"{path}, line {header_line}: two columns are named {doubled[0]!r}. Rename one.")
    for number, line in enumerate(top[: header_line - 1], 1):
        cells = zip(names, split(line, separator))
        if is_header([name for name, cell in cells if re.fullmatch(r"[-+\d.,eE\[\] ]+", cell)]):
            raise BadEnvData(f"{path}, line {number}: this row is above the header, in line {header_line}. Move it.")
    return header_line, separator, names


def _csv_rows(
    path: Path, lines: Iterable[str], lines_done: int, separator: str, names: list[str]
) -> Iterator[tuple[int, list[str]]]:
    """Each row's last line, and its cells. Empty rows and repeats of the header are left out."""
    row_lines: list[str] = []

    def remembered() -> Iterator[str]:
        for line in lines:
            row_lines.append(line)
            yield line

    try:
        for cells in csv.reader(remembered(), delimiter=separator, skipinitialspace=True):
            if len(row_lines) > 1 and any(map(str.strip, row_lines[1:])):
                # A stray quote would swallow the rows after it, so only here must the quoting be exact.
                list(csv.reader((line.replace(" ", "") for line in row_lines), delimiter=separator, strict=True))
                _refuse_swallowed_rows(row_lines, separator, len(names))
            lines_done += len(row_lines)
            row_lines.clear()
            if len(_without_empty_end(cells)) > len(names):
                raise BadEnvData(
                    f"{path}, line {lines_done}: there are {len(cells)} cells under {len(names)} names. "
                    f"Put quotes around a cell that holds a {separator!r}."
                )
            if cells and (cells[0].strip() != names[0] or [cell.strip() for cell in cells] != names):
                yield lines_done, cells
    except csv.Error as error:
        problem = f"a quote opens a cell and does not close it ({error})"
        raise BadEnvData(f"{path}, line {lines_done + 1}: {problem}. Close it, or remove it.") from None


def _refuse_swallowed_rows(lines: list[str], separator: str, width: int) -> None:
    """Two stray quotes make one valid cell of the rows between them. Each of its lines then reads as a row."""
    rows = [line.split(separator) for line in lines if line.strip()]
    numbers = [{place for place, cell in enumerate(row) if _NUMBER.fullmatch(cell.strip())} for row in rows]
    if all(len(row) >= width for row in rows) and len(set.intersection(*numbers)) >= 2:
        raise csv.Error(f"it would take in the next {len(rows) - 1} rows")


def _without_empty_end(cells: list[str]) -> list[str]:
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


@contextmanager
def _long_cells() -> Iterator[None]:
    """A cell may hold an image. The limit is the whole process's, so it is put back."""
    limit = csv.field_size_limit(max(csv.field_size_limit(), 1 << 26))
    try:
        yield
    finally:
        csv.field_size_limit(limit)
