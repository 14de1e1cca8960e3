"""Checks of a config's values that look at more than one setting's type."""

from collections.abc import Mapping
from typing import Any

from rl.callbacks import HOOKS
from rl.config.config import Config
from rl.core.learner import Learner
from rl.errors import require_mapping_fn, suggest

EVALUATION_SETTINGS = (
    "env",
    "env_config",
    "explore",
    "num_envs_per_env_runner",
    "num_cpus_per_env_runner",
    "num_gpus_per_env_runner",
    "gym_env_vectorize_mode",
    "sample_timeout_s",
    "policy_mapping_fn",
    "callbacks_class",
    "callback_functions",
    "seed",
    "output",
    "input_",
)


def check_combinations(config: Config) -> None:
    """Refuse what a setting's type cannot express."""
    defaults = {name: declared.default for name, declared in config._all_settings().items()}
    for module_id, overrides in config.algorithm_config_overrides_per_module.items():
        check_module_overrides(config, module_id, overrides)
    _check_overrides(config, "evaluation_config", config.evaluation_config or {}, EVALUATION_SETTINGS)

    learner = config.learner_class or config.default_learner_class
    if not (isinstance(learner, type) and issubclass(learner, Learner)):
        raise TypeError(f"learner_class is {learner!r}. Give a subclass of rl.Learner, such as one of rl.PPOLearner.")
    if config.num_learners > 1 and 0 < config.num_gpus_per_learner <= 0.5:
        raise ValueError(
            f"num_gpus_per_learner={config.num_gpus_per_learner:g} lets several learners share a GPU, which NCCL "
            "refuses. Give each a whole one, or set num_learners=1."
        )
    if config.policy_mapping_fn:
        require_mapping_fn("policy_mapping_fn", config.policy_mapping_fn)
    for name, function in config.callback_functions.items():
        if name not in HOOKS or not callable(function):
            raise ValueError(
                f"callbacks({name}=...) needs a hook's name and a function.{suggest(name, HOOKS, 'Hooks')}"
            )
    chose_minibatch = config.minibatch_size not in (None, defaults["minibatch_size"])
    if chose_minibatch and config["minibatch_size"] > config.train_batch_size_per_learner:
        raise ValueError(
            f"minibatch_size={config.minibatch_size} is more than train_batch_size_per_learner="
            f"{config.train_batch_size_per_learner}. Lower the one or raise the other."
        )
    if config.evaluation_parallel_to_training and not config.evaluation_num_env_runners:
        raise ValueError("evaluation_parallel_to_training needs another process. Set evaluation_num_env_runners=1.")
    for name in "torch_compile_learner_dynamo_backend", "torch_compile_learner_dynamo_mode":
        if not config.torch_compile_learner and config[name] != defaults[name]:
            raise ValueError(f"{name} has no effect without torch_compile_learner=True. Set that, or drop {name}.")
    for name in "mixed_precision", "torch_compile_learner":
        if config["compile"] is True and config[name]:
            raise ValueError(f"compile=True cannot be combined with {name}=True. Drop one of them.")
    if config.use_league and (config.policies or config.policy_mapping_fn or config.policies_to_train is not None):
        raise ValueError(
            "self_play() chooses the modules, the mapping and what is trained. Drop policies, policy_mapping_fn "
            "and policies_to_train, or write your own league with add_module."
        )


def check_module_overrides(config: Config, module_id: str, overrides: Any) -> None:
    declared = config.declared_settings()
    shared = {name for name, setting in declared.items() if not setting.per_module} | {
        "algo_class",
        "_frozen",
    }
    _check_overrides(config, f"The overrides of {module_id!r}", overrides, [n for n in vars(config) if n not in shared])


def _check_overrides(config: Config, owner: str, overrides: Any, allowed: Any) -> None:
    if not isinstance(overrides, Mapping):
        raise TypeError(f"{owner} must be a dict of settings, such as {{'lr': 1e-4}}, not {overrides!r}.")
    for name in overrides:
        if name not in allowed:
            raise ValueError(f"{owner} cannot set {name!r}.{suggest(name, allowed, 'It can set')}")
    changed, declared = config.copy().update_from_dict(overrides), config.declared_settings()
    for name in overrides.keys() & declared.keys():
        declared[name].check(name, changed[name])
