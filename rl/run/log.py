"""A run's `result.jsonl` and TensorBoard events."""

import html
import json
import logging
import math
import os
import shutil
from contextlib import ExitStack
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from filelock import lock_descriptor
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import SummaryWriter

from rl.metrics import flatten
from rl.run.results import RESULTS, read_results
from rl.runtime.system import IS_WINDOWS

logger = logging.getLogger(__name__)

SUPERSEDED, LOCK = "superseded.jsonl", ".lock"


class RunLog:
    """The logs in `path`, cut back to `iteration`. One process at a time has them open.

    `step_key` is the result key on TensorBoard's x axis. `last` is the latest result, or empty.
    """

    def __init__(self, path: Path, iteration: int = 0, step_key: str = "num_env_steps_sampled_lifetime") -> None:
        path.mkdir(parents=True, exist_ok=True)
        self._step_key = step_key
        self._drawn: Any = None
        self.last: dict[str, Any] = {}
        with ExitStack() as files:
            self._results = files.enter_context((path / RESULTS).open("ab", buffering=0))
            # A lock on Windows keeps readers out too. Elsewhere, the results are what earlier releases lock.
            _lock(files.enter_context((path / LOCK).open("ab")) if IS_WINDOWS else self._results, path)
            size = 0
            for result, end in read_results(path / RESULTS):
                if result["training_iteration"] <= iteration:
                    self.last, size = result, end
            _set_aside(path, size)
            self._results.truncate(size)
            first_step = self.last[step_key] + 1 if self.last else 0
            has_events = any(path.glob("events.out.tfevents.*"))
            self._board: Any = SummaryWriter(str(path), flush_secs=10, purge_step=first_step if has_events else None)
            self._files = files.pop_all()

    def log(self, result: dict[str, Any]) -> None:
        line = json.dumps(jsonable(result)).encode() + b"\n"
        while line:  # A disk that is nearly full takes a part, and refuses the rest.
            line = line[self._results.write(line) :]
        scalars = [
            Summary.Value(tag="/".join(map(str, path)), simple_value=float(value))
            for path, value in flatten(result)
            if isinstance(value, Real) and math.isfinite(value)
        ]
        # One event for them all, since each event waits for the writer's thread.
        self._board.file_writer.add_summary(Summary(value=scalars), result[self._step_key])
        self.last = result
        if "league" in result and result["league"]["players"] != self._drawn:
            self._draw_win_matrix()

    def flush(self) -> None:
        """Call it before each save, so that no checkpoint is ahead of the logs."""
        os.fsync(self._results.fileno())
        self._board.flush()

    def close(self) -> None:
        with self._files:
            if self._drawn:
                self._draw_win_matrix()
            self._board.close()

    def _draw_win_matrix(self) -> None:
        """As a picture, blue where the row's player wins and red where it loses, and as a table with names."""
        league, step = self.last["league"], self.last[self._step_key]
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


def _set_aside(folder: Path, size: int) -> None:
    """Keep the results past `size` bytes, which the run is about to make anew, since it may not make the same."""
    if (folder / RESULTS).stat().st_size == size:
        return
    with (folder / RESULTS).open("rb") as results, (folder / SUPERSEDED).open("ab") as kept:
        results.seek(size)
        shutil.copyfileobj(results, kept)
        results.seek(-1, os.SEEK_END)
        kept.write(b"" if results.read() == b"\n" else b"\n")
        kept.flush()
        os.fsync(kept.fileno())
    logger.warning("No checkpoint in %s has its latest results, which have moved to %s.", folder, SUPERSEDED)


def _lock(file: Any, folder: Path) -> None:
    try:
        if not lock_descriptor(file.fileno(), blocking=False):
            raise ValueError(f"Another process is training in {folder}. End it first.")
    except OSError as error:  # Some network file systems have no such locks.
        logger.warning("%s cannot be locked (%s). Make sure that no other process is training in it.", folder, error)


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
