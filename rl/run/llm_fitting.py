"""`fit` and `rl train` for a language model, whose `train()` already logs and saves."""

import json
import math
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from rl.checkpoint import checkpoint, durable
from rl.run.checkpoint_series import LOWEST
from rl.run.folder import holds_a_run, refuse_other_kinds
from rl.run.limits import reached
from rl.run.results import figure, result_key
from rl.run.run import Result
from rl.run.step_folders import PREFIX, StepFolders

SAVING_SETTINGS = {"every": "save_interval", "keep": "max_checkpoints"}


def changed_settings(
    algorithm: Any, out: Any, saving: Mapping[str, Any], resume: bool | None, progress: bool
) -> dict[str, Any]:
    """The settings that `fit`'s arguments stand for, as far as they differ from the config's.

    The algorithm opens its folder anew with them, which restores the latest step there. So one that is ahead saves.
    """
    config, folders = algorithm.config, algorithm.folders if out is None else StepFolders(out)
    if "every_seconds" in saving:
        raise ValueError("A language model saves by steps. Give checkpoints={'every': ...} in place of every_seconds.")
    if (saving or resume) and folders is None:
        raise ValueError("There is no folder for checkpoints. Give out, or set checkpointing(save_path=...).")
    given = {SAVING_SETTINGS[name]: value for name, value in saving.items() if name in SAVING_SETTINGS}
    given |= {} if progress else {"console": False}
    if folders:
        refuse_other_kinds(folders.root)
        is_own = algorithm.folders and algorithm.folders.root == folders.root
        if (resume is False or (algorithm.iteration and not is_own)) and holds_a_run(folders.root):
            raise ValueError(f"{folders.root} already holds a run. Choose another folder.")
        if resume and not holds_a_run(folders.root):
            raise ValueError(f"There is no run at {folders.root} to resume. Leave resume out to start one.")
        given |= {} if is_own else {"save_path": str(out)}
    changes = {name: value for name, value in given.items() if value != config[name]}
    if changes and algorithm.folders and algorithm.iteration:
        _save_once(algorithm)
    return changes


def fit(algorithm: Any, limits: Mapping[str, float], best_by: str | None, history: int | None) -> list[Result]:
    """Train until `max_steps`, a limit or a signal. Without a folder to save in, signals keep their usual effect."""
    run, results = algorithm.training_run, list[Result]()
    best = _Best(algorithm, best_by) if best_by else None
    run.on_validation = best.note_validation if best else None
    is_over = algorithm.finished or bool(run.last and reached(limits, run.last))
    with run.stopping_on_signals() if algorithm.folders else nullcontext():
        while not is_over:
            results.append(result := algorithm.train())
            del results[: -history if history else 0]
            is_over = True
            try:  # A misspelt key may not cost what has been trained.
                if best:
                    best.note(result)
                is_over = run.is_over or bool(reached(limits, result))
            finally:
                if is_over and algorithm.folders:
                    _save_once(algorithm)
    return results


class _Best:
    """Keeps the step with the best figure. A validation may end some steps after the one that it was of."""

    def __init__(self, algorithm: Any, best_by: str) -> None:
        self._algorithm, self._folders, self._best_by = algorithm, algorithm.folders, best_by
        self._key = result_key(f"best_by={best_by!r}", best_by.removeprefix(LOWEST))
        self._ended: list[Result] = []
        self._sign = -1 if best_by.startswith(LOWEST) else 1
        self._interval = algorithm.config.evaluation_interval if self._key.startswith("evaluation/") else None
        if self._key.startswith("evaluation/") and not self._interval:
            raise ValueError(f"best_by is {best_by!r}, and the run never validates. Set evaluation_interval.")

    def note(self, result: Result) -> None:
        """After each step."""
        step = self._algorithm.iteration
        if not self._interval:
            self._rank(step, result)
        elif step % self._interval == 0 and step not in (metrics["version"] for metrics in self._ended):
            self._folders.awaiting_score.add(step)
            _save_once(self._algorithm)
        while self._ended:
            metrics = self._ended.pop(0)
            self._rank(metrics["version"], {"evaluation": metrics})
        self._folders.prune(step)

    def note_validation(self, metrics: Result) -> None:
        """Several may end within a step, and its result has only the last."""
        if self._interval:
            self._ended.append(metrics)

    def _rank(self, step: int, result: Result) -> None:
        folders = self._folders
        score, best = figure(result, self._key), checkpoint.read_best(folders.root)
        if best and (best["by"] != self._best_by or not (folders.root / best["checkpoint"]).is_dir()):
            best = None
        if math.isfinite(score) and (best is None or self._sign * score > self._sign * best["score"]):
            if step == self._algorithm.iteration:
                _save_once(self._algorithm)
            if (folders.root / f"{PREFIX}{step}").is_dir():
                best = {"checkpoint": f"{PREFIX}{step}", "by": self._best_by, "score": score}
                durable.replace_file(folders.root / checkpoint.BEST, json.dumps(best).encode())
        folders.awaiting_score.discard(step)


def _save_once(algorithm: Any) -> None:
    latest = algorithm.folders.latest()
    if latest is None or latest.name != f"{PREFIX}{algorithm.iteration}":
        algorithm.save_step()
