"""A task's data: a list, a data set, or a JSONL or Parquet file."""

import codecs
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any


def read_rows(data: Any, what: str) -> list[tuple[str, Any]]:
    """Each row, after where it is from, for messages. `data` may also be a function that returns any of these."""
    data = data() if callable(data) else data
    if isinstance(data, str | os.PathLike):
        rows = _read_file(Path(data).expanduser(), what)
    elif isinstance(data, Iterable) and not isinstance(data, Mapping):
        records = data.to_dict("records") if hasattr(data, "iterrows") and hasattr(data, "to_dict") else data
        rows = [(f"Row {number} of {what}", row) for number, row in enumerate(records)]
    else:
        raise TypeError(f"{what} is {data!r:.80}. Give a list of rows, or the path of a .jsonl or .parquet file.")
    if not rows:
        raise ValueError(f"{what} has no rows. Give at least one.")
    return rows


def _read_file(path: Path, what: str) -> list[tuple[str, Any]]:
    kind = path.suffix.lower()
    if kind not in (".jsonl", ".ndjson", ".parquet") or not path.is_file():
        raise ValueError(f"{what} is {str(path)!r}, which is no .jsonl or .parquet file. Give one, or a list of rows.")
    try:
        if kind == ".parquet":
            import pyarrow.parquet

            table = pyarrow.parquet.read_table(path)
            return [(f"Row {number} of {path}", row) for number, row in enumerate(table.to_pylist())]
        raw = path.read_bytes()
        text = raw.decode("utf-16" if raw[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    except (OSError, ValueError) as error:
        wanted = "Parquet" if kind == ".parquet" else "UTF-8 text"
        raise ValueError(f"{path}, {what}, cannot be read: {error}. Save it again as {wanted}.") from error
    rows = []
    # Not splitlines(), which would also cut at separators that JSON allows inside a string.
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        try:
            if line.strip():
                rows.append((f"Line {number} of {path}", json.loads(line)))
        except (ValueError, RecursionError) as error:
            raise ValueError(
                f"Line {number} of {path} is not JSON ({error}). Put one whole row on each line."
            ) from None
    return rows
