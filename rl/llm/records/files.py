"""Rollouts as JSONL: a line per episode, and a file per step or validation."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from rl.llm.rollout.rollout import Rollout

ROLLOUTS, TRAINING, VALIDATION = "rollouts", "training", "validation"
_NEEDED = ("step", "split", "task", "group", "reward", "conversations")


def as_record(rollout: Rollout, split: str, step: int) -> dict[str, Any]:
    """A failed episode has no reward, and only one that was compared with its group has an advantage."""
    info = dict(rollout.info)
    dropped = info.pop("dropped", None)
    record = {
        "step": step,
        "split": split,
        "task": rollout.task,
        "group": info.pop("group", None),
        "row": rollout.row,
        "reward": None if rollout.failed else rollout.reward,
        "scores": rollout.metrics,
        "advantage": rollout.advantage if split == TRAINING and not rollout.failed else None,
        "status": rollout.status,
        "error": rollout.error,
        "dropped": dropped,
        "flags": rollout.flags,
        "truncated": rollout.truncated,
        "turns": rollout.turns,
        "sampled_tokens": rollout.num_sampled,
        "seat": rollout.seat,
        "conversations": info.pop("conversations", [rollout.messages]),
        "info": info,
    }
    return {key: _plain(value) for key, value in record.items()}


def write_rollouts(folder: Path, split: str, step: int, rollouts: Sequence[Rollout]) -> Path:
    """A reader sees the whole file or none."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{split}_{step:06d}.jsonl"
    with (partial := path.with_suffix(".partial")).open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(json.dumps(as_record(r, split, step), ensure_ascii=False) + "\n" for r in rollouts)
    os.replace(partial, path)
    return path


def forget_after(folder: Path, step: int) -> None:
    """A run that resumes from `step` plays the later ones again."""
    for path in rollout_files(folder):
        if step_of(path) > step:
            path.unlink()


def rollout_files(folder: Path) -> list[Path]:
    found = [path for split in (TRAINING, VALIDATION) for path in folder.glob(f"{split}_*.jsonl")]
    return sorted((path for path in found if path.stem.partition("_")[2].isdecimal()), key=step_of)


def step_of(path: Path) -> int:
    return int(path.stem.partition("_")[2])


def read_rollouts(path: Path) -> Iterator[dict[str, Any]]:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
            except ValueError as error:
                raise ValueError(f"Line {number} of {path} is not JSON: {error}. Mend or delete it.") from None
            if missing := [key for key in _NEEDED if not isinstance(record, dict) or key not in record]:
                raise ValueError(f"Line {number} of {path} is no recorded rollout: it lacks {', '.join(missing)}.")
            yield record


def _plain(value: Any) -> Any:
    """Rows and outcomes are the user's, and may hold anything. What JSON cannot is written as its `repr`."""

    def fallback(unknown: Any) -> Any:
        return unknown.tolist() if hasattr(unknown, "tolist") else repr(unknown)

    try:
        return to_jsonable_python(value, fallback=fallback, inf_nan_mode="null", bytes_mode="base64")
    except ValueError:  # It contains itself.
        return repr(value)
