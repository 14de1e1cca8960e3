"""A task's data: a list, a data set, or a table in a file."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

ROWS_PER_READ = 1024


def read_rows(data: Any, what: str) -> list[tuple[str, Any]]:
    """Each row, after where it is from, for messages. `data` may also be a function that returns any of these."""
    data = data() if callable(data) else data
    if isinstance(data, str | os.PathLike):
        rows = list(_file_rows(Path(data).expanduser(), what))
    elif isinstance(data, Iterable) and not isinstance(data, Mapping):
        records = data.to_dict("records") if hasattr(data, "iterrows") and hasattr(data, "to_dict") else data
        rows = [(f"Row {number} of {what}", row) for number, row in enumerate(records)]
    else:
        raise TypeError(f"{what} is {data!r:.80}. Give a list of rows, or the path of a file with them.")
    if not rows:
        raise ValueError(f"{what} has no rows. Give at least one.")
    return rows


def _file_rows(path: Path, what: str) -> Iterator[tuple[str, Any]]:
    from rl.data.table_files import FORMATS, format_of, read_table  # It imports pyarrow.

    if format_of(path) not in FORMATS or not path.is_file():
        raise ValueError(
            f"{what} is {str(path)!r}, which is no .jsonl or .parquet file, nor a .json or .csv one. "
            "Give one, or a list of rows."
        )
    for content, numbers, unit in read_table(path, ROWS_PER_READ, _is_header):
        if isinstance(content, dict):
            content = _csv_records(path, content)
        rows = content if isinstance(content, list) else content.to_pylist()
        yield from ((f"{unit.title()} {number} of {path}", row) for number, row in zip(numbers, rows))


def _is_header(names: Sequence[str]) -> bool:
    return "prompt" in map(str.lower, names)


def _csv_records(path: Path, columns: dict[str, Sequence[str]]) -> list[dict[str, str]]:
    """The names are in lower case, as reward functions' arguments are, unless only their case tells two apart."""
    if not _is_header(list(columns)):
        raise ValueError(f"{path} has no column 'prompt', only {list(columns)!s:.200}. Name one so, or use JSONL.")
    lowered = {name.lower(): cells for name, cells in columns.items()}
    columns = lowered if len(lowered) == len(columns) else columns
    return [dict(zip(columns, cells)) for cells in zip(*columns.values())]
