"""Our algorithm, built from RLlib's settings and answering to RLlib's calls."""

import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from rl import algorithms as core
from rl.checkpoint import classes
from rl.compat.algorithms import core_config, groups
from rl.compat.algorithms.config import AlgorithmConfig
from rl.compat.algorithms.runner import EnvRunner
from rl.compat.core.specs import RLModuleSpec
from rl.compat.env.episodes import with_rllib_episode
from rl.compat.metrics import MetricsLogger, Result
from rl.compat.paths import Saved, locate
from rl.compat.refusals import missing_attribute, refuse
from rl.compat.spellings import no_effect, translated
from rl.data.columns import DEFAULT_MODULE_ID
from rl.errors import refuse_unknown_hooks
from rl.policy import Policy
from rl.runtime import Runtime
from rl.training import assembly
from rl.training.module_registry import KEEP

# Ours, and those of RLlib's that we never call.
_HOOKS = (
    "train",
    "training_step",
    "get_state",
    "set_state",
    "step",
    "log_result",
    "save_checkpoint",
    "load_checkpoint",
)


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
        self._policies: dict[str, tuple[Policy, int]] = {}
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
        self.metrics.last_result = result = Result(super().train(), config=self._given, done=False)
        self._hooks.instances[0].call("on_train_result", algorithm=self, metrics_logger=self.metrics, result=result)
        return result

    def evaluate(self) -> dict[str, Any]:
        return Result(super().evaluate())

    def get_config(self) -> AlgorithmConfig:
        return self._given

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
        """The env's action. With `state` also the next one, which only this method understands, and an empty dict."""
        translated("compute_single_action", "rl.load_policy(checkpoint).act(observation)")
        for name in others.keys() - {"prev_action", "info"}:
            no_effect(f"compute_single_action({name}=...)", "the action is always the one for the env")
        module = self.get_module(policy_id)
        version = self.learner_group.handles[policy_id].version
        if self._policies.get(policy_id, (None, None))[1] != version:
            self._policies[policy_id] = Policy(module.blueprint, module.get_state(), self.config.seed), version
        policy, _ = self._policies[policy_id]
        if isinstance(state, dict) and state.keys() == policy.memory.keys():
            policy.memory = dict(state)
        elif state is not None:  # An initial state, in any form.
            policy.reset()
        explores = self.config.explore if explore is None else explore
        action = policy.act(observation, reward=prev_reward or 0.0, explore=explores)
        action = np.int64(action) if isinstance(action, int) else action
        return (action, dict(policy.memory), {}) if state is not None or full_fetch else action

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
        spec = core_config.module_spec(self._given, module_spec or RLModuleSpec())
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

    def set_policy_mapping_fn(self, mapping_fn: Any) -> None:
        super().set_policy_mapping_fn(with_rllib_episode(mapping_fn))

    def take_local_weights(self, module_ids: Collection[str] | None) -> None:
        """Publish the weights of `env_runner`'s modules, which the user may have changed."""
        modules = self.env_runner.modules
        self.set_weights({key: modules[key].get_state() for key in module_ids or modules})

    def get_state(self, components: Any = None, **how: Any) -> dict[str, Any]:
        """With `components`, only the weights, nested as in RLlib."""
        return (
            super().get_state() if components is None else {"learner_group": self.learner_group.get_state(components)}
        )

    def set_state(self, state: Mapping[str, Any]) -> None:
        """A whole state, or just weights under `learner_group/learner/rl_module`."""
        if "iteration" in state:
            super().set_state(state)
        elif state.keys() == {"learner_group"}:
            self.learner_group.set_state(state["learner_group"])
        else:
            refuse(f"set_state() with only {', '.join(state)}", "Give all of get_state(), or use set_weights().")

    def save_to_path(self, path: Any = None, **how: Any) -> str:
        for name in how:
            no_effect(f"save_to_path({name}=...)", "a checkpoint is whole, local, and in one format")
        return Saved(super().save_to_path(path or tempfile.mkdtemp(prefix="checkpoint-")))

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
        raise missing_attribute(type(self).__name__, name)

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
