"""The learners behind a `LearnerGroup` as workers: starting them, calling them within a deadline, and ending them."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rl.core.learner import calls
from rl.core.learner.learner import Learner
from rl.core.learner.settings import Settings
from rl.runtime import Future, LocalRef, Resources, Runtime, WorkerDied
from rl.runtime.process_group import GroupPlace

PEER_GRACE_S = 5.0


class LearnerWorkers:
    """`make_learner` takes a rank. If one learner dies or is late, all are stopped, and `on_stop` is called."""

    def __init__(
        self,
        runtime: Runtime,
        resources: Resources,
        make_learner: Callable[[int], Learner],
        config: Settings,
        on_stop: Callable[[], None],
    ) -> None:
        self._runtime, self._config, self._on_stop = runtime, config, on_stop
        ranks = range(max(1, config.num_learners))
        self._workers = [runtime.spawn(partial(make_learner, rank), resources) for rank in ranks]

    def __len__(self) -> int:
        return len(self._workers)

    def meet(self) -> None:
        """Have several learners form their process group."""
        if len(self) > 1:
            node_address = self._runtime.node_address
            address = self.on_first(calls.listen, node_address)
            places = [GroupPlace(rank, len(self), address, node_address) for rank in range(len(self))]
            self.by_rank(calls.join, [[place] for place in places], "meet")

    def on_first(self, method: Any, *args: Any) -> Any:
        return self.by_rank(method, [args], "answer")[0]

    def on_each(self, method: Any, *args: Any) -> list[Any]:
        return self.by_rank(method, [args] * len(self), "answer")

    def by_rank(self, method: Any, arguments: Sequence[Sequence[Any]], action: str) -> list[Any]:
        """Call `method` with each rank's own arguments. `action` is the verb for it in an error."""
        return self._results_of([worker.call(method, *own) for worker, own in zip(self._workers, arguments)], action)

    def stop(self) -> None:
        workers, self._workers = self._workers, []
        for worker in workers:
            worker.stop(timeout=1)
        self._on_stop()

    def _results_of(self, futures: Sequence[Future], action: str) -> list[Any]:
        """Take results as they come: a learner whose peer has failed would wait for it until the deadline."""
        if not self._workers:
            raise ValueError("This LearnerGroup has been stopped. Build a new one, or restore a checkpoint into one.")
        if len(futures) == 1 and isinstance(futures[0], LocalRef):  # The call has returned, or it would have raised.
            return [futures[0].get()]
        timeout = self._config.learner_timeout_s
        deadline, results = time.monotonic() + timeout, {}
        errors: list[Exception] = []
        while pending := [future for future in futures if future not in results]:
            ready = self._runtime.wait(pending, max(0, deadline - time.monotonic()))
            if not ready:
                self.stop()  # They are stuck, or wait for a peer that has failed.
                late = f"Learner {futures.index(pending[0])} did not {action} within learner_timeout_s={timeout:g}."
                raise errors[0] if errors else TimeoutError(f"{late} Raise that if it is meant to take so long.")
            for future in ready:
                try:
                    results[future] = future.result(timeout, f"learner {futures.index(future)} to {action}")
                except WorkerDied as error:
                    self.stop()
                    raise WorkerDied(f"A learner died. Resume from the last checkpoint. {error}") from None
                except Exception as error:  # It may only be the echo of a peer's death, so hear the others out.
                    results[future], deadline = None, min(deadline, time.monotonic() + PEER_GRACE_S)
                    errors.append(error)
        if errors:
            raise errors[0]
        return [results[future] for future in futures]
