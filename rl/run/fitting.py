"""`Algorithm.fit` and `rl train`, for an algorithm that acts in an env or learns from episodes."""

import os
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rl.checkpoint import checkpoint, durable
from rl.config.documents import UNNAMED, read_document, to_yaml
from rl.env.registry import env_name, resolve
from rl.metrics import flatten
from rl.run import console
from rl.run.checkpoint_series import CheckpointSeries
from rl.run.folder import CHECKPOINTS, RESOLVED, choose_folder, holds_a_run
from rl.run.limits import checked_limits, reached, short_names
from rl.run.results import ELO, EXPLOITABILITY, LIMITS, LOG_PROB, RESULTS, RETURN, last_result
from rl.run.run import Result, Run
from rl.run.trackers import Trackers
from rl.runtime.system import shell_word

RUNS_OWN = ("stop", "checkpoints", "import_from")  # The sections of resolved.yaml that are no settings.
EVALUATION = "evaluation/"
# These move a little with every iteration. Saving at each new record would cost more than it keeps.
_RUNNING_FIGURES = (RETURN, ELO)


@dataclass
class Fitting:
    """One call of `fit`. `document` is the config as a file, and `came_from` the checkpoints that it goes on from."""

    algorithm: Any
    config: Any
    document: dict[str, Any]
    trackers: Trackers
    came_from: set[Path]
    limits: dict[str, float] | None
    saving: dict[str, Any] | None

    def prepare(self, out: str | os.PathLike[str] | None, resume: bool | None, trust: bool) -> Path:
        """Find the folder, and restore its latest checkpoint if it has one. This changes no file."""
        name = self.config["algo_class"].__name__
        self.folder = folder = choose_folder(None, subject_of(self.config), name) if out is None else Path(out)
        if folder.is_file():
            raise ValueError(f"out={str(out)!r} is a file. Give a folder.")
        stored = self._stored_run(resume)
        self.limits = checked_limits(stored.get("stop")) if self.limits is None else self.limits
        self.saving = with_default_saving(
            self.config, stored.get("checkpoints") if self.saving is None else self.saving
        )
        require_meaningful(self.config, self.limits)
        self._series = CheckpointSeries(folder / CHECKPOINTS, self.saving["keep"], self.saving["best_by"])
        if stored and not self._goes_on_by_itself():
            if self.algorithm.iteration and not (resume and self._saved()):
                raise ValueError(
                    f"{folder} holds a run, and this algorithm is at an iteration {self.algorithm.iteration} that is "
                    "not its latest. Choose another folder, or build a new algorithm to go on with that run."
                )
            if self._saved():
                self.algorithm.restore(self._saved()[-1], trust=trust)
            else:
                _refuse_if_checkpoints_are_lost(folder, stored)
        return folder

    def run(self, progress: bool, history: int | None) -> list[Result]:
        assert self.limits is not None and self.saving is not None
        algorithm, series, results = self.algorithm, self._series, deque[Result](maxlen=history)
        limits, save = self.limits or own_threshold(self.config), partial(series.save, self.algorithm)
        every = self.saving["every"], self.saving["every_seconds"]
        with closing(Run(self.folder, algorithm.iteration, limits, save, *every)) as run:
            self.trackers.start(self.folder)
            document = {**self.document, "stop": short_names(self.limits), "checkpoints": self.saving}
            durable.replace_file(self.folder / RESOLVED, to_yaml(document).encode())
            series.folder.mkdir(exist_ok=True)
            self._keep_records(run)
            if (saved := self._saved()) and saved[-1] == series.path_of(algorithm.iteration):
                series.rank(saved[-1], run.last)  # A kill may have come between the save and this.
            run.is_over = bool(algorithm.iteration and reached(limits, run.last or self._counters()))
            with run.stopping_on_signals():
                if progress:
                    console.print_start(algorithm, self.config, subject_of(self.config), limits)
                with console.progress() if progress else nullcontext() as show:
                    while not run.is_over:
                        results.append(self._iterate(run, show))
        if progress and run.last:
            self._print_end(run.last, reached(limits, run.last))
        return list(results)

    def _iterate(self, run: Run, show: Callable[[Result], None] | None) -> Result:
        """An evaluation in parallel is of the weights from before its iteration, so those are saved for it to rank."""
        algorithm, series, before = self.algorithm, self._series, None
        if series.ranks_by_next_result and (algorithm.iteration + 1) % self.config.evaluation_interval == 0:
            run.flush()
            before = series.save(algorithm)
        result: Result = algorithm.train()
        if before:
            series.rank_earlier(before, result)
        run.record(result, show)
        return result

    def _keep_records(self, run: Run) -> None:
        config, series = self.config, self._series
        is_parallel = config.evaluation_interval and config.evaluation_parallel_to_training
        series.ranks_by_next_result = bool(is_parallel and series.key.startswith(EVALUATION))
        if series.key not in _RUNNING_FIGURES:
            run.is_worth_saving = series.beats_best

    def _stored_run(self, resume: bool | None) -> dict[str, Any]:
        """The resolved.yaml of the run to go on with, or nothing for a new one."""
        folder, file = self.folder, self.folder / RESOLVED
        if not holds_a_run(folder):
            if resume:
                raise ValueError(f"There is no run at {folder} to resume. Leave resume out to start one.")
            return {}
        if resume is False or not file.is_file():
            raise ValueError(f"{folder} already holds a run. Choose another folder.")
        stored = read_document(file)
        differing = _differences(stored, self.document)
        if "algo" in differing and not (resume and self._saved()):  # A checkpoint knows its relatives.
            raise ValueError(f"{folder} holds a run of {stored.get('algo')}. Choose another folder.")
        if differing and not resume:
            raise ValueError(
                f"{folder} holds a run with another {', '.join(differing[:5])}. Choose another folder, or pass "
                "resume=True to go on with the new settings."
            )
        return stored

    def _goes_on_by_itself(self) -> bool:
        """Whether the algorithm already is at the run's latest checkpoint, or has trained on from there."""
        return bool(saved := self._saved()) and saved[-1].resolve() in self.came_from

    def _saved(self) -> list[Path]:
        return checkpoint.numbered(self.folder / CHECKPOINTS)

    def _counters(self) -> Result:
        algorithm = self.algorithm
        values = algorithm.env_runner_group.env_steps_lifetime, algorithm.time_total_s, algorithm.iteration
        return dict(zip((LIMITS[name] for name in ("steps", "seconds", "iterations")), values))

    def _print_end(self, result: Result, limit: str | None) -> None:
        console.print_outcome(result, limit)
        waits_for = getattr(self.config, "num_steps_sampled_before_learning_starts", 0)
        if waits_for > result[LIMITS["steps"]] and not any("total_loss" in path for path, _ in flatten(result)):
            print(f"Nothing was trained yet, since num_steps_sampled_before_learning_starts is {waits_for:,}.")
        latest, best = self._saved()[-1:], checkpoint.read_best(self._series.folder)
        files: dict[str, object] = {"checkpoint": latest[0]} if latest else {}
        if best and latest and best["checkpoint"] != latest[0].name:
            files["best"] = self._series.folder / best["checkpoint"]
        hints = {"curves": "rl plot", "evaluate": "rl eval"}
        if not limit and not any(UNNAMED in path for path, _ in flatten(self.document)):
            hints["go on"] = "rl train --resume"
        commands = {label: f"{command} {shell_word(self.folder)}" for label, command in hints.items()}
        commands["evaluate"] += " --trust" * any(map(_needs_trust, latest))
        console.print_pointers(files | {"results": self.folder / RESULTS} | commands)


