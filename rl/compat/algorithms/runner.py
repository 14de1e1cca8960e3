"""Our runner, with the attributes and hooks that RLlib's callbacks expect."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

import gymnasium as gym

from rl.compat.core.modules import MultiRLModule
from rl.compat.env.envs import EnvContext, create
from rl.compat.env.pipelines import EnvPipeline, load_states, states_of
from rl.compat.metrics import MetricsLogger
from rl.compat.old_stack.envs import BaseEnv, modernized
from rl.compat.old_stack.policy import FixedWeights, ModulePolicy
from rl.compat.refusals import missing_attribute, refuse
from rl.data.columns import DEFAULT_MODULE_ID
from rl.env.changes import Changes
from rl.env.registry import env_name
from rl.env.vector import EnvList
from rl.env_runners import env_runner as core
from rl.env_runners.config import EnvRunnerConfig
from rl.env_runners.envs import MultiAgentEnvs
from rl.errors import require_module

VectorMultiAgentEnv = MultiAgentEnvs
_STEPS = "num_env_steps_sampled_lifetime"


class Overlay:
    """The attributes of the first of some objects that has each."""

    def __init__(self, *layers: Any) -> None:
        self._layers = layers

    def __getattr__(self, name: str) -> Any:
        *first, last = vars(self).get("_layers") or [None]
        return getattr(next((layer for layer in first if hasattr(layer, name)), last), name)

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "_layers" and isinstance(self._layers[-1], core.EnvRunner):  # Callbacks keep things on their worker.
            setattr(self._layers[-1], name, value)
        else:
            vars(self)[name] = value


class _EnvFactory:
    def __init__(self, given: Any, own: EnvRunnerConfig, restarts: int) -> None:
        self._given, self._own, self._restarts = given, own, restarts
        self.__name__ = env_name(own.env)
        self.pipeline: EnvPipeline | None = None

    def __call__(self, context: Any) -> Any:
        adapt = partial(modernized, config=self._given)
        changes = replace(Changes.of(self._own), max_episode_steps=None, autoreset_mode=None)
        env = create(self._own.env, self.context(context.worker_index, context.vector_index), adapt, changes)
        if not self._given.env_to_module_connector or isinstance(env, gym.vector.VectorEnv):
            return env
        self.pipeline = self.pipeline or EnvPipeline(self._given.env_to_module_connector, env, self._own.explore)
        return self.pipeline.around(env)

    def context(self, worker_index: int, vector_index: int) -> EnvContext:
        count, again = self._given.num_env_runners, self._restarts > 0
        return EnvContext(self._own.env_config, worker_index, vector_index, False, count, again)


class EnvRunner(core.EnvRunner):
    """`given` is the config as the user wrote it."""

    def __init__(self, given: Any, own: Any, worker_index: int = 0, restarts: int = 0, *rest: Any) -> None:
        self._factory = _EnvFactory(given, own, restarts)
        is_plain = not (callable(own.env) or given.env_to_module_connector)
        # The factory applies these, since the connectors come after them.
        by_factory = {"env": self._factory, "atari_preprocessing": False, "wrappers": (), "text_observations": None}
        super().__init__(own if is_plain else replace(own, **by_factory), worker_index, restarts, *rest)
        self.config = Overlay(own, given)  # type: ignore[assignment]
        self.metrics = MetricsLogger(forwarding=True)
        if isinstance(self.env, EnvList):
            self.env = _as_vector_env(self.env.envs)
        self._call("on_environment_created", env=self.env, env_context=self._factory.context(worker_index, 0))
        if self._hooks.instances[0].has("on_sub_environment_created"):
            for index, env in enumerate(self.base_env.envs):
                context = self._factory.context(worker_index, index)
                self._call("on_sub_environment_created", sub_environment=env, env_context=context, env_index=index)

    @property
    def module(self) -> Any:
        own = super().module
        return MultiRLModule(own) if isinstance(own, dict) else own

    def module_connectors(self) -> Any:
        return self._factory.pipeline and self._factory.pipeline.for_modules

    def connector_states(self) -> dict[int, Any]:
        return states_of(self._pieces)

    def load_connector_states(self, states: Mapping[int, Any]) -> None:
        load_states(self._pieces, states)

    def merged_connector_states(self, by_runner: list[dict[int, Any]]) -> dict[int, Any]:
        """For the connectors that know how to merge theirs."""
        merged = {i: self._pieces[i].merge_states([own[i] for own in by_runner if i in own]) for i in by_runner[0]}
        return {index: state for index, state in merged.items() if state}

    def get_state(self, components: Any = None, **how: Any) -> dict[str, Any]:
        """With `components`, the weights and the connectors' states, as RLlib names them."""
        if components is None and not how:
            return super().get_state()
        return {"rl_module": self.module.get_state(), "env_to_module_connector": self.connector_states()}

    def set_state(self, state: Mapping[str, Any], env_steps: int | None = None) -> None:
        """Weights under `rl_module` change this runner's copies alone, until the learners publish newer ones."""
        if env_steps is not None:
            return super().set_state(state, env_steps)
        if unknown := state.keys() - {"rl_module", "env_to_module_connector", "weights_seq_no", _STEPS}:
            refuse(f"EnvRunner.set_state() with {min(unknown)!r}", "Give weights under 'rl_module'.")
        weights, modules = state.get("rl_module", {}), self.modules
        is_by_id = all(isinstance(value, Mapping) for value in weights.values())
        for key, own in (weights if is_by_id else {next(iter(modules)): weights}).items():
            require_module("rl_module", key, modules)
            modules[key].set_state(own)
        self.load_connector_states(state.get("env_to_module_connector", {}))

    @cached_property
    def base_env(self) -> BaseEnv:
        return BaseEnv(self.env)

    @cached_property
    def policy_map(self) -> Mapping[str, ModulePolicy]:
        return _Policies(self)

    @property
    def as_worker(self) -> Any:
        """As the old stack's worker, whose `env` is the first copy."""
        return Overlay(SimpleNamespace(env=next(iter(self.base_env.envs), self.base_env.vector_env)), self)

    def get_policy(self, policy_id: str = DEFAULT_MODULE_ID) -> ModulePolicy | None:
        return self.policy_map.get(policy_id)

    def foreach_env(self, func: Callable[[Any], Any]) -> list[Any]:
        return list(map(func, self.base_env.envs))

    def sample(self, *args: Any, **kwargs: Any) -> core.Fragment:
        return self._ended(super().sample(*args, **kwargs))

    def evaluate(self, *args: Any, **kwargs: Any) -> core.Fragment:
        return self._ended(super().evaluate(*args, **kwargs))

    def __getattr__(self, name: str) -> Any:
        raise missing_attribute("EnvRunner", name)

    @property
    def _pieces(self) -> list[Any]:
        return self._factory.pipeline.pieces if self._factory.pipeline else []

    def _ended(self, fragment: core.Fragment) -> core.Fragment:
        self._call("on_sample_end")
        fragment.metrics += self.metrics.drain()
        return fragment

    def _call(self, hook: str, **kwargs: Any) -> None:
        self._hooks.instances[0].call(hook, env_runner=self, metrics_logger=self.metrics, **kwargs)


