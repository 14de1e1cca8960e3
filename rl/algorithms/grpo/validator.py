"""Validations beside training, in an embedded run and in the orchestrator."""

import time
from collections.abc import Callable
from concurrent.futures import Future

from rl.llm.rollout.runner import ConversationRunner, Validation


class Validator:
    """One at a time, since the generators hold only one version. At `max_lag=0`, `start` waits for the end.

    `on_end` gets each validation, and the seconds that were spent waiting for it.
    """

    def __init__(
        self,
        runner: ConversationRunner,
        max_lag: int,
        on_end: Callable[[Validation, float], None],
        on_start: Callable[[], None] = lambda: None,
    ) -> None:
        self._runner, self._max_lag, self._on_start, self._on_end = runner, max_lag, on_start, on_end
        self._running: Future[Validation] | None = None

    def start(self) -> None:
        self.finish()
        self._on_start()
        self._running = self._runner.start_validation()
        if self._max_lag == 0:
            self.finish()

    def finish(self, wait: bool = True) -> None:
        """End the one that is under way: without `wait`, only if it has been played."""
        if (running := self._running) and (wait or running.done()):
            self._running, started = None, time.perf_counter()
            validation = self._runner.wait(running, "validation")
            self._on_end(validation, time.perf_counter() - started)
