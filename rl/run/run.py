"""What every run does with an iteration's result: log it, save if that is due, and stop at a limit or on Ctrl-C."""

import math
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from rl.run.limits import reached
from rl.run.log import RunLog
from rl.run.results import LIMITS
from rl.run.signals import HANGUP, on_stop_signals

Result = dict[str, Any]


class Run:
    """The logs in `folder` are cut back to `iteration`, the one that the run goes on from. Call `close` at the end.

    Args:
        limits: The run is over after the first result that reaches one of them.
        save: Writes a checkpoint, given that iteration's result. It is called for the last result, every `every`
            iterations, and once `every_seconds` have passed since it was last called.
        step_key: The result key on TensorBoard's x axis.
    """

    def __init__(
        self,
        folder: Path | None,
        iteration: int,
        limits: Mapping[str, float],
        save: Callable[[Result], object] | None,
        every: int | None = None,
        every_seconds: float | None = None,
        step_key: str = LIMITS["steps"],
    ) -> None:
        self.folder, self._limits, self._step_key = folder, limits, step_key
        self._save, self._every, self._every_seconds = save, every, every_seconds or math.inf
        self._saved_at, self._stop_requested = time.monotonic(), False
        self._exits, self._logs = ExitStack(), dict[Path, RunLog]()
        logged = self._log_in(folder, iteration).last if folder else {}
        # The latest result, or empty if the logs lack that of `iteration`.
        self.last: Result = logged if logged.get("training_iteration") == iteration else {}
        self.is_over = False
        # Whether a result is to be saved although no save is due.
        self.is_worth_saving: Callable[[Result], bool] = lambda result: False

    def record(self, result: Result, show: Callable[[Result], None] | None = None) -> None:
        """Log an iteration's result, `show` it, and save if that is due."""
        iteration = result["training_iteration"]
        if self.folder:
            self._logs[self.folder].log(result)
        self.last, self.is_over, is_due = result, True, bool(self._every and iteration % self._every == 0)
        try:  # Neither a closed pipe nor a misspelt limit may cost what has been trained.
            if show:
                show(result)
            is_due = self.is_worth_saving(result) or is_due
            self.is_over = bool(reached(self._limits, result)) or self._stop_requested
        finally:
            if self._save and (self.is_over or is_due or time.monotonic() - self._saved_at >= self._every_seconds):
                self.flush()
                self._save(result)
                self._saved_at = time.monotonic()

    def stopping_on_signals(self) -> AbstractContextManager[None]:
        """The first signal lets the iteration end, so that what is saved is whole. A second Ctrl-C aborts."""

        def request_stop(number: int, _: object) -> None:
            if self._stop_requested and number != HANGUP:  # A terminal that closes may send several of those.
                raise KeyboardInterrupt
            self._stop_requested = True
            with suppress(OSError, RuntimeError):  # The terminal is gone, or the signal came in the midst of a print.
                print("\nSaving after this iteration. Press Ctrl-C again to quit without saving.", file=sys.__stderr__)

        self._stop_requested = False
        return on_stop_signals(request_stop)

    def flush(self) -> None:
        """Put the logs on the disk, so that no checkpoint is ahead of them."""
        for log in self._logs.values():
            log.flush()

    def close(self) -> None:
        self._exits.close()

    def _log_in(self, folder: Path, iteration: int) -> RunLog:
        """The first call for a folder opens its log, and cuts that back to `iteration`."""
        if folder not in self._logs:
            self._logs[folder] = self._exits.enter_context(closing(RunLog(folder, iteration, self._step_key)))
        return self._logs[folder]
