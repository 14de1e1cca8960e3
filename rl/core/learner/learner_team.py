"""The learners behind a `LearnerGroup`: starting and calling them, their modules, and the weights they publish."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, Self

from torch import Tensor

from rl.core.learner import calls
from rl.core.learner.learner import Learner
from rl.core.learner.settings import Settings
from rl.core.rl_module.spec import Blueprint
from rl.errors import require_module
from rl.runtime import Future, LocalRef, Resources, Runtime, WorkerDied
from rl.weights import Packed, WeightsHandle, WeightStore
from rl.weights.packing import merge

PEER_GRACE_S = 5.0


class LearnerTeam:
    def __init__(
        self,
        runtime: Runtime,
        resources: Resources,
        learner_class: type[Learner],
        config: Settings,
        blueprints: Mapping[str, Blueprint],
    ) -> None:
        self._runtime, self._config, self.blueprints = runtime, config, dict(blueprints)
        self.weight_store = WeightStore(keep=1)
        self.handles: dict[str, WeightsHandle] = {}
        self.on_stop: Callable[[], None] = lambda: None
        self._removed: set[str] = set()
        self._workers = [
            runtime.spawn(partial(calls.build, learner_class, config, blueprints, rank), resources)
            for rank in range(max(1, config.num_learners))
        ]
        try:
            if len(self._workers) > 1:
                address = self._on_first(calls.listen, runtime.node_address)
                joining = [w.call(calls.join, runtime.node_address, address, i) for i, w in enumerate(self._workers)]
                self._results_of(joining, "meet")
            self._modules_changed(list(blueprints))
        except BaseException:
            self.stop()
            raise

    def add_module(self, module_id: str, blueprint: Blueprint, config: Settings, weights: Any = None) -> None:
        """Add a module to the learners alone. `Algorithm.add_module` also tells the runners."""
        self._on_each(calls.add_module, module_id, blueprint, config, weights)
        self.blueprints[module_id] = blueprint
        self._removed.discard(module_id)
        self._modules_changed([module_id])

    def remove_module(self, module_id: str) -> None:
        """Remove a module from the learners alone. Batches that were sampled for it are dropped."""
        self._on_each("remove_module", module_id)
        del self.blueprints[module_id], self.handles[module_id]
        self.weight_store.delete(module_id)
        self._removed.add(module_id)

    def get_weights(self, module_ids: Collection[str] | None = None) -> dict[str, dict[str, Tensor]]:
        """A copy of each module's latest published weights."""
        ids = [module_ids] if isinstance(module_ids, str) else self.blueprints if module_ids is None else module_ids
        for module_id in ids:
            require_module("module_ids", module_id, self.blueprints)
        return {module_id: self.handles[module_id].load() for module_id in ids}

    def set_weights(self, weights: Mapping[str, Mapping[str, Any]]) -> None:
        """Load weights by module id, and publish them. If any do not fit, nothing changes."""
        for module_id in weights:
            require_module("weights", module_id, self.blueprints)
        self._on_each(calls.set_weights, weights)
        self._modules_changed(list(weights))

    def foreach_learner(self, func: Callable[..., Any], **kwargs: Any) -> list[Any]:
        """`func(learner, **kwargs)` on each learner. Weights that it changes are published."""
        results = self._on_each(partial(func, **kwargs))
        changed = self._on_each(calls.changed_modules, self.handles)[0]
        self._publish(self._on_each(calls.publish, changed, self._runtime.share))
        return results

    def check_state(self, state: Mapping[str, Any]) -> None:
        """Refuse a state whose weights do not fit the modules of the same ids."""
        shared = {key: weights for key, weights in state["learner"]["modules"].items() if key in self.blueprints}
        self._on_first(calls.check_weights, shared)

    def stop(self) -> None:
        """End the learners."""
        workers, self._workers = self._workers, []
        for worker in workers:
            worker.stop(timeout=1)
        self.on_stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    def _modules_changed(self, module_ids: Sequence[str]) -> None:
        self._trainable = self._on_first(calls.trainable_modules)
        self._publish(self._on_each(calls.publish, module_ids, self._runtime.share))

    def _publish(self, by_rank: Sequence[Mapping[str, Packed]]) -> None:
        for module_id in by_rank[0]:
            self.weight_store.put_packed(module_id, merge([own[module_id] for own in by_rank if module_id in own]))
            self.handles[module_id] = self.weight_store.handle(module_id)

    def _on_first(self, method: Any, *args: Any) -> Any:
        return self._results_of([worker.call(method, *args) for worker in self._workers[:1]], "answer")[0]

    def _on_each(self, method: Any, *args: Any) -> list[Any]:
        return self._results_of([worker.call(method, *args) for worker in self._workers], "answer")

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
