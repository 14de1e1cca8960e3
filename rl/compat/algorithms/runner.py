"""Our runner, with the attributes and hooks that RLlib's callbacks expect."""

from dataclasses import replace
from typing import Any

import gymnasium as gym

from rl.compat.core.modules import MultiRLModule
from rl.compat.env.envs import EnvContext, create
from rl.compat.env.pipelines import EnvPipeline
from rl.compat.metrics import MetricsLogger
from rl.compat.refusals import missing_attribute
from rl.env.registry import env_name
from rl.env.vector import EnvList
from rl.env_runners import env_runner as core
from rl.env_runners.config import EnvRunnerConfig
from rl.env_runners.envs import MultiAgentEnvs

VectorMultiAgentEnv = MultiAgentEnvs


class Overlay:
    """The attributes of the first of some objects that has each."""

    def __init__(self, *layers: Any) -> None:
        self._layers = layers

    def __getattr__(self, name: str) -> Any:
        *first, last = vars(self).get("_layers") or [None]
        return getattr(next((layer for layer in first if hasattr(layer, name)), last), name)

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)


class _EnvFactory:
    def __init__(self, given: Any, own: EnvRunnerConfig, restarts: int) -> None:
        self._given, self._own, self._restarts = given, own, restarts
        self.__name__ = env_name(own.env)
        self.pipeline: EnvPipeline | None = None

    def __call__(self, context: Any) -> Any:
        env = create(self._own.env, self.context(context.worker_index, context.vector_index))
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
        is_plain = isinstance(own.env, gym.envs.registration.EnvSpec) and not given.env_to_module_connector
        super().__init__(own if is_plain else replace(own, env=self._factory), worker_index, restarts, *rest)
        self.config = Overlay(own, given)  # type: ignore[assignment]
        self.metrics = MetricsLogger(forwarding=True)
        if isinstance(self.env, EnvList):
            self.env = _as_vector_env(self.env.envs)
        self._call("on_environment_created", env=self.env, env_context=self._factory.context(worker_index, 0))

    @property
    def module(self) -> Any:
        own = super().module
        return MultiRLModule(own) if isinstance(own, dict) else own

    def module_connectors(self) -> Any:
        return self._factory.pipeline and self._factory.pipeline.for_modules

    def sample(self, *args: Any, **kwargs: Any) -> core.Fragment:
        return self._ended(super().sample(*args, **kwargs))

    def evaluate(self, *args: Any, **kwargs: Any) -> core.Fragment:
        return self._ended(super().evaluate(*args, **kwargs))

    def __getattr__(self, name: str) -> Any:
        raise missing_attribute("EnvRunner", name)

    def _ended(self, fragment: core.Fragment) -> core.Fragment:
        self._call("on_sample_end")
        fragment.metrics += self.metrics.drain()
        return fragment

    def _call(self, hook: str, **kwargs: Any) -> None:
        self._hooks.instances[0].call(hook, env_runner=self, metrics_logger=self.metrics, **kwargs)


SingleAgentEnvRunner = MultiAgentEnvRunner = EnvRunner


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
