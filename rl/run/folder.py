"""Where a run's files go."""

import itertools
import re
import time
from pathlib import Path

from rl.run.results import RESULTS, read_results

RESOLVED, CHECKPOINTS = "resolved.yaml", "checkpoints"


def choose_folder(out: str | None, env: str, algo: str) -> Path:
    if out is None:
        name = f"{re.sub(r'[^A-Za-z0-9-]+', '_', env).strip('_')[:80]}_{algo}_{time.strftime('%Y%m%d-%H%M%S')}"
        candidates = (Path("runs", f"{name}-{n}" if n else name) for n in itertools.count())
        return next(path for path in candidates if not path.exists())
    path = Path(out).expanduser()
    if path.is_file():
        raise ValueError(f"--out {out} already holds a file. Choose another folder.")
    if (path / RESOLVED).exists() or (path / CHECKPOINTS).exists() or any(read_results(path / RESULTS)):
        raise ValueError(f"--out {out} already holds a run. Choose another folder, or go on with --resume {out}.")
    return path
