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
        self.key = result_key(f"best_by={best_by!r}", str(best_by).removeprefix(LOWEST))
        self._sign = -1 if best_by.startswith(LOWEST) else 1
        # Whether a checkpoint's score comes an iteration later, through `rank_earlier`.
        self.ranks_by_next_result = False

    def save(self, algorithm: Saveable, result: Mapping[str, Any] | None = None) -> Path:
        """Save the algorithm under its iteration's number. `result` is that iteration's, and ranks it."""
        path = self.path_of(algorithm.iteration)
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
        self.rank_earlier(path, {} if self.ranks_by_next_result else result)

    def rank_earlier(self, path: Path, result: Mapping[str, Any]) -> None:
        """The same, with a later result whose figure is of that checkpoint's weights."""
        best, score = self._best(), figure(result, self.key)
        if math.isfinite(score) and (best is None or self._sign * score >= self._sign * best["score"]):
            best = {"checkpoint": path.name, "by": self._best_by, "score": score}
            durable.replace_file(self.folder / checkpoint.BEST, json.dumps(best).encode())
        self._saved.prune(int(path.name.removeprefix(PREFIX)), spare=[best["checkpoint"]] if best else [])

    def beats_best(self, result: Mapping[str, Any]) -> bool:
        """Whether saving with this result would give a better checkpoint than any so far."""
        if self.ranks_by_next_result or not math.isfinite(score := figure(result, self.key)):
            return False
        return (best := self._best()) is None or self._sign * score > self._sign * best["score"]

    def path_of(self, iteration: int) -> Path:
        """Where that iteration's checkpoint is or would be."""
        return self.folder / f"{PREFIX}{iteration:06d}"

    def _best(self) -> dict[str, Any] | None:
        best = checkpoint.read_best(self.folder)
        return best if best and best["by"] == self._best_by and (self.folder / best["checkpoint"]).is_dir() else None