def _needs_trust(path: Path) -> bool:
    saved = checkpoint.Checkpoint(path)
    try:
        for name in "config", "registered_env", "modules":
            saved.object(name)
    except checkpoint.NeedsTrust:
        return True
    return False


def subject_of(config: Any) -> str:
    return env_name(config.env) if config.env else "recorded episodes"


def own_threshold(config: Any) -> dict[str, float]:
    """The limit of a run that was given none."""
    threshold = getattr(resolve(config.env), "reward_threshold", None) if config.env else None
    return {} if threshold is None else {RETURN: threshold}


def default_best_by(config: Any) -> str:
    """The run's main figure."""
    if config.use_league:
        return ELO
    if getattr(config, "report_exploitability", False):
        return f"min:{EXPLOITABILITY}"
    if not config.evaluation_interval:
        return RETURN
    return EVALUATION + RETURN if getattr(config, "evaluates_live", True) else LOG_PROB


def with_default_saving(config: Any, given: Mapping[str, Any] | None) -> dict[str, Any]:
    keep = None if (given or {}).get("every") else 2
    saving = {"every": None, "every_seconds": 600, "keep": keep, "best_by": None, **(given or {})}
    return saving | ({"best_by": default_best_by(config)} if saving["best_by"] is None else {})


def require_meaningful(config: Any, limits: Mapping[str, float]) -> None:
    """Refuse a limit that this run could never reach."""
    if EXPLOITABILITY in limits:
        raise ValueError("A run stops when a figure has risen to its limit, and exploitability falls. Use steps.")
    if (config.use_league or getattr(config, "report_exploitability", False)) and RETURN in limits:
        raise ValueError(
            "--stop-return means nothing in self-play, where one side's win is the other's loss. "
            "Use --stop-seconds or --stop-steps."
        )
    if limits and all(key.startswith(EVALUATION) for key in limits) and not config.evaluation_interval:
        raise ValueError(f"stop has only {next(iter(limits))}, and the run never evaluates. Set evaluation_interval.")


def _differences(stored: Mapping[str, Any], own: Mapping[str, Any]) -> list[str]:
    """The settings that both have, with different values. An earlier release wrote fewer."""
    found = ["algo"] * (stored.get("algo") != own["algo"])
    for section in [name for name in own if name not in ("algo", *RUNS_OWN)]:
        theirs = stored.get(section)
        if not isinstance(theirs, dict):
            found.append(section)
        else:
            found += [name for name, value in own[section].items() if theirs.get(name, value) != value]
    return found


def _refuse_if_checkpoints_are_lost(folder: Path, stored: Mapping[str, Any]) -> None:
    """A run that was killed before its first save starts again. One that has saved would only lose its results."""
    if (folder / CHECKPOINTS).is_dir() or not (last := last_result(folder / RESULTS)):
        return
    saving = stored.get("checkpoints") or {}
    due = {LIMITS["iterations"]: saving.get("every"), LIMITS["seconds"]: saving.get("every_seconds")}
    if reached(checked_limits(due), last) or reached(checked_limits(stored.get("stop")), last):
        raise ValueError(
            f"{folder} has {last['training_iteration']} iterations of results, and no {CHECKPOINTS}/ to go on from. "
            f"Copy that folder back, or start anew with `rl train {folder / RESOLVED}`."
        )
