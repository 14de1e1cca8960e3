"""The run of an algorithm that acts in an env or learns from episodes: `resolved.yaml`, logs and `checkpoints/`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from rl.checkpoint import checkpoint, durable
from rl.config.documents import to_yaml
from rl.run.checkpoint_series import CheckpointSeries
from rl.run.folder import CHECKPOINTS, RESOLVED
from rl.run.limits import reached
from rl.run.run import Run


@contextmanager
def control_run(
    folder: Path,
    build: Callable[[], Any],
    document: dict[str, Any],
    limits: Mapping[str, float],
    *,
    keep: int | None,
    best_by: str,
    every: int | None,
    every_seconds: float | None,
) -> Iterator[tuple[Any, Run]]:
    """The algorithm from `build`, restored from the latest checkpoint in `folder` if there is one, and its run.

    `document` is its config file. A resume that is refused changes nothing in the folder. Within the block, Ctrl-C
    ends the run after its iteration.
    """
    series = CheckpointSeries(folder / CHECKPOINTS, keep, best_by)
    with build() as algorithm:
        if saved := checkpoint.numbered(series.folder):
            algorithm.restore(saved[-1], trust=True)
        save = partial(series.save, algorithm)
        with closing(Run(folder, algorithm.iteration, limits, save, every, every_seconds)) as run:
            durable.replace_file(folder / RESOLVED, to_yaml(document).encode())
            if saved:
                series.rank(saved[-1], run.last)  # A kill may have come between the save and this.
                run.is_over = bool(reached(limits, run.last))
            with run.stopping_on_signals():
                yield algorithm, run
