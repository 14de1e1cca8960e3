"""Runs' results, grouped into curves: runs that differ only in their seed share one."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rl.config.documents import read_document
from rl.metrics import flatten
from rl.run.folder import RESOLVED
from rl.run.results import RESULTS, figure, read_results

TUNE_RESULTS = "result.json"
_NOT_COMPARED = ("seed", "stop", "checkpoints", "import_from", "save_path")


@dataclass
class Group:
    """Runs with the same settings, which are by dotted name."""

    name: str
    settings: dict[str, Any]
    runs: list[list[dict[str, Any]]] = field(default_factory=list)
    label: str = ""

    @property
    def env(self) -> str:
        names = ("environment.env", "environment.env._use", "env")
        return next((str(self.settings[name]) for name in names if self.settings.get(name)), "")

    def series(self, x: str, y: str) -> list[np.ndarray]:
        """For each run that has any, its points as `[2, N]`."""
        points = [np.array([(figure(result, x), figure(result, y)) for result in run]) for run in self.runs]
        return [own.T for own in (run[np.isfinite(run).all(1)] for run in points) if len(own)]


def read_groups(folders: list[str]) -> list[Group]:
    """The runs in or below these folders."""
    groups: list[Group] = []
    for file in dict.fromkeys(file for folder in folders for file in _result_files(folder)):
        results = [result for result, _ in read_results(file)]
        if not results:
            continue
        resolved = file.with_name(RESOLVED)
        document = read_document(resolved) if resolved.is_file() else results[0].get("config", {})
        settings = {
            ".".join(map(str, path)): value if value == value else None
            for path, value in flatten(document)
            if not set(path) & set(_NOT_COMPARED)
        }
        name = re.sub(r"[-_ =]*(seed)?[-_ =]*[0-9]+$", "", file.parent.name) or file.parent.parent.name
        group = next((g for g in groups if g.settings == settings and (settings or g.name == name)), None)
        if group is None:
            groups.append(group := Group(name, settings))
        group.runs.append(results)
    if not groups:
        raise ValueError(f"No iteration has ended yet in {', '.join(folders)}.")
    for group in groups:
        group.label = _label(group, [other for other in groups if other.env == group.env])
    return groups


def band(series: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Common x values, as far as all runs got, and each run's y at those, `[runs, N]`."""
    low, high = max(x[0] for x, _ in series), min(x[-1] for x, _ in series)
    xs = np.unique(np.concatenate([x[(low <= x) & (x <= high)] for x, _ in series]))
    return xs, np.array([np.interp(xs, x, y) for x, y in series])


def _result_files(folder: str) -> list[Path]:
    path = Path(folder).expanduser().resolve()
    found = [path] if path.is_file() else sorted(file for name in (RESULTS, TUNE_RESULTS) for file in path.rglob(name))
    if not found:
        raise ValueError(f"There is no {RESULTS} in or below {folder}. Give a folder from `rl train`.")
    return found


def _label(group: Group, neighbours: list[Group]) -> str:
    """The algorithm, and the settings that tell it from others of its kind on the same env."""
    algo = group.settings.get("algo")
    alike = [other for other in neighbours if other.settings.get("algo") == algo and other.settings]
    names = dict.fromkeys(name for other in alike for name in other.settings) if group.settings else ()
    differing = [name for name in names if any(o.settings.get(name) != group.settings.get(name) for o in alike)]
    parts = [f"{name.rpartition('.')[2]}={group.settings.get(name)!s:.24}" for name in differing]
    label = ", ".join([*filter(None, [algo]), *(parts if len(parts) <= 3 else [group.name])]) or group.name
    return label + f" ({len(group.runs)} seeds)" * (len(group.runs) > 1)
