"""From RLlib's settings, as the user wrote them, to ours, with an adapter around each piece of the user's code."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from rl import algorithms as core
from rl.compat.algorithms.runner import EnvRunner
from rl.compat.core.specs import MultiRLModuleSpec, PolicySpec, RLModuleSpec
from rl.compat.core.whole_module import member_specs
from rl.compat.env.callbacks import dispatcher
from rl.compat.env.episodes import with_rllib_episode
from rl.compat.env.pipelines import ModuleConnectors
from rl.compat.old_stack.envs import register_by_old_name
from rl.compat.old_stack.models import model_class_of
from rl.compat.old_stack.policy import module_class_of
from rl.compat.old_stack.settings import filters_of, folded
from rl.compat.refusals import SHARING, refuse, refuse_stand_in
from rl.compat.spellings import FOLDS, REFUSED, no_effect, translated
from rl.core import rl_module
from rl.data.columns import DEFAULT_MODULE_ID
from rl.training.validation import EVALUATION_SETTINGS

NO_DEADLINE_S = 7 * 24 * 3600.0
# Ray places a worker that asks for no CPU, and a placement group needs a little.
LEAST_CPUS = 0.01


def core_config(given: Any) -> Any:
    given = folded(given)
    register_by_old_name(given.env)
    values = {name: neutral for name, (neutral, _) in REFUSED.items()}  # A user's learner may read them.
    values |= {name: given[name] for name in vars(given)}
    values |= _modules(given) | _training(given) | _workers(given) | _callbacks(given)
    values["evaluation_config"] = _evaluation(given)
    values["policy_mapping_fn"] = with_rllib_episode(given.policy_mapping_fn)
    values["env_to_module_connector"] = ModuleConnectors(given.env_to_module_connector, filters_of(given))
    values |= {name: given._all_settings()[name].default for name in given.not_applicable}
    values["runner_class"] = partial(EnvRunner, given.copy(copy_frozen=True))
    values["driver_only"] = (*given.driver_only, "runner_class", "env_to_module_connector")
    config = object.__new__(given.core_class)
    vars(config).update(values | given.core_settings())
    return config


def module_spec(given: Any, spec: Any) -> Any:
    if not isinstance(spec, rl_module.RLModuleSpec):
        return spec  # Our own check says what is wrong with it.
    spec = RLModuleSpec(**vars(spec))
    spec.check()
    default = given.get_default_rl_module_spec()
    if spec.module_class is None and (model := given.model.get("custom_model")):
        own = {"vf_share_layers": given.model_config.get("vf_share_layers", True), **given.model}
        module_class, options = given.old_model_spec(own | {"custom_model": model_class_of(model)})
        spec = replace(spec, module_class=module_class, model_config=options | spec.options())
    elif spec.module_class is None:
        spec = replace(spec, module_class=default.module_class, model_config=default.options() | spec.options())
    return given.adapted(spec.convolving_parts(given.model_config | spec.options()) if given[FOLDS] else spec)


def with_overrides(given: Any, *overrides: Any) -> Any:
    """A folded copy of the config, changed by each of `overrides` that is a dict or a config."""
    config = folded(given)
    for own in [own for own in overrides if isinstance(own, Mapping | core.AlgorithmConfig)]:
        config = folded(config.update_from_dict(own))
    return config


def changes_of(given: Any, overrides: Any) -> Any:
    """What overrides, given as a dict or a config, change of our settings."""
    if not isinstance(overrides, Mapping | core.AlgorithmConfig):
        return overrides or {}
    before, after = _plain_settings(folded(given)), _plain_settings(with_overrides(given, overrides))
    return {name: value for name, value in after.items() if name not in before or _differs(before[name], value)}


def _plain_settings(config: Any) -> dict[str, Any]:
    values = {name: config[name] for name in vars(config)} | _training(config) | config.core_settings()
    return {name: value for name, value in values.items() if name not in ("model", *config.not_applicable)}


def _differs(a: Any, b: Any) -> bool:
    return a is not b and repr(a) != repr(b)


def _modules(given: Any) -> dict[str, Any]:
    each: dict[str, Any] = {}
    common, whole = given.rl_module_spec or RLModuleSpec(), None
    if isinstance(common, rl_module.MultiRLModuleSpec):
        whole = common if getattr(common, "multi_rl_module_class", None) else None
        inner = common.rl_module_specs
        each, common = (dict(inner), RLModuleSpec()) if isinstance(inner, Mapping) else ({}, inner)
    policies = given.policies if given.is_multi_agent or not each else ()
    overrides = dict(given.algorithm_config_overrides_per_module)
    if given.use_league:
        if whole:
            refuse("self_play() with a MultiRLModule subclass", SHARING)
        return {"policies": None, "rl_module_spec": MultiRLModuleSpec({"main": module_spec(given, common), **each})}

    specs = {}
    for module_id in [*(policies or each or [DEFAULT_MODULE_ID]), *each]:
        spec, old = each.get(module_id, common), isinstance(policies, Mapping) and policies.get(module_id)
        changes = [given.algorithm_config_overrides_per_module.get(module_id)]
        if isinstance(old, rl_module.RLModuleSpec):
            spec = old
        elif old:
            translated("PolicySpec", "RLModuleSpec and algorithm_config_overrides_per_module")
            old = old if isinstance(old, PolicySpec) else PolicySpec(*old)
            spec = replace(spec, module_class=module_class_of(old.policy_class) or spec.module_class)
            changes.insert(0, old.config)
            spaces = {name: getattr(old, name) for name in ("observation_space", "action_space")}
            spec = replace(spec, **{name: space for name, space in spaces.items() if space is not None})
            overrides[module_id] = changes_of(given, old.config) | overrides.get(module_id, {})
        specs[module_id] = module_spec(with_overrides(given, *changes) if any(changes) else given, spec)
        if given.env_to_module_connector and isinstance(spec, rl_module.RLModuleSpec):
            specs[module_id].observation_space = None  # RLlib's is the one after the connectors, and ours before.
    if whole:
        members = [key for key in specs if key in (given.policies or specs)] or list(specs)
        specs = member_specs(whole, specs, members, given.model_config)
    return {
        "policies": list(specs),
        "rl_module_spec": MultiRLModuleSpec(specs),
        "algorithm_config_overrides_per_module": {key: changes_of(given, own) for key, own in overrides.items()},
    }


def _training(given: Any) -> dict[str, Any]:
    values = {"learner_class": given.learner_class or given.get_default_learner_class()}
    refuse_stand_in(values["learner_class"])
    values["grad_clip"] = given.grad_clip or None
    values |= {name: schedule for name in ("lr", "entropy_coeff") if (schedule := given.get(f"{name}_schedule"))}
    if given._torch_lr_scheduler_classes:
        values |= {"lr_schedulers": given._torch_lr_scheduler_classes, "lr_scheduler_interval": "update"}
    return values


def _workers(given: Any) -> dict[str, Any]:
    values = {
        "num_cpus_per_learner": 1 if given.num_cpus_per_learner == "auto" else given.num_cpus_per_learner or LEAST_CPUS,
        "num_cpus_per_env_runner": given.num_cpus_per_env_runner or LEAST_CPUS,
        "sample_timeout_s": given.sample_timeout_s or NO_DEADLINE_S,
    }
    if given.num_gpus and not given.num_gpus_per_learner:
        values["num_gpus_per_learner"] = min(given.num_gpus, 1)
        if given.num_gpus > 1 and not given.num_learners:
            values["num_learners"] = int(given.num_gpus)
            values["train_batch_size_per_learner"] = given.copy().learners(**values).train_batch_size_per_learner
    if given.evaluation_parallel_to_training and not given.evaluation_num_env_runners:
        no_effect("evaluation_parallel_to_training", "it needs evaluation_num_env_runners above 0")
        values["evaluation_parallel_to_training"] = False
    return values


def _callbacks(given: Any) -> dict[str, Any]:
    classes, functions = given.callbacks_class, given.callback_functions
    return {"callbacks_class": partial(dispatcher, classes, functions), "callback_functions": {}}


def _evaluation(given: Any) -> Any:
    """RLlib explores in evaluation unless told not to."""
    changes = changes_of(given, given.evaluation_config)
    if not isinstance(changes, dict):
        return changes
    for name in changes.keys() - {*EVALUATION_SETTINGS, "evaluation_config"}:
        no_effect(f"evaluation_config[{name!r}]", f"evaluation can change only {', '.join(EVALUATION_SETTINGS)}")
    values = {"explore": given.explore, "sample_timeout_s": given.evaluation_sample_timeout_s or NO_DEADLINE_S}
    values |= {name: value for name, value in changes.items() if name in EVALUATION_SETTINGS}
    if "policy_mapping_fn" in values:
        values["policy_mapping_fn"] = with_rllib_episode(values["policy_mapping_fn"])
    if values.keys() & {"callbacks_class", "callback_functions"}:
        values |= _callbacks(given.copy().update_from_dict(values))
    return values
