"""Our algorithm, built from RLlib's settings and answering to RLlib's calls."""

import tempfile
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

from rl import algorithms as core
from rl.checkpoint import classes
from rl.checkpoint.checkpoint import Checkpoint
from rl.compat.algorithms import core_config, groups
from rl.compat.algorithms.config import AlgorithmConfig
from rl.compat.algorithms.runner import EnvRunner
from rl.compat.core.specs import RLModuleSpec
from rl.compat.core.whole_module import WHOLE
from rl.compat.env.episodes import with_rllib_episode
from rl.compat.metrics import MetricsLogger, Result
from rl.compat.old_stack import results
from rl.compat.old_stack.modules import named_as_in_module
from rl.compat.old_stack.policy import ModulePolicy, module_class_of
from rl.compat.paths import locate, save_as_rllib_would
from rl.compat.refusals import ALGORITHM_HOOKS, missing_attribute, refuse
from rl.compat.spellings import FOLDS, OLD_STACK_FLAG, no_effect, translated
from rl.data.columns import DEFAULT_MODULE_ID
from rl.errors import refuse_unknown_hooks, require_module
from rl.runtime import Runtime
from rl.training import assembly, saving
from rl.training.module_registry import KEEP

# Ours, and those of RLlib's that we never call.
_HOOKS = ("train", "training_step", "get_state", "set_state", *ALGORITHM_HOOKS)
# RLlib's other names for what we have.
_ALIASES = {
    "save_checkpoint": "save_to_path",
    "load_checkpoint": "restore_from_path",
    "step": "train",
    "compute_action": "compute_single_action",
    "evaluation_workers": "eval_env_runner_group",
    "_iteration": "iteration",
}


