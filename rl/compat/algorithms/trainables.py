"""From an algorithm's name or class to ours, and to the class that Tune takes for it."""

import dataclasses
import os
from collections.abc import Mapping
from functools import cache
from typing import Any

from rl import compat
from rl.compat.names import ALGORITHM_NAMES, CHECKPOINT_KEYWORDS
from rl.compat.refusals import Refused, refuse_stand_in
from rl.env.registry import registered_envs
from rl.errors import suggest
from rl.runtime import imports, ray_internals


def get_algorithm_class(algo: Any) -> Any:
    """The class for a name in any letter case, or for Tune's adapter. An `Algorithm` subclass stands for itself."""
    if isinstance(algo, str):
        names = {name.lower(): name for name in ALGORITHM_NAMES}
        if algo.lower() not in names:
            raise ValueError(f"There is no algorithm {algo!r}.{suggest(algo, compat.names.ALGORITHMS, 'Algorithms')}")
        algo = getattr(compat, names[algo.lower()])
    refuse_stand_in(algo)
    return getattr(algo, "algorithm_class", algo)


def as_trainable(trainable: Any) -> Any:
    """For an algorithm's name or class, a `tune.Trainable` that runs ours. Anything else comes back as it is."""
    if isinstance(trainable, Refused) or (isinstance(trainable, str) and trainable in ALGORITHM_NAMES):
        trainable = get_algorithm_class(trainable)
    if not (isinstance(trainable, type) and issubclass(trainable, compat.Algorithm)):
        return trainable
    adapter = _adapter(trainable)  # type: ignore[arg-type]
    for name, creator in registered_envs().items():  # Those from before Ray was imported.
        compat.register_env(name, creator)
    return adapter


def tune_arguments(named_after: Any = None, **given: Any) -> dict[str, Any]:
    """Keywords for Tune's `run`, `Experiment` or `RunConfig`, with our algorithms, and none that Ray removed.

    `named_after` is the trainable of a run without a name. While Tune had `local_dir`, a string named the run's folder.
    """
    if isinstance(named_after, str):
        given.setdefault("name", named_after)
    for name in given.keys() & {"run", "run_or_experiment", "trainable"}:
        given[name] = as_trainable(given[name])
    if folder := given.pop("local_dir", None) or given.get("storage_path"):
        is_local = "://" not in str(folder) and not given.get("storage_filesystem")
        given["storage_path"] = os.path.abspath(os.path.expanduser(folder)) if is_local else folder
    old = {new: given.pop(name) for name, new in CHECKPOINT_KEYWORDS.items() if name in given}
    if old := {name: value for name, value in old.items() if value}:
        from ray import tune

        if (score := old.get("checkpoint_score_attribute", "")).startswith("min-"):
            old |= {"checkpoint_score_attribute": score.removeprefix("min-"), "checkpoint_score_order": "min"}
        config = given.get("checkpoint_config") or tune.CheckpointConfig()
        config = tune.CheckpointConfig(**config) if isinstance(config, Mapping) else config
        given["checkpoint_config"] = dataclasses.replace(config, **old)
    return given


def as_experiments(experiments: Any) -> Any:
    """What `tune.run_experiments` takes, with `tune_arguments` applied to each experiment that is a dict."""
    if not isinstance(experiments, Mapping):
        return experiments
    return {name: tune_arguments(**experiment) for name, experiment in experiments.items()}


def get_trainable_cls(trainable_name: str) -> Any:
    """Our trainable for an algorithm's name, or else what Tune has registered under it."""
    if trainable_name in ALGORITHM_NAMES:
        return as_trainable(trainable_name)
    from ray.tune import registry

    if not ray_internals.tune_has_trainable(trainable_name):
        return as_trainable(get_algorithm_class(trainable_name))
    return registry.get_trainable_cls(trainable_name)


get_agent_class = get_trainer_class = get_algorithm_class


@cache
def _adapter(algorithm: type) -> type:
    from rl.compat.algorithms.trial import Trial
    from rl.compat.old_stack.models import REGISTERED

    attributes = {"_folders": imports.FolderCarrier(), "algorithm_class": algorithm, "__module__": Trial.__module__}
    return type(algorithm.__name__, (Trial,), attributes | {"_models": REGISTERED})
