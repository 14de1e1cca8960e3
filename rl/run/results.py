"""Results: their figures by key, and a run's `result.jsonl`."""

import json
import math
from collections import deque
from collections.abc import Iterator, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from rl.errors import suggest

RESULTS = "result.jsonl"
RETURN, ELO = "env_runners/episode_return_mean", "league/elo/main"
LOG_PROB = "evaluation/env_runners/action_logp_mean"  # How an offline run without an env is measured.
EXPLOITABILITY = "exploitability"
# Short names for the usual result keys.
LIMITS = {
    "return": RETURN,
    "steps": "num_env_steps_sampled_lifetime",
    "seconds": "time_total_s",
    "iterations": "training_iteration",
}
PARTS = ("env_runners/", "learners/", "evaluation/", "league/")


def result_key(setting: str, name: Any) -> str:
    """The key that a short name stands for, or `name` itself if it can be one."""
    key = LIMITS.get(name, name) if isinstance(name, str) else ""
    if key not in (*LIMITS.values(), EXPLOITABILITY) and not key.startswith(PARTS):
        raise ValueError(
            f"{setting} is unknown.{suggest(name, [*LIMITS, *LIMITS.values()])} Give one of {', '.join(LIMITS)}, "
            f"or a result key such as {RETURN}."
        )
    return key


def figure(result: Mapping[str, Any], key: str, suggests: bool = True) -> float:
    """The number under a key such as `learners/main/entropy`, or NaN while its part of the result is missing."""
    *parents, name = key.split("/")
    level: Any = result
    for parent in parents:
        level = level.get(parent) if isinstance(level, Mapping) else None
    if level and not (isinstance(level, Mapping) and isinstance(level.get(name, ""), Real | None)):
        known = level if suggests and isinstance(level, Mapping) else ()
        raise ValueError(f"The result has no number under {key}.{suggest(name, known)}")
    return float("nan") if not level or level[name] is None else float(level[name])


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
            except (ValueError, TypeError, KeyError, RecursionError) as error:
                if line.endswith(b"\n"):
                    cure = "Save the file as UTF-8, or delete" if isinstance(error, UnicodeError) else "Delete"
                    raise ValueError(f"Line {number} of {path} is no result. {cure} that line.") from None
                return
            if result is not None and line.endswith(b"\n"):
                yield result, file.tell()


def last_result(path: Path) -> dict[str, Any]:
    """Empty if there is none."""
    return next((result for result, _ in deque(read_results(path), maxlen=1)), {})


def _with_nan(part: dict[str, Any]) -> dict[str, Any]:
    return {key: math.nan if value is None else value for key, value in part.items()}
