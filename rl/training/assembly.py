"""Giving each part its share of the config, and its place to run."""

from collections.abc import Mapping
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from rl.config.config import Config
from rl.core.learner import LearnerGroup
from rl.core.learner.learner_group import checked_filter
from rl.core.learner.settings import Settings
from rl.core.rl_module.spec import Blueprint, RLModuleSpec
from rl.env.episode import MappingFn
from rl.env.registry import resolve
from rl.env_runners.config import EnvRunnerConfig
from rl.env_runners.env_runner import EnvRunner
from rl.env_runners.env_runner_group import EnvRunnerGroup
from rl.env_runners.envs import EnvDescription
from rl.env_runners.pool import PoolConfig
from rl.errors import require_module
from rl.ops.seeding import derive_seed
from rl.runtime import LocalRuntime, Resources, Runtime, runtime_for
from rl.training.agent_spaces import AgentSpaces
from rl.training.blueprints import blueprint_for, default_mapping, model_config, module_specs

ConfigType = TypeVar("ConfigType", bound=Config)


def remote_workers(config: Config) -> list[Resources]:
    """Every worker that this config runs on Ray."""
    evaluation = evaluation_config(config)
    return (
        [_learner_resources(config)] * config.num_learners
        + [_runner_resources(config, False)] * config.num_env_runners
        + [_runner_resources(evaluation, True)] * evaluation.num_env_runners
    )


def evaluation_config(config: ConfigType) -> ConfigType:
    per_runner = -(-config.evaluation_duration // max(1, config.evaluation_num_env_runners))
    if config.evaluation_duration_unit == "timesteps":  # Spread over many envs, only short episodes would end.
        per_runner = 1
    own = {
        "explore": False,
        "output": None,
        "num_env_runners": config.evaluation_num_env_runners,
        "num_envs_per_env_runner": min(config.num_envs_per_env_runner, per_runner),
    }
    return config.copy().update_from_dict(own | (config.evaluation_config or {}))


def make_runner_group(
    config: Config, remote: Runtime, in_evaluation: bool = False, group_class: type[EnvRunnerGroup] = EnvRunnerGroup
) -> EnvRunnerGroup:
    return group_class(
        remote if config.num_env_runners else LocalRuntime(),
        _runner_config(config, in_evaluation),
        pool_config(config, in_evaluation),
        rollout_fragment_length=config.rollout_fragment_length,
        max_lag=config.max_lag,
        metrics_num_episodes_for_smoothing=None if in_evaluation else config.metrics_num_episodes_for_smoothing,
        runner_class=config.runner_class,
    )


def pool_config(config: Config, in_evaluation: bool) -> PoolConfig:
    pool: PoolConfig = share_of(config, PoolConfig, resources=_runner_resources(config, in_evaluation))
    return pool


def describe_env(config: Config, with_state: bool = False, close: bool = True) -> EnvDescription:
    """The spaces of the config's env, of which one copy is made for this."""
    runner: EnvRunner = (config.runner_class or EnvRunner)(
        replace(_runner_config(config, False), num_envs_per_env_runner=1)
    )
    try:
        return runner.describe(with_state)
    finally:
        if close:
            runner.close()


def plan_modules(
    config: Config, specs: Mapping[str, RLModuleSpec], env: EnvDescription
) -> tuple[MappingFn, dict[str, Blueprint]]:
    """Who plays which module in `env`, and how each module is built."""
    if not env.is_multi_agent and len(specs) > 1:
        raise ValueError(
            f"{'self_play()' if config.use_league else 'policies'} needs a multi-agent env, and this one has "
            "one agent. Drop it, or wrap the env with rl.make_multi_agent."
        )
    mapping_fn = config.policy_mapping_fn or default_mapping(specs)
    agents = AgentSpaces(env, mapping_fn)
    return mapping_fn, {key: blueprint_for(config, key, spec, env, agents) for key, spec in specs.items()}


def make_learner_group(
    config: Config, remote: Runtime, blueprints: Mapping[str, Blueprint], group_class: type[LearnerGroup] = LearnerGroup
) -> LearnerGroup:
    learner_class: Any = config.learner_class or config.default_learner_class
    return group_class(
        remote if config.num_learners else LocalRuntime(),
        _learner_resources(config),
        learner_class,
        learner_settings(config),
        blueprints,
        checked_filter("policies_to_train", config.policies_to_train, blueprints),
    )


def learner_settings(config: Config) -> Settings:
    """All values but those that hold the user's env or callbacks, which a learner should not have to import."""
    users_code = ("env", "callbacks_class", "callback_functions", "evaluation_config", "custom_evaluation_function")
    left_out = (*users_code, "algo_class", "_frozen")
    values = {name: value for name, value in vars(config).items() if name not in left_out + config.driver_only}
    if config.seed is None:  # Several learners must start from the same weights, and make the same draws.
        values["seed"] = derive_seed(None)
    return Settings({**values, "total_train_batch_size": config.total_train_batch_size})


def needs_env_state(config: Config, specs: Mapping[str, RLModuleSpec]) -> bool:
    return any(model_config(config, module_id, spec).get("centralized_critic") for module_id, spec in specs.items())


def callback_classes(config: Config) -> list[Any]:
    given = config.callbacks_class
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def standalone_learner_group(config: Config, env: Any, spaces: Mapping[str, Any] | None) -> LearnerGroup:
    if spaces and not config.policies and not hasattr(config.rl_module_spec, "rl_module_specs"):
        config.policies = list(spaces)
    config.validate()
    specs = module_specs(config)
    for module_id, (observation_space, action_space) in (spaces or {}).items():
        require_module("spaces", module_id, specs)
        specs[module_id] = replace(specs[module_id], observation_space=observation_space, action_space=action_space)
    description = EnvDescription({}, {})
    if any(spec.observation_space is None or spec.action_space is None for spec in specs.values()):
        is_instance = env is not None and not isinstance(env, str) and not callable(env)
        config.environment((lambda: env) if is_instance else env)
        description = describe_env(config, needs_env_state(config, specs), close=not is_instance)
    agents = AgentSpaces(description, config.policy_mapping_fn or default_mapping(specs))
    blueprints = {key: blueprint_for(config, key, spec, description, agents) for key, spec in specs.items()}
    runtime = runtime_for([_learner_resources(config)] * config.num_learners, config.placement_timeout_s)
    try:
        group = make_learner_group(config, runtime, blueprints)
    except BaseException:
        runtime.close()
        raise
    group.on_stop = runtime.close
    return group


def _runner_config(config: Config, in_evaluation: bool) -> EnvRunnerConfig:
    env, callbacks = resolve(config.env), callback_classes(config)
    if config.output:
        from rl.offline.recording import Recording  # It imports pyarrow.

        callbacks.append(partial(Recording, Path(config.output).expanduser().absolute()))
    return share_of(config, EnvRunnerConfig, env=env, callbacks=callbacks, in_evaluation=in_evaluation)


def share_of(config: Config, part: Any, **others: Any) -> Any:
    """The dataclass `part`, with each field from `others` or else from the setting of its name."""
    return part(**{field.name: config[field.name] for field in fields(part) if field.name not in others}, **others)


def _learner_resources(config: Config) -> Resources:
    return Resources("learner", config.num_cpus_per_learner, config.num_gpus_per_learner)


def _runner_resources(config: Config, in_evaluation: bool) -> Resources:
    role = "evaluation runner" if in_evaluation else "env runner"
    return Resources(role, config.num_cpus_per_env_runner, config.num_gpus_per_env_runner)