class Algorithm(core.Algorithm):
    """`config` is what the user wrote, and what checkpoints hold. The parts are built from `config.to_core()`."""

    metrics: MetricsLogger
    learner_group: Any
    default_config_class: ClassVar[type[AlgorithmConfig]] = AlgorithmConfig
    _runner_group_class, _learner_group_class = groups.EnvRunnerGroup, groups.LearnerGroup

    def __init__(self, config: Any = None, env: Any = None, logger_creator: Any = None) -> None:
        refuse_unknown_hooks(type(self), Algorithm, _HOOKS.__contains__)
        default = self.get_default_config()
        given = config.copy() if isinstance(config, type(default)) else default.update_from_dict(config or {})
        given.environment(env).algo_class = type(self)
        if logger_creator:
            no_effect("logger_creator", "only Tune and `rl train` write logs")
        self._given = given.copy(copy_frozen=True)
        self._local_runners: Any = None
        self._policies: dict[str, ModulePolicy] = {}
        super().__init__(given.to_core())

    @classmethod
    def get_default_config(cls) -> Any:
        return cls.default_config_class(cls)

    @classmethod
    def default_resource_request(cls, config: Any) -> Any:
        from rl.compat.algorithms.trainables import as_trainable

        return as_trainable(cls).default_resource_request(config)

    @property
    def training_iteration(self) -> int:
        return self.iteration

    @cached_property
    def logdir(self) -> str:
        """A folder for the script's own files, made when it is first asked for."""
        (parent := Path.home() / "ray_results").mkdir(exist_ok=True)
        return tempfile.mkdtemp(prefix=f"{type(self).__name__}_{time.strftime('%Y-%m-%d_%H-%M-%S')}_", dir=parent)

    @property
    def callbacks(self) -> Any:
        instances = self._hooks.instances[0].instances
        return instances[0] if len(instances) == 1 else instances

    @property
    def workers(self) -> Any:
        translated("Algorithm.workers", "env_runner_group")
        return self.env_runner_group

    @property
    def env_runner(self) -> Any:
        """With remote runners, one more that is made on first use, and never samples."""
        if not self.config.num_env_runners:
            return super().env_runner
        if self._local_runners is None:
            config = self._core.copy().env_runners(num_env_runners=0, num_envs_per_env_runner=1)
            self._local_runners = assembly.make_runner_group(config, self._runtime)
            self._exits.callback(self._local_runners.stop)
            self._local_runners.describe()
            self._modules.add_runner_group(self._local_runners)
        self.learner_group.broadcast_weights(self._local_runners)
        return self._local_runners.foreach_env_runner(lambda runner: runner)[0]

    @property
    def eval_env_runner(self) -> Any:
        group: Any = self.eval_env_runner_group
        return group.foreach_env_runner(lambda r: r)[0] if group and not group.num_remote_env_runners() else None

    def make_env_runner_group(self, runtime: Runtime, in_evaluation: bool) -> Any:
        with self._reading_core_config():
            group = super().make_env_runner_group(runtime, in_evaluation)
        if isinstance(group, groups.EnvRunnerGroup):  # BC and MARWIL read files.
            group.algorithm = self
            self._learn_connectors(group)
        return group

    def training_step(self) -> None:
        with self._reading_core_config():
            super().training_step()

    def train(self) -> dict[str, Any]:
        self.take_policy_edits()
        plain = super().train()
        plain["learners"][results.ALL_MODULES] = self._count_training(plain)
        old = results.of_sampling(plain, self.env_runner_group.recent_episodes) | results.of_training(plain)
        if "evaluation" in plain and self.eval_env_runner_group:
            old["evaluation"] = results.of_sampling(plain["evaluation"], self.eval_env_runner_group.recent_episodes)
        self.metrics.last_result = result = self._result(plain, old, config=self._given, **results.of_the_process())
        self._merge_connector_states()
        for key in self._policies.keys() & self.learner_group.blueprints.keys():
            self._policies[key].refresh()  # The script may hold on to a policy's model.
        self._hooks.instances[0].call("on_train_result", algorithm=self, metrics_logger=self.metrics, result=result)
        return result

    def evaluate(self) -> dict[str, Any]:
        self.take_policy_edits()
        if states := self._connector_states():
            self._give_connector_states(self._evaluator.runners(), states[:1])
        plain = super().evaluate()
        old = results.of_sampling(plain, self._evaluator.runners().recent_episodes)
        return self._result(plain, old, evaluation=Result(plain, old).with_old_keys())

    def get_config(self) -> AlgorithmConfig:
        return self._given

    @property
    def policy_map(self) -> dict[str, Any]:
        return {key: self.get_policy(key) for key in self.learner_group.blueprints}

    def get_policy(self, policy_id: str = DEFAULT_MODULE_ID) -> ModulePolicy | None:
        """That module with the methods of the old stack's `Policy`, or None if there is none."""
        if (blueprint := self.learner_group.blueprints.get(policy_id)) is None:
            return None
        if policy_id not in self._policies or self._policies[policy_id].blueprint is not blueprint:
            self._policies[policy_id] = ModulePolicy(
                policy_id,
                blueprint,
                self.config,
                lambda: self.learner_group.handles[policy_id],
                lambda weights: self.set_weights({policy_id: weights}),
            )
        return self._policies[policy_id]

    def take_policy_edits(self) -> None:
        """Publish the weights that the script has changed in a policy's `model`."""
        for key in self._policies.keys() & self.learner_group.blueprints.keys():
            self._policies[key].publish_edits()

    def export_policy_model(self, export_dir: Any, policy_id: str = DEFAULT_MODULE_ID, onnx: int | None = None) -> None:
        self._policy(policy_id).export_model(export_dir, onnx)

    def export_policy_checkpoint(self, export_dir: Any, policy_id: str = DEFAULT_MODULE_ID) -> None:
        self._policy(policy_id).export_checkpoint(export_dir)

    def compute_single_action(
        self,
        observation: Any,
        state: Any = None,
        *,
        prev_reward: float | None = None,
        policy_id: str = DEFAULT_MODULE_ID,
        explore: bool | None = None,
        full_fetch: bool = False,
        **others: Any,
    ) -> Any:
        """The env's action. With `state` or `full_fetch`, also the next state and the module's other outputs."""
        translated("compute_single_action", "rl.load_policy(checkpoint).act(observation)")
        for name in others.keys() - {"prev_action", "info"}:
            no_effect(f"compute_single_action({name}=...)", "the action is always the one for the env")
        policy = self._policy(policy_id)
        if state is None and not full_fetch:
            return policy.act(observation, prev_reward, others.get("info"), explore)
        return policy.decide(observation, state, prev_reward, others.get("info"), explore)[1:]

    def compute_actions(self, observations: Mapping[Any, Any], state: Any = None, **how: Any) -> Any:
        """`compute_single_action` by agent, for agents that share one policy."""
        found = {
            agent: self.compute_single_action(obs, None if state is None else state.get(agent, []), **how)
            for agent, obs in observations.items()
        }
        if state is None and not how.get("full_fetch"):
            return found
        return tuple({agent: outcome[part] for agent, outcome in found.items()} for part in range(3))

    def get_weights(self, module_ids: Collection[str] | None = None, policies: Any = None) -> dict[str, Any]:
        self.take_policy_edits()
        return super().get_weights(policies if module_ids is None else module_ids)

    def set_weights(self, weights: Mapping[str, Mapping[str, Any]]) -> None:
        blueprints = self.learner_group.blueprints
        if self._has_whole_module() and weights.keys() != blueprints.keys():
            refuse("Setting the weights of a part of a MultiRLModule subclass", "Give all that get_weights() gave.")
        super().set_weights({key: named_as_in_module(blueprints.get(key), own) for key, own in weights.items()})

    def add_module(
        self,
        module_id: str,
        module_spec: Any = None,
        *,
        config_overrides: Any = None,
        new_agent_to_module_mapping_fn: Any = None,
        new_should_module_be_updated: Any = None,
        **others: Any,
    ) -> None:
        if self._has_whole_module():
            refuse("Adding a module to a MultiRLModule subclass", "List it in the MultiRLModuleSpec from the start.")
        own = core_config.with_overrides(self._given, config_overrides)
        spec = core_config.module_spec(own, module_spec or RLModuleSpec())
        is_from_env = spec.observation_space in self.env_description.observation_spaces.values()
        if self._given.env_to_module_connector and not is_from_env:
            spec = replace(spec, observation_space=None)
        with self._reading_core_config():
            super().add_module(
                module_id,
                spec,
                config_overrides=core_config.changes_of(self._given, config_overrides),
                **_mapping_and_filter(new_agent_to_module_mapping_fn, new_should_module_be_updated, others),
            )
        self._load_from_spec(module_id, spec)

    def remove_module(
        self,
        module_id: str,
        *,
        new_agent_to_module_mapping_fn: Any = None,
        new_should_module_be_updated: Any = None,
        **others: Any,
    ) -> None:
        changes = _mapping_and_filter(new_agent_to_module_mapping_fn, new_should_module_be_updated, others)
        super().remove_module(module_id, **changes)

    def add_policy(
        self,
        policy_id: str,
        policy_cls: Any = None,
        *,
        observation_space: Any = None,
        action_space: Any = None,
        config: Any = None,
        policy_state: Any = None,
        policy_mapping_fn: Any = None,
        policies_to_train: Any = None,
    ) -> ModulePolicy:
        """`add_module` with the old stack's keywords."""
        self.add_module(
            policy_id,
            RLModuleSpec(module_class_of(policy_cls), observation_space, action_space),
            config_overrides=config,
            new_agent_to_module_mapping_fn=policy_mapping_fn,
            new_should_module_be_updated=policies_to_train,
        )
        if policy_state:
            self._policy(policy_id).set_state(policy_state)
        return self._policy(policy_id)

    def remove_policy(self, policy_id: str, *, policy_mapping_fn: Any = None, policies_to_train: Any = None) -> None:
        self.remove_module(
            policy_id, new_agent_to_module_mapping_fn=policy_mapping_fn, new_should_module_be_updated=policies_to_train
        )

    def set_policy_mapping_fn(self, mapping_fn: Any) -> None:
        super().set_policy_mapping_fn(with_rllib_episode(mapping_fn))

    def take_local_weights(self, module_ids: Collection[str] | None) -> None:
        """Publish the weights of `env_runner`'s modules, which the user may have changed."""
        modules = self.env_runner.modules
        self.set_weights({key: modules[key].get_state() for key in module_ids or modules})

    def get_state(self, components: Any = None, **how: Any) -> dict[str, Any]:
        """With `components`, only the weights, nested as in RLlib."""
        self.take_policy_edits()
        if components is not None:
            return {"learner_group": self.learner_group.get_state(components)}
        return super().get_state() | {"env_to_module_connectors": self._connector_states()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """A whole state, or just weights under `learner_group/learner/rl_module`."""
        if "iteration" in state:
            super().set_state(state)
            if states := state.get("env_to_module_connectors"):
                self._give_connector_states(self.env_runner_group, states)
        elif state.keys() == {"learner_group"}:
            self.learner_group.set_state(state["learner_group"])
        else:
            refuse(f"set_state() with only {', '.join(state)}", "Give all of get_state(), or use set_weights().")

    def save_to_path(self, path: Any = None, **how: Any) -> str:
        for name in how:
            no_effect(f"save_to_path({name}=...)", "a checkpoint is whole, local, and in one format")
        path = path or tempfile.mkdtemp(prefix="checkpoint-")
        return save_as_rllib_would(super().save_to_path, path, self.learner_group.blueprints)

    def save(self, checkpoint_dir: Any = None) -> str:
        return self.save_to_path(checkpoint_dir)

    def restore_from_path(self, path: Any, *, component: str | None = None, trust: bool = True) -> None:
        """It trusts the checkpoint, as RLlib does. A path or `component` that leads to modules loads only those."""
        folder, inside = locate(path)
        into = locate(component)[1] if component else inside
        if into is None:
            if component:
                refuse(f"Restoring only {component!r}", "Restore all, or learner_group/learner/rl_module/<id>.")
            super().restore_from_path(folder, trust=trust)
        for module_id in () if into is None else into or self.learner_group.blueprints:
            self.load_module(folder, inside[0] if inside else module_id, into=module_id)

    def restore(self, checkpoint_path: Any, *, trust: bool = True) -> None:
        self.restore_from_path(checkpoint_path, trust=trust)

    @classmethod
    def from_checkpoint(cls, path: Any, *, trust: bool = True, **overrides: Any) -> Any:
        """It trusts the checkpoint, as RLlib does."""
        folder = locate(path)[0]
        if classes.is_built_in(cls):  # rl.compat.PPO also opens the checkpoints of rl.PPO, as that class.
            own = next(base for base in cls.__mro__ if not base.__module__.startswith("rl.compat."))
            return own.from_checkpoint(folder, trust=trust, **overrides)  # type: ignore[attr-defined]
        return super().from_checkpoint(folder, trust=trust, **overrides)

    def cleanup(self) -> None:
        self.stop()

    def __getattr__(self, name: str) -> Any:
        if name in _ALIASES:
            return getattr(self, _ALIASES[name])
        raise missing_attribute(type(self).__name__, name)

    def _policy(self, policy_id: str) -> Any:
        require_module("policy_id", policy_id, self.learner_group.blueprints)
        return self.get_policy(policy_id)

    def _config_with_old_networks(self, saved: Checkpoint) -> Any:
        names = saved.keys("config")
        is_old = OLD_STACK_FLAG in names and not (FOLDS in names and saved.object("config", FOLDS))
        changes = {FOLDS: False} if is_old and self._given[FOLDS] else {}
        return saving.config_with_old_networks(saved, self._given, self._modules, **changes)

    def _has_whole_module(self) -> bool:
        return any(WHOLE in blueprint.model_config for blueprint in self.learner_group.blueprints.values())

    def _result(self, plain: dict[str, Any], old: dict[str, Any], **unlisted: Any) -> Result:
        """A script for the old stack may also print its old keys, or loop over them."""
        result = Result(plain, old, **unlisted)
        return Result(result.with_old_keys(), **unlisted) if self._given.is_old_stack else result

    def _count_training(self, result: Mapping[str, Any]) -> dict[str, int]:
        """The figures of `learners/__all_modules__`. Their totals are kept by the metrics, and so in checkpoints."""
        counts = results.steps_trained(result, self.env_description.is_multi_agent)
        for name, count in list(counts.items()):
            key = "learners", results.ALL_MODULES, f"{name}_lifetime"
            self.metrics.log_value(key, count, reduce="lifetime_sum")
            counts[key[-1]] = self.metrics.peek(key)
        return counts

    def _connector_states(self) -> list[dict[int, Any]]:
        """Each runner's, or nothing if no connector of the user's has a state."""
        if not (self._given.env_to_module_connector and isinstance(self.env_runner_group, groups.EnvRunnerGroup)):
            return []
        states = self.env_runner_group.foreach_env_runner(EnvRunner.connector_states)
        return states if any(states) else []

    def _give_connector_states(self, group: Any, states: list[dict[int, Any]]) -> None:
        group.foreach_env_runner(partial(_load_own_share, states))

    def _merge_connector_states(self) -> None:
        states = self._connector_states() if self.config.num_env_runners else []
        if merged := states and self.env_runner.merged_connector_states(states):
            self.env_runner.load_connector_states(merged)
            self._give_connector_states(self.env_runner_group, [merged])

    def _assemble(self, config: Any) -> None:
        self._core, self.metrics = config, MetricsLogger()
        super()._assemble(config)
        self.learner_group.algorithm = self
        self.config = self._given
        for module_id, spec in config.rl_module_spec.rl_module_specs.items():
            self._load_from_spec(module_id, spec)

    @contextmanager
    def _reading_core_config(self) -> Iterator[None]:
        shown, self.config = self.config, self._core
        try:
            yield
        finally:
            self.config = shown

    def _learn_connectors(self, group: Any) -> None:
        connectors = self._core.env_to_module_connector
        with ExitStack() as on_failure:
            on_failure.callback(group.stop)
            if connectors.factory and connectors.found is None:
                connectors.found = group.foreach_env_runner(EnvRunner.module_connectors)[0]
            on_failure.pop_all()

    def _load_from_spec(self, module_id: str, spec: Any) -> None:
        if getattr(spec, "load_state_path", None):
            folder, inside = locate(spec.load_state_path)
            self.load_module(folder, inside[0] if inside else None, into=module_id)


def _load_own_share(states: list[dict[int, Any]], runner: EnvRunner) -> None:
    runner.load_connector_states(states[max(0, runner.worker_index - 1) % len(states)])


def _mapping_and_filter(mapping_fn: Any, module_filter: Any, others: Mapping[str, Any]) -> dict[str, Any]:
    """In RLlib, a filter of None keeps the present one."""
    places = {name: value for name, value in others.items() if name.startswith(("add_to_", "remove_from_"))}
    for name in [name for name, value in places.items() if not value]:
        no_effect(f"{name}=False", "the learners and all runners have the same modules")
    return {
        "new_agent_to_module_mapping_fn": with_rllib_episode(mapping_fn),
        "new_should_module_be_updated": KEEP if module_filter is None else module_filter,
        **{name: value for name, value in others.items() if name not in places},
    }
