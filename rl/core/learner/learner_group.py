"""Decides what is trained, has the learners train it, and publishes the weights."""

import os
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, Protocol, Self

from torch import Tensor

from rl.core.learner import calls
from rl.core.learner.learner import STEPS_SAMPLED, Learner
from rl.core.learner.settings import Settings
from rl.core.rl_module.spec import Blueprint
from rl.data import checkpoint
from rl.data.batch import Batch
from rl.data.samples import Samples
from rl.errors import accepts, require_module
from rl.metrics import nest
from rl.runtime import Future, Resources, Runtime, WorkerDied
from rl.weights import Packed, WeightsHandle, WeightStore
from rl.weights.packing import merge

PEER_GRACE_S = 5.0
ModuleFilter = None | Collection[str] | Callable[[str, Any], bool]


class TakesWeights(Protocol):
    def set_weights(self, handles: Mapping[str, WeightsHandle]) -> None: ...


class LearnerGroup:
    """One learner in this process, or `num_learners` on Ray. Get one from `config.build_learner_group()`."""

    def __init__(
        self,
        runtime: Runtime,
        resources: Resources,
        learner_class: type[Learner],
        config: Settings,
        blueprints: Mapping[str, Blueprint],
        should_module_be_updated_fn: ModuleFilter = None,
    ) -> None:
        self._runtime, self._config, self.blueprints = runtime, config, dict(blueprints)
        self.should_module_be_updated_fn = should_module_be_updated_fn
        self._first_filter = self.module_filter
        self.weight_store = WeightStore(keep=1)
        self.handles: dict[str, WeightsHandle] = {}
        # The env steps that schedules follow. An Algorithm sets it; alone, the group counts what it is given.
        self.clock: Callable[[], int] | None = None
        self.on_stop: Callable[[], None] = lambda: None
        self._steps_given, self._whole_batches = 0, learner_class.takes_whole_batches
        self._removed: set[str] = set()
        self._results: dict[tuple[str, ...], Any] = {}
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

    @property
    def should_module_be_updated_fn(self) -> Callable[[str, Any], bool]:
        """Asked once per module and update, with all modules' batches.

        Set it to None (all modules), a list, set or tuple of ids, or a callable `(module_id, batches)`.
        """
        chosen = self.module_filter
        if callable(chosen):
            return chosen

        def is_listed(module_id: str, batches: Any = None) -> bool:
            return chosen is None or module_id in chosen

        return is_listed

    @should_module_be_updated_fn.setter
    def should_module_be_updated_fn(self, value: ModuleFilter) -> None:
        self.module_filter = checked_filter("should_module_be_updated_fn", value, self.blueprints)

    def update(self, batches: Mapping[str, Batch], *, timesteps: Mapping[str, int] | None = None) -> dict[str, Any]:
        """Train the modules that pass the filter, publish their weights, and return their results by id."""
        if not isinstance(batches, Mapping):
            raise TypeError(
                f"update() takes batches by module id, such as {{'default_policy': batch}}, not {batches!r:.80}."
            )
        samples = batches if isinstance(batches, Samples) else Samples(batches)
        for module_id in list(samples):
            if module_id in self._removed:  # It was sampled before its module was removed.
                del samples[module_id]
            else:
                require_module("The batches", module_id, self.blueprints)
        is_wanted = self.should_module_be_updated_fn
        chosen = [key for key in list(samples) if is_wanted(key, samples) and key in self._trainable]
        statistics = {key: samples.statistics.pop(key) for key in chosen if key in samples.statistics}
        self._steps_given += samples.env_steps or max(map(samples.rows, samples), default=0)
        clock = dict(timesteps or {STEPS_SAMPLED: self.clock() if self.clock else self._steps_given})
        if not chosen:
            return {}
        futures = []
        for rank, worker in enumerate(self._workers):
            share = (0, 1) if self._whole_batches else (rank, len(self._workers))
            shards = {key: samples.shard(key, *share) for key in chosen}
            futures.append(worker.call(calls.update, shards, statistics, clock, self._runtime.share))
        reports, packed = zip(*self._results_of(futures, "update"))
        self._publish(packed)
        return nest(self._merge(reports))

    def broadcast_weights(self, runners: TakesWeights) -> None:
        """Hand the runners a handle to each module's latest version. They fetch only what they lack."""
        runners.set_weights(self.handles)

    def reduce_metrics(self) -> dict[str, Any]:
        """The latest results of the modules updated since the last call, with counts summed."""
        results, self._results = self._results, {}
        return nest(results)

    def add_module(self, module_id: str, blueprint: Blueprint, config: Settings, weights: Any = None) -> None:
        self._on_each(calls.add_module, module_id, blueprint, config, weights)
        self.blueprints[module_id] = blueprint
        self._removed.discard(module_id)
        self._modules_changed([module_id])

    def remove_module(self, module_id: str) -> None:
        self._on_each("remove_module", module_id)
        del self.blueprints[module_id], self.handles[module_id]
        self.weight_store.delete(module_id)
        self._removed.add(module_id)
        self._set_filter(self.module_filter)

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

    def get_state(self) -> dict[str, Any]:
        """Weights, optimisers, schedulers and the filter. A filter that is a callable needs `save_to_path`."""
        state = {
            "learner": self._on_each(calls.get_state)[0],
            "steps_given": self._steps_given,
            "filter_was_set": self.module_filter is not None or self._first_filter is not None,
        }
        return state if callable(self.module_filter) else {**state, "module_filter": self.module_filter}

    def check_state(self, state: Mapping[str, Any]) -> None:
        """Refuse a state whose weights do not fit the modules of the same ids."""
        shared = {key: weights for key, weights in state["learner"]["modules"].items() if key in self.blueprints}
        self._on_first(calls.check_weights, shared)

    def set_state(self, state: Mapping[str, Any]) -> None:
        for module_id in state["learner"]["modules"]:
            require_module("The state", module_id, self.blueprints)
        self.check_state(state)
        if "module_filter" in state:  # A run that never had a filter must not thaw what this config freezes.
            self._set_filter(state["module_filter"] if state["filter_was_set"] else self._first_filter)
        self._on_each("set_state", state["learner"])
        self._steps_given = state["steps_given"]
        self._modules_changed(list(state["learner"]["modules"]))

    def save_to_path(self, path: str | os.PathLike[str]) -> str:
        """Save a group that is used alone, with its filter."""
        return str(checkpoint.write(path, self.get_state(), {"functions": self.module_filter}))

    def restore_from_path(self, path: str | os.PathLike[str], *, trust: bool = False) -> None:
        """A filter that is a callable is code, and needs `trust`."""
        saved = checkpoint.Checkpoint(path, trust)
        self.set_state({**saved.state(), "module_filter": saved.object("functions")})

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

    def _set_filter(self, value: ModuleFilter) -> None:
        """Take a filter that has been checked before, less the modules that are gone."""
        self.module_filter = [key for key in value if key in self.blueprints] if isinstance(value, list) else value

    def _modules_changed(self, module_ids: Sequence[str]) -> None:
        self._trainable = self._on_first(calls.trainable_modules)
        self._publish(self._on_each(calls.publish, module_ids, self._runtime.share))

    def _publish(self, by_rank: Sequence[Mapping[str, Packed]]) -> None:
        for module_id in by_rank[0]:
            self.weight_store.put_packed(module_id, merge([own[module_id] for own in by_rank if module_id in own]))
            self.handles[module_id] = self.weight_store.handle(module_id)

    def _merge(self, reports: Sequence[calls.Report]) -> dict[tuple[str, ...], Any]:
        merged = {}
        for path in {path: None for report in reports for path in report}:
            reductions, values, rows = zip(*[report[path] for report in reports if path in report])
            if reductions[0] in ("sum", "lifetime_sum", "min", "max"):
                merged[path] = {"min": min, "max": max}.get(reductions[0], sum)(values)
            elif reductions[0] in ("mean", "ema") and len(values) > 1 and sum(rows):
                merged[path] = sum(value * count for value, count in zip(values, rows) if count) / sum(rows)
            else:
                merged[path] = values[0]
            self._results[path] = merged[path] + self._results.get(path, 0) if reductions[0] == "sum" else merged[path]
        return merged

    def _on_first(self, method: Any, *args: Any) -> Any:
        return self._results_of([worker.call(method, *args) for worker in self._workers[:1]], "answer")[0]

    def _on_each(self, method: Any, *args: Any) -> list[Any]:
        return self._results_of([worker.call(method, *args) for worker in self._workers], "answer")

    def _results_of(self, futures: Sequence[Future], action: str) -> list[Any]:
        """Take results as they come: a learner whose peer has failed would wait for it until the deadline."""
        if not self._workers:
            raise ValueError("This LearnerGroup has been stopped. Build a new one, or restore a checkpoint into one.")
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


def checked_filter(setting: str, value: Any, modules: Collection[str]) -> ModuleFilter:
    """`value` as None, a list of known ids, or a callable of two arguments."""
    if isinstance(value, list | set | frozenset | tuple):
        for module_id in value:
            require_module(setting, module_id, modules)
        return sorted(value)
    if value is None or (callable(value) and accepts(value, 2)):
        return value
    raise ValueError(
        f"{setting} is {value!r}. Give None for all modules, a list, set or tuple of module ids, "
        "or a callable (module_id, batches) that returns a bool."
    )
