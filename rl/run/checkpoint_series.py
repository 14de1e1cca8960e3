"""A run's numbered checkpoints, of which the last few and the best are kept."""

import json
import math
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from rl.checkpoint import checkpoint, durable
from rl.config.setting import NONE, whole
from rl.run.results import RETURN, figure, result_key

LOWEST = "min:"


class Saveable(Protocol):
    """What a series needs of an `Algorithm`."""

    iteration: int

    def save(self, checkpoint_dir: Path) -> str: ...


class CheckpointSeries:
    """Saves into `folder`, and removes all but the last `keep` and the one with the highest `best_by`.

    `best_by` is a result key, with `min:` before it if lower is better. `keep=None` keeps all.
    """

    def __init__(self, folder: str | os.PathLike[str], keep: int | None = None, best_by: str = RETURN) -> None:
        if not (NONE | whole(1)).accepts(keep):
            raise ValueError(f"keep is {keep!r:.80}, but must be a whole number of at least 1, or None for all.")
        self.folder, self._keep, self._best_by = Path(folder).expanduser(), keep, best_by
        self._key = result_key(f"best_by={best_by!r}", str(best_by).removeprefix(LOWEST))
        self._sign = -1 if best_by.startswith(LOWEST) else 1

    def save(self, algorithm: Saveable, result: Mapping[str, Any] | None = None) -> Path:
        """Save the algorithm under its iteration's number. `result` is that iteration's, and ranks it."""
        path = self.folder / f"checkpoint_{algorithm.iteration:06d}"
        if later := [other for other in checkpoint.numbered(self.folder) if _number(other) > algorithm.iteration]:
            raise ValueError(
                f"{self.folder} holds {later[-1].name}, which is later than iteration {algorithm.iteration}. "
                "Restore that, or save to another folder."
            )
        algorithm.save(path)
        self.rank(path, result or {})
        return path

    def rank(self, path: Path, result: Mapping[str, Any]) -> None:
        """Note whether the checkpoint at `path` is the best, and only then remove what is not to be kept."""
        best, score = checkpoint.read_best(self.folder), figure(result, self._key)
        if best and (best["by"] != self._best_by or not (self.folder / best["checkpoint"]).is_dir()):
            best = None
        if math.isfinite(score) and (best is None or self._sign * score >= self._sign * best["score"]):
            best = {"checkpoint": path.name, "by": self._best_by, "score": score}
            durable.replace_file(self.folder / checkpoint.BEST, json.dumps(best).encode())
        for old in checkpoint.numbered(self.folder)[: -self._keep] if self._keep else ():
            if not best or old.name != best["checkpoint"]:
                durable.remove_folder(old)
        for left_by_a_kill in self.folder.glob(".checkpoint_*"):
            shutil.rmtree(left_by_a_kill, ignore_errors=True)


def _number(path: Path) -> int:
    return int(path.name.removeprefix("checkpoint_"))
