"""Runs' results, grouped into curves: runs that differ only in their seed share one."""

import math
import re
from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rl.config.documents import read_document
from rl.metrics import flatten
from rl.run.folder import RESOLVED
from rl.run.results import ELO, LIMITS, LOG_PROB, RESULTS, RETURN, figure, read_results

TUNE_RESULTS = "result.json"
# What is shown by default: the first of these that the runs have.
FIGURES = {
    ELO: "Elo rating",
    RETURN: "mean return",
    f"evaluation/{RETURN}": "mean return in evaluation",
    LOG_PROB: "log-prob of held-out actions",
}
AXES = {"steps": "env steps", "seconds": "seconds of training", "iterations": "iterations"}
_NOT_COMPARED = {"seed", "stop", "checkpoints", "import_from", "save_path", "wandb", "mlflow"}


class LoggedRun:
    """Of a run's results, which may be far larger than memory, only some keys' curves and the last result."""

    def __init__(self, file: Path, keys: Sequence[str]) -> None:
        self.folder, self.last = file.parent, dict[str, Any]()
        self.faults: dict[str, ValueError] = {}  # Why a key has no number.
        columns = {key: array("d") for key in keys}
        for self.last, _ in read_results(file):
            for key, column in columns.items():
                column.append(self._figure(key))
        self.curves = {key: np.array(column) for key, column in columns.items()}

    def points(self, x: str, y: str) -> np.ndarray:
        """Those where both have a number, as `[2, N]`."""
        points = np.array([self.curves[x], self.curves[y]])
        return points[:, np.isfinite(points).all(0)]

    def _figure(self, key: str) -> float:
        try:
            return figure(self.last, key, suggests=key not in self.faults)
        except ValueError as error:
            self.faults.setdefault(key, error.with_traceback(None))
            return math.nan


@dataclass
class Group:
    """Runs with the same settings, which are by dotted name."""

    name: str
    settings: dict[str, Any]
    runs: list[LoggedRun] = field(default_factory=list)
    name_in_tables: str = ""

    @property
    def label(self) -> str:
        return self.name_in_tables + f" ({len(self.runs)} seeds)" * (len(self.runs) > 1)

    @property
    def env(self) -> str:
        names = ("environment.env", "environment.env._use", "environment.env._in_python", "env")
        return next((str(self.settings[name]) for name in names if self.settings.get(name)), "")

    def series(self, x: str, y: str) -> list[np.ndarray]:
        """For each run that has any, its points."""
        return [points for run in self.runs if (points := run.points(x, y)).size]


def read_groups(folders: Sequence[str], keys: Sequence[str] = ()) -> list[Group]:
    """The runs in or below these folders, with the curves of `keys` or else of the usual figures."""
    groups: list[Group] = []
    for file in dict.fromkeys(file for folder in folders for file in _result_files(folder)):
        if not (run := LoggedRun(file, [*(LIMITS[axis] for axis in AXES), *(keys or FIGURES)])).last:
            continue
        resolved = file.with_name(RESOLVED)
        document = read_document(resolved) if resolved.is_file() else run.last.get("config")
        settings = {
            name: value
            for path, value in flatten(document if isinstance(document, dict) else {})
            if _NOT_COMPARED.isdisjoint((name := ".".join(map(str, path))).split("."))
            and not (value is None or value != value)
        }
        name = re.sub(r"[-_ =]*(seed)?[-_ =]*[0-9]+$", "", file.parent.name) or file.parent.parent.name
        group = next((g for g in groups if g.settings == settings and (settings or g.name == name)), None)
        if group is None:
            groups.append(group := Group(name, settings))
        group.runs.append(run)
    if not groups:
        raise ValueError(f"No iteration has ended yet in {', '.join(map(str, folders))}.")
    for neighbours in by_env(groups):
        labels = _labels(neighbours)
        for group, label in zip(neighbours, labels):
            group.name_in_tables = label if labels.count(label) == 1 else f"{label} in {group.runs[0].folder}"
    return groups


def by_env(groups: list[Group]) -> list[list[Group]]:
    return [[group for group in groups if group.env == env] for env in dict.fromkeys(group.env for group in groups)]


def default_axis(groups: list[Group]) -> str:
    return "steps" if all(run.curves[LIMITS["steps"]][-1] > 0 for g in groups for run in g.runs) else "iterations"


def default_figure(groups: list[Group], x: str) -> str:
    for key in FIGURES:
        if any(group.series(LIMITS[x], key) for group in groups):
            return key
    raise ValueError(f"No episode has ended in {groups[0].env or groups[0].name}. Choose another figure with --metric.")


def require_figure(groups: list[Group], x: str, key: str) -> None:
    if not any(group.series(LIMITS[x], key) for group in groups):
        faults = (run.faults[key] for group in groups for run in group.runs if key in run.faults)
        raise next(faults, ValueError(f"No run has a number under {key}. docs/results.md lists the keys."))


def band(series: list[np.ndarray], most: int) -> tuple[np.ndarray, np.ndarray]:
    """At `most` common x values, as far as all runs got, and each run's y at those, `[N, runs]`."""
    low, high = max(x[0] for x, _ in series), min(x[-1] for x, _ in series)
    xs = np.unique(np.concatenate([x[(low <= x) & (x <= high)] for x, _ in series]))
    xs = xs if len(xs) <= most else np.linspace(low, high, most)
    return xs, np.array([np.interp(xs, x, y) for x, y in series]).T


def _result_files(folder: str) -> list[Path]:
    path = Path(folder).expanduser().resolve()
    found = [path] if path.is_file() else sorted(file for name in (RESULTS, TUNE_RESULTS) for file in path.rglob(name))
    if not found:
        raise ValueError(f"There is no {RESULTS} in or below {folder}. Give a folder from `rl train`.")
    return found


def _labels(groups: list[Group]) -> list[str]:
    """The algorithm, and the settings that tell it from others of its kind on the same env."""
    described = [group for group in groups if group.settings]
    sizes = Counter(str(group.settings.get("algo")) for group in described)
    shared = Counter((str(g.settings.get("algo")), *map(str, item)) for g in described for item in g.settings.items())
    differing: dict[str, dict[str, None]] = {}
    for (kind, name, _), count in shared.items():
        if count < sizes[kind]:
            differing.setdefault(kind, {})[name] = None
    labels = []
    for group in groups:
        algo = group.settings.get("algo")
        names = differing.get(str(algo), ()) if group.settings else ()
        parts = [f"{name.rpartition('.')[2]}={_short(group.settings.get(name))}" for name in names]
        labels.append(", ".join([*filter(None, [algo and str(algo)]), *(parts if len(parts) <= 3 else [group.name])]))
    return [label or group.name for label, group in zip(labels, groups)]


def _short(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else f"{value!s:.24}"
