"""Reading a run's `result.jsonl`."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

RESULTS = "result.jsonl"


def read_results(path: Path) -> Iterator[tuple[dict[str, Any], int]]:
    """Each result, with NaN for null, and where its line ends. A last line that a kill has cut short is left out."""
    if not path.is_file():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                result = json.loads(line, object_hook=_with_nan) if line.strip() else None
                if result is not None and not isinstance(result["training_iteration"], int):
                    raise TypeError
            except (ValueError, TypeError, KeyError, RecursionError):
                if line.endswith(b"\n"):
                    raise ValueError(f"Line {number} of {path} is no result. Delete that line.") from None
                return
            if result is not None and line.endswith(b"\n"):
                yield result, file.tell()


def _with_nan(part: dict[str, Any]) -> dict[str, Any]:
    return {key: math.nan if value is None else value for key, value in part.items()}
