"""A run's numbered checkpoints, of which the last few and the best are kept."""

import json
import math
import os
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import Any, Protocol

from rl.checkpoint import checkpoint, durable
from rl.run.results import RETURN, figure, result_key
from rl.run.retention import NumberedFolders

LOWEST, PREFIX = "min:", "checkpoint_"


class Saveable(Protocol):
    """What a series needs of an `Algorithm`."""

    iteration: int

    def save(self, checkpoint_dir: Path) -> str: ...


class CheckpointSeries:
    """Saves into `folder`, and removes all but the last `keep` and the one with the highest `best_by`.

    `best_by` is a result key, with `min:` before it if lower is better. `keep=None` keeps all.
    """

    def __init__(self, folder: str | os.PathLike[str], keep: int | None = None, best_by: str = RETURN) -> None:
        if keep is not None and (isinstance(keep, bool) or not isinstance(keep, Integral) or keep < 1):
            raise ValueError(f"keep is {keep!r:.80}, but must be a whole number of at least 1, or None for all.")
        self.folder, self._best_by = Path(folder).expanduser(), best_by
        self._saved = NumberedFolders(self.folder, PREFIX, keep)
        self._key = result_key(f"best_by={best_by!r}", str(best_by).removeprefix(LOWEST))
        self._sign = -1 if best_by.startswith(LOWEST) else 1

    def save(self, algorithm: Saveable, result: Mapping[str, Any] | None = None) -> Path:
        """Save the algorithm under its iteration's number. `result` is that iteration's, and ranks it."""
        path = self.folder / f"{PREFIX}{algorithm.iteration:06d}"
        if later := [other for number, other in self._saved.by_number().items() if number > algorithm.iteration]:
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
        self._saved.prune(int(path.name.removeprefix(PREFIX)), spare=best["checkpoint"] if best else None)
