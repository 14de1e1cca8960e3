"""What an `EnvRunner` holds: envs, modules and random streams, and the state of those."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rl.callbacks import Hooks
from rl.core.rl_module.rl_module import RLModule
from rl.core.rl_module.spec import Blueprint
from rl.data.columns import Columns
from rl.data.recorder import Recorder
from rl.env.classic_control import ClassicControl
from rl.env.episode import MappingFn
from rl.env.joint_state import JointState
from rl.env.multi_agent_env import MultiAgentEnv
from rl.env.turns import takes_turns
from rl.env.vector import EnvList, GymVector
from rl.env_runners import resuming
from rl.env_runners.collector import Collector
from rl.env_runners.config import EnvRunnerConfig
from rl.env_runners.envs import EnvDescription, MultiAgentEnvs, make_envs
from rl.env_runners.lane import Lane
from rl.env_runners.multi_agent import MultiAgentCollector
from rl.env_runners.single_agent import SingleAgentCollector
from rl.env_runners.turn_based import TurnCollector
from rl.metrics import MetricsLogger
from rl.ops.seeding import derive_seed, seed_globals
from rl.runtime import LocalRuntime, Ref
from rl.runtime.devices import device_for
from rl.weights import WeightsHandle


class RunnerSetup:
    def __init__(
        self,
        config: EnvRunnerConfig,
        worker_index: int = 0,
        restarts: int = 0,
        share: Callable[[Any], Ref] = LocalRuntime.share,
    ) -> None:
        self.config, self.worker_index, self._share = config, worker_index, share
        self.metrics = MetricsLogger(forwarding=True)
        self._seed = self._first_seed = derive_seed(config.seed, "runner", config.in_evaluation, worker_index, restarts)
        if worker_index and config.seed is not None:
            seed_globals(self._seed)
        self.device = device_for("num_gpus_per_env_runner", config.num_gpus_per_env_runner)
        self._hooks = Hooks(config.callbacks, config.callback_functions)
        hook = self._fire if self._hooks.watch_episodes() else None
        self._envs = envs = make_envs(
            config.env,
            config.env_config,
            config.num_envs_per_env_runner,
            config.gym_env_vectorize_mode,
            worker_index,
            want_single_envs=bool(hook) or config.in_evaluation or config.batch_mode == "complete_episodes",
        )
        self.env: Any = envs.env if isinstance(envs, GymVector) else envs
        self.num_envs = envs.num_envs
        self._surplus = 0
        self._settings = resuming.describe_settings(
            config.env,
            config.env_config,
            self.num_envs,
            next(kind for kind in (EnvList, GymVector, MultiAgentEnvs) if isinstance(envs, kind)),
            config.batch_mode,
            config.record_infos,
            bool(hook),
            config.seed,
        )
        rest = self._env_seeds(), np.random.default_rng(derive_seed(self._seed, "episodes")), hook, config.record_infos
        try:
            self._collector: Collector
            if isinstance(envs, MultiAgentEnvs):
                kind = TurnCollector if all(map(takes_turns, envs.envs)) else MultiAgentCollector
                self._collector = kind(envs.envs, *rest, worker_index)
            else:
                self._collector = SingleAgentCollector(envs, *rest)
        except BaseException:
            self.close()
            raise

    @property
    def modules(self) -> dict[str, RLModule]:
        """This runner's copy of each module."""
        return {module_id: lane.actor.module for module_id, lane in self._collector.lanes.items()}

    @property
    def module(self) -> Any:
        """As in RLlib: the module of a single-agent env, and `modules` for a multi-agent env."""
        return self.modules if isinstance(self._envs, MultiAgentEnvs) else next(iter(self.modules.values()))

    @property
    def weight_versions(self) -> dict[str, int]:
        """The version of each module that it acts with."""
        return {module_id: lane.version for module_id, lane in self._collector.lanes.items()}

    def describe(self, with_state: bool = False) -> EnvDescription:
        """The env's spaces and, `with_state`, that of a centralised critic's input."""
        envs, collector = self._envs, self._collector
        masked = any(isinstance(info, dict) and Columns.ACTION_MASK in info for info in collector.first_infos)
        if not isinstance(envs, MultiAgentEnvs):
            return EnvDescription(
                {None: envs.observation_space}, {None: envs.action_space}, masked, None, self.num_envs
            )
        assert isinstance(collector, MultiAgentCollector)
        env = envs.envs[0]
        agents = MultiAgentEnv.agent_ids(env) or collector.first_agents
        return EnvDescription(
            {agent: env.get_observation_space(agent) for agent in agents},
            {agent: env.get_action_space(agent) for agent in agents},
            masked,
            JointState(env).space if with_state else None,
            self.num_envs,
        )

    def set_modules(
        self,
        added: Mapping[str, Blueprint],
        removed: Sequence[str],
        mapping_fn: MappingFn,
        weights: Sequence[WeightsHandle],
    ) -> None:
        """Change the modules and the mapping for the episodes that start from now on."""
        lanes = {key: lane for key, lane in self._collector.lanes.items() if key not in removed}
        for key, blueprint in added.items():
            lanes[key] = Lane(key, blueprint, derive_seed(self._seed, "module", key), self.device)
        self._collector.remap(lanes, mapping_fn)
        self.load_weights(weights)

    def load_weights(self, handles: Sequence[WeightsHandle]) -> None:
        """Fetch these versions, and act with them from now on."""
        for handle in handles:
            self._collector.lanes[handle.key].load(handle)

    def get_state(self) -> dict[str, Any]:
        """The episodes under way and every random stream, if the envs' states can be had."""
        state = resuming.capture(self._collector, self._each_env(), self._settings)
        if isinstance(self._envs, ClassicControl):
            state["batched"] = self._envs.is_batched
        return {**state, "seed": self._seed, "surplus": self._surplus}

    def set_state(self, state: Mapping[str, Any], env_steps: int) -> None:
        """Go on from `state`, or else with new episodes, from streams that the run has not used up to `env_steps`."""
        if resuming.resume(self._collector, self._each_env(), self._settings, state):
            if isinstance(self._envs, ClassicControl):
                self._envs.reload(batched=state.get("batched", True))
            self._seed, self._surplus = state["seed"], state["surplus"]
            return
        self._abandon()
        self._seed = derive_seed(self._first_seed, "resumed", env_steps)
        self._collector.rng = np.random.default_rng(derive_seed(self._seed, "episodes"))
        self._collector.reseed(self._env_seeds())
        for key, lane in self._collector.lanes.items():
            lane.actor.rng.bit_generator.state = np.random.PCG64(derive_seed(self._seed, "module", key)).state

    def close(self) -> None:
        """Close each env."""
        try:
            self._hooks.fire("on_env_runner_stop", env_runner=self)
        finally:
            self._envs.close()

    def _each_env(self) -> list[Any]:
        envs = self._envs
        if isinstance(envs, ClassicControl):
            return envs.store()
        return [envs.env] if isinstance(envs, GymVector) else envs.envs

    def _env_seeds(self) -> list[int]:
        return [derive_seed(self._seed, "env", index) for index in range(self.num_envs)]

    def _abandon(self) -> None:
        self._collector.playing = self._surplus = 0
        for lane in self._collector.lanes.values():
            lane.recorder = Recorder()

    def _fire(self, name: str, episode: Any, env_index: int) -> None:
        for hook in self._hooks[name]:
            hook(
                episode=episode,
                env_runner=self,
                metrics_logger=self.metrics,
                env=self.env,
                env_index=env_index,
                rl_module=self.module,
            )
