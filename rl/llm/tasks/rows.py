"""A task's data: a list, a data set, or a table in a file."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

ROWS_PER_READ = 1024
MEDIA_COLUMNS = ("image", "images", "video", "videos", "audio", "audios")
# A table gives each nested object the keys of all the others in its column, as nulls.
NESTED_COLUMNS = ("prompt", "completion", "messages", "chosen", "rejected", "tools")


def read_rows(data: Any, what: str, may_be_paths: bool = False) -> list[tuple[str, Any]]:
    """Each row, after where it is from, for messages. `data` may also be a function that returns any of these.

    A list of file names stands for the rows in those files, unless a row itself `may_be_paths`, as an env's may.
    """
    data = data() if callable(data) else data
    if isinstance(data, str | os.PathLike):
        rows = list(_file_rows(Path(data).expanduser(), what))
    elif isinstance(data, list | tuple) and data and not may_be_paths and all(map(_names_a_table, data)):
        rows = [row for path in data for row in _file_rows(Path(path).expanduser(), what)]
    elif hasattr(data, "to_pylist") or (isinstance(data, Iterable) and not isinstance(data, Mapping)):
        rows = [(f"Row {number} of {what}", row) for number, row in enumerate(_records(data))]
    else:
        raise TypeError(f"{what} is {data!r:.80}. Give a list of rows, or the path of a file with them.")
    if not rows:
        raise ValueError(f"{what} has no rows. Give at least one.")
    return rows


def require_text(place: str, row: Mapping[str, Any]) -> None:
    """Refuse a row whose prompt would reach the model without its pictures or sounds."""
    for name in MEDIA_COLUMNS:
        if row.get(name) is not None and not (isinstance(row[name], str | list) and not row[name]):
            raise ValueError(
                f"{place} has {name!r}, but only text reaches the model. Drop that column, or rename it if only the "
                "reward functions need it."
            )
    messages = [m for name in NESTED_COLUMNS if isinstance(row.get(name), list) for m in row[name]]
    contents = [m["content"] for m in messages if isinstance(m, Mapping) and isinstance(m.get("content"), list)]
    for part in (part for content in contents for part in content):
        if not (isinstance(part, Mapping) and isinstance(part.get("text"), str)):
            raise ValueError(f"{place} has {part!r:.60} in a message, but only text reaches the model. Drop it.")


def _names_a_table(value: Any) -> bool:
    """A prompt may end in a file's name too, but is then a sentence and no file."""
    if isinstance(value, str) and value.lower().endswith((".jsonl", ".json", ".parquet", ".csv", ".tsv", ".gz")):
        return len(value.split()) == 1 or os.path.isfile(os.path.expanduser(value))
    return isinstance(value, os.PathLike)


def _records(data: Any) -> Iterable[Any]:
    if hasattr(data, "iterrows") and hasattr(data, "to_dict"):  # pandas, where a missing cell is NaN.
        records = data.astype(object).where(data.notna(), None).to_dict("records")
        return (_from_a_table(_without_arrays(record)) for record in records)
    if hasattr(data, "to_pylist") or hasattr(data, "to_dicts"):  # Arrow and Polars.
        return map(_from_a_table, data.to_pylist() if hasattr(data, "to_pylist") else data.to_dicts())
    return map(_from_a_table, data) if hasattr(data, "column_names") else data


def _without_arrays(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _without_arrays(item) for key, item in value.items()}
    return list(map(_without_arrays, value)) if isinstance(value, list) else value


def _from_a_table(row: Any) -> Any:
    if not isinstance(row, dict):
        return row
    return {name: _without_nulls(value) if name in NESTED_COLUMNS else value for name, value in row.items()}


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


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
        rows = content if isinstance(content, list) else _records(content)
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