SingleAgentEnvRunner = MultiAgentEnvRunner = RolloutWorker = EnvRunner


class _Policies(Mapping[str, ModulePolicy]):
    """A runner's modules as policies, each made when it is first asked for."""

    def __init__(self, runner: EnvRunner) -> None:
        self._runner, self._made = runner, dict[str, ModulePolicy]()

    def __getitem__(self, key: str) -> ModulePolicy:
        runner, module = self._runner, self._runner.modules[key]
        if key not in self._made or self._made[key].blueprint is not module.blueprint:
            self._made[key] = ModulePolicy(
                key,
                module.blueprint,
                runner.config,
                lambda: FixedWeights(module.get_state, runner.weight_versions[key]),
            )
        return self._made[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._runner.modules)

    def __len__(self) -> int:
        return len(self._runner.modules)


def _as_vector_env(envs: list[Any]) -> gym.vector.SyncVectorEnv:
    """Never stepped: it only offers Gymnasium's `call`, `set_attr` and the like."""
    makers: list[Any] = [lambda env=env: env for env in envs]
    shared, before = envs[0].metadata, dict(envs[0].metadata)
    view = gym.vector.SyncVectorEnv(makers, observation_mode="different")
    view.metadata = dict(shared)
    shared.clear()  # It has written its autoreset mode into metadata that all copies of the env's class share.
    shared.update(before)
    view.closed = True  # Or it would close the envs a second time.
    return view
