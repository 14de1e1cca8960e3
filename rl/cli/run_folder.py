"""A run's files: `result.jsonl`, TensorBoard events and `checkpoints/`."""

import html
import itertools
import json
import math
import re
import time
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.tensorboard import SummaryWriter

from rl.algorithms.algorithm import Algorithm
from rl.metrics import flatten

RESULTS = "result.jsonl"


def choose_folder(out: str | None, env: str, algo: str) -> Path:
    if out is None:
        name = f"{re.sub(r'[^A-Za-z0-9-]+', '_', env).strip('_')[:80]}_{algo}_{time.strftime('%Y%m%d-%H%M%S')}"
        candidates = (Path("runs", f"{name}-{n}" if n else name) for n in itertools.count())
        return next(path for path in candidates if not path.exists())
    path = Path(out).expanduser()
    if path.is_file() or (path / RESULTS).exists() or (path / "checkpoints").exists():
        raise ValueError(f"--out {out} already holds {'a file' if path.is_file() else 'a run'}. Choose another folder.")
    return path


class RunFolder:
    def __init__(self, path: Path) -> None:
        path.mkdir(parents=True, exist_ok=True)
        self.path, self._board = path, SummaryWriter(str(path), flush_secs=10)
        self._drawn: Any = None
        self._last: dict[str, Any] = {}

    def log(self, result: dict[str, Any]) -> None:
        with (self.path / RESULTS).open("a", encoding="utf-8") as file:
            file.write(json.dumps(jsonable(result)) + "\n")
        for path, value in flatten(result):
            if isinstance(value, Real) and math.isfinite(value):
                self._board.add_scalar("/".join(map(str, path)), value, result["num_env_steps_sampled_lifetime"])
        self._last = result
        if "league" in result and result["league"]["players"] != self._drawn:
            self._draw_win_matrix()

    def save(self, algorithm: Algorithm) -> Path:
        path = self.path / "checkpoints" / f"checkpoint_{algorithm.iteration:06d}"
        if not path.exists():
            algorithm.save(path)
        return path

    def close(self) -> None:
        if "league" in self._last:
            self._draw_win_matrix()
        self._board.close()

    def _draw_win_matrix(self) -> None:
        """As a picture, blue where the row's player wins and red where it loses, and as a table with names."""
        league, step = self._last["league"], self._last["num_env_steps_sampled_lifetime"]
        self._drawn, rates = league["players"], np.array(league["win_matrix"])
        ramp = [np.interp(rates, [0, 0.5, 1], channel) for channel in ([0.8, 1, 0.1], [0.15, 1, 0.35], [0.1, 1, 0.75])]
        picture = np.nan_to_num(np.stack(ramp), nan=0.75)
        zoom = max(4, 320 // len(rates))
        self._board.add_image("league/win_matrix", picture.repeat(zoom, 1).repeat(zoom, 2), step)
        names = [html.escape(name) for name in league["players"]]
        rows = [["score of ↓ against →", *names], ["---"] * (len(names) + 1)]
        rows += [
            [name, *("" if math.isnan(rate) else f"{rate:.2f}" for rate in row)] for name, row in zip(names, rates)
        ]
        self._board.add_text("league/win_table", "\n".join(f"| {' | '.join(row)} |" for row in rows), step)


def jsonable(value: Any) -> Any:
    """Strict JSON has no NaN, so that becomes null."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if isinstance(value, int | float | str | None) else str(value)
