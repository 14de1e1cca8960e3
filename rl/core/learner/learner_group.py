"""Decides what is trained, has the learners train it, and publishes the weights."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, Protocol, Self

from torch import Tensor

from rl.checkpoint import checkpoint
from rl.core.learner import calls
from rl.core.learner.learner import STEPS_SAMPLED, Learner
from rl.core.learner.settings import Settings
from rl.core.learner.workers import LearnerWorkers
from rl.core.rl_module.spec import Blueprint
from rl.data.batch import Batch
from rl.data.samples import Samples
from rl.errors import accepts, require_module
from rl.metrics import nest
from rl.runtime import Resources, Runtime
from rl.weights import Packed, WeightsHandle, WeightStore
from rl.weights.packing import merge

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
        self.module_filter = checked_filter("should_module_be_updated_fn", should_module_be_updated_fn, blueprints)
        self._first_filter = self.module_filter
        # The env steps that schedules follow. An Algorithm sets it; alone, the group counts what it is given.
        self.clock: Callable[[], int] | None = None
        self._steps_given, self._whole_batches = 0, learner_class.takes_whole_batches
        self._results: dict[tuple[str, ...], Any] = {}
        self._share, self.blueprints = runtime.share, dict(blueprints)
        self.weight_store = WeightStore(keep=1)
        self.handles: dict[str, WeightsHandle] = {}
        self.on_stop: Callable[[], None] = lambda: None
        self._removed: set[str] = set()
        make_learner = partial(calls.build, learner_class, config, blueprints)
        self._workers = LearnerWorkers(runtime, resources, make_learner, config, lambda: self.on_stop())
        try:
            self._workers.meet()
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
        count = len(self._workers)
        shares = [(0, 1) if self._whole_batches else (rank, count) for rank in range(count)]
        shards = [{key: samples.shard(key, *share) for key in chosen} for share in shares]
        arguments = [(own, statistics, clock, self._share) for own in shards]
        reports, packed = zip(*self._workers.by_rank(calls.update, arguments, "update"))
        self._publish(packed)
        latest, so_far = {}, self._results
        for path, (reduction, value) in calls.merged(reports).items():
            latest[path] = value
            so_far[path] = value + so_far.get(path, 0) if reduction == "sum" else value
        return nest(latest)

    def broadcast_weights(self, runners: TakesWeights) -> None:
        """Hand the runners a handle to each module's latest version. They fetch only what they lack."""
        runners.set_weights(self.handles)

    def reduce_metrics(self) -> dict[str, Any]:
        """The latest results of the modules updated since the last call, with counts summed."""
        results, self._results = self._results, {}
        return nest(results)

    def add_module(self, module_id: str, blueprint: Blueprint, config: Settings, weights: Any = None) -> None:
        """Add a module to the learners alone. `Algorithm.add_module` also tells the runners."""
        self._workers.on_each(calls.add_module, module_id, blueprint, config, weights)
        self.blueprints[module_id] = blueprint
        self._removed.discard(module_id)
        self._modules_changed([module_id])

    def remove_module(self, module_id: str) -> None:
        """Remove a module from the learners alone. Batches that were sampled for it are dropped."""
        self._workers.on_each("remove_module", module_id)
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
        self._workers.on_each(calls.set_weights, weights)
        self._modules_changed(list(weights))

    def foreach_learner(self, func: Callable[..., Any], **kwargs: Any) -> list[Any]:
        """`func(learner, **kwargs)` on each learner. Weights that it changes are published."""
        results = self._workers.on_each(partial(func, **kwargs))
        changed = self._workers.on_each(calls.changed_modules, self.handles)[0]
        self._publish(self._workers.on_each(calls.publish, changed, self._share))
        return results

    def ask_learners(self, method: str, *args: Any) -> list[Any]:
        """Call a method that changes no weights on each learner."""
        return self._workers.on_each(method, *args)

    def check_state(self, state: Mapping[str, Any]) -> None:
        """Refuse a state whose weights do not fit the modules of the same ids."""
        shared = {key: weights for key, weights in state["learner"]["modules"].items() if key in self.blueprints}
        self._workers.on_first(calls.check_weights, shared)

    def get_state(self) -> dict[str, Any]:
        """Weights, optimisers, schedulers and the filter. A filter that is a callable needs `save_to_path`."""
        state = {
            "learner": self._workers.on_each(calls.get_state)[0],
            "steps_given": self._steps_given,
            "filter_was_set": self.module_filter is not None or self._first_filter is not None,
        }
        return state if callable(self.module_filter) else {**state, "module_filter": self.module_filter}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Take over what `get_state` gave, and publish its weights."""
        for module_id in state["learner"]["modules"]:
            require_module("The state", module_id, self.blueprints)
        self.check_state(state)
        if "module_filter" in state:  # A run that never had a filter must not thaw what this config freezes.
            self._set_filter(state["module_filter"] if state["filter_was_set"] else self._first_filter)
        self._workers.on_each("set_state", state["learner"])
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
        self._workers.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    def _modules_changed(self, module_ids: Sequence[str]) -> None:
        self._trainable = self._workers.on_first(calls.trainable_modules)
        self._publish(self._workers.on_each(calls.publish, module_ids, self._share))

    def _publish(self, by_rank: Sequence[Mapping[str, Packed]]) -> None:
        for module_id in by_rank[0]:
            self.weight_store.put_packed(module_id, merge([own[module_id] for own in by_rank if module_id in own]))
            self.handles[module_id] = self.weight_store.handle(module_id)

    def _set_filter(self, value: ModuleFilter) -> None:
        """Take a filter that has been checked before, less the modules that are gone."""
        self.module_filter = [key for key in value if key in self.blueprints] if isinstance(value, list) else value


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
