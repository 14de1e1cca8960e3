"""Replacing a worker that has failed: an env runner, a generator or a service's process."""

import logging
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from rl.runtime.base import WorkerDied

logger = logging.getLogger(__name__)
STOP_TIMEOUT_S = 10.0


class Stoppable(Protocol):
    def stop(self, timeout: float) -> None: ...


W = TypeVar("W", bound=Stoppable)


class Restartable(Generic[W]):
    """A worker that is replaced after each failure, until it has failed `max_failures` times without progress.

    Args:
        name: What messages call it, such as "Env runner 3".
        start: Starts a worker, given the number of restarts so far.
        max_failures: This many failures in a row end the run.
        advice: Follows the count in the error that ends the run, to name the setting or the cure.
        on_restart: Reports the failure that caused a restart, in place of the warning in the log.
    """

    def __init__(
        self,
        name: str,
        start: Callable[[int], W],
        max_failures: int = 4,
        advice: str = "",
        on_restart: Callable[[Exception], None] | None = None,
    ) -> None:
        self.name, self._start, self._max_failures, self._advice = name, start, max_failures, advice
        self._on_restart = on_restart or self._warn
        self.restarts = self._failures_in_a_row = 0
        self.worker = start(0)

    def note_progress(self) -> None:
        """Earlier failures no longer count against the limit."""
        self._failures_in_a_row = 0

    def restart(self, failure: Exception) -> None:
        """Replace the worker, or raise at the limit. A timeout or a process's death keeps its type in that error."""
        self._failures_in_a_row += 1
        if self._failures_in_a_row >= self._max_failures:
            times = f" {self._max_failures} times in a row" if self._max_failures > 1 else ""
            message = f"{self.name} failed{times}{self._advice}. The last failure: {failure}"
            kinds = [kind for kind in (TimeoutError, WorkerDied, ChildProcessError) if isinstance(failure, kind)]
            raise (kinds[0] if kinds else RuntimeError)(message) from None
        self._on_restart(failure)
        self.worker.stop(0 if isinstance(failure, TimeoutError) else STOP_TIMEOUT_S)  # A stuck one cannot close.
        self.restarts += 1
        self.worker = self._start(self.restarts)

    def _warn(self, failure: Exception) -> None:
        """Below its first line, a death's report holds Ray's ids and guesses. The last failure's is shown whole."""
        report = str(failure).partition("\n")[0] if isinstance(failure, WorkerDied) else failure
        logger.warning("%s failed and is being replaced: %s", self.name, report)
