"""Where a run's files go, and whose a folder is."""

import itertools
import os
import re
import time
from pathlib import Path

from rl.run.results import RESULTS, read_results

RESOLVED, CHECKPOINTS, SEED_PREFIX = "resolved.yaml", "checkpoints", "seed_"
SWEEP = "sweep.yaml"  # What `rl tune` has in place of resolved.yaml.


def choose_folder(out: str | os.PathLike[str] | None, env: str, algo: str) -> Path:
    """A folder for a new run: `out` if it holds none, or else a new one under `runs/`."""
    if out is None:
        name = f"{re.sub(r'[^A-Za-z0-9-]+', '_', env).strip('_')[:80]}_{algo}_{time.strftime('%Y%m%d-%H%M%S')}"
        candidates = (Path("runs", f"{name}-{n}" if n else name) for n in itertools.count())
        return next(path for path in candidates if not path.exists())
    path = Path(out).expanduser()
    if path.is_file():
        raise ValueError(f"--out {out} already holds a file. Choose another folder.")
    if holds_a_run(path):
        raise ValueError(f"--out {out} already holds a run. Choose another folder, or go on with --resume {out}.")
    return path


def holds_a_run(folder: Path) -> bool:
    """Of any kind: one run, several seeds, a sweep or a language model's."""
    has_files = any((folder / name).exists() for name in (RESOLVED, CHECKPOINTS, SWEEP))
    return has_files or bool(seed_folders(folder)) or any(folder.glob("global_step_*")) or _has_results(folder)


def seed_folders(folder: Path) -> dict[int, Path]:
    """The runs of `rl train --seeds`, by seed."""
    found = {file.parent.name.removeprefix(SEED_PREFIX): file.parent for file in folder.glob(f"seed_*/{RESOLVED}")}
    return dict(sorted((int(seed), path) for seed, path in found.items() if seed.isdecimal()))


def refuse_other_kinds(folder: Path) -> None:
    """For a language model, which goes on with whatever run it finds in its folder."""
    is_control_run = (folder / RESOLVED).exists() or any(folder.glob(f"{CHECKPOINTS}/checkpoint_*"))
    if not any(folder.glob("global_step_*")) and (is_control_run or seed_folders(folder) or (folder / SWEEP).exists()):
        raise ValueError(f"{folder} holds the run of another algorithm. Choose another folder.")


def _has_results(folder: Path) -> bool:
    return any(read_results(folder / RESULTS))
