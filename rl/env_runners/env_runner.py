"""Envs and modules in one process, turning out batches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rl.callbacks import Hooks
from rl.core.rl_module.rl_module import RLModule
from rl.core.rl_module.spec import Blueprint
from rl.data.batch import Batch
from rl.data.columns import Columns
from rl.data.recorder import Recorder
from rl.data.samples import Samples
from rl.env.changes import Changes
from rl.env.classic_control import ClassicControl
from rl.env.episode import EpisodeSummary, MappingFn
from rl.env.external import ExternalEnv
from rl.env.joint_state import JointState
from rl.env.multi_agent_env import MultiAgentEnv
from rl.env.turns import takes_turns
from rl.env.vector import EnvList, GymVector
from rl.env_runners import evaluation, resuming
from rl.env_runners.collector import Collector
from rl.env_runners.config import EnvRunnerConfig
from rl.env_runners.envs import EnvDescription, MultiAgentEnvs, call_each, how_it_is_stepped, make_envs
from rl.env_runners.external import ExternalCollector
from rl.env_runners.grouped import GroupCollector
from rl.env_runners.lives import LivesCollector
from rl.env_runners.module_sampler import ModuleSampler, clip_rewards, require_finite
from rl.env_runners.multi_agent import MultiAgentCollector
from rl.env_runners.single_agent import SingleAgentCollector
from rl.env_runners.turn_based import TurnCollector
from rl.metrics import Entry, MetricsLogger
from rl.ops.seeding import derive_seed, seed_globals
from rl.runtime import LocalRuntime, Ref
from rl.runtime.devices import device_for
from rl.runtime.threads import threads_for
from rl.weights import WeightsHandle


@dataclass
class Fragment:
    """What one request to a runner brings back. The batches themselves stay behind references."""

    samples: Samples
    episodes: list[EpisodeSummary]
    metrics: list[Entry]


class EnvRunner:
    """Steps envs with its own copy of each module. `worker_index` is 0 in process, and counts from 1 on Ray."""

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
        want_single_envs = bool(hook) or config.in_evaluation or config.batch_mode == "complete_episodes"
        envs, self._warnings = make_envs(config, worker_index, derive_seed(self._seed, "env", 0), want_single_envs)
        self._envs = envs
        self.env: Any = envs.env if isinstance(envs, GymVector) else envs
        self.num_envs = envs.num_envs
        self._surplus = 0
        self._settings = resuming.describe_settings(
            config.env,
            config.env_config,
            self.num_envs,
            next(kind for kind in (EnvList, GymVector, MultiAgentEnvs, ExternalEnv) if isinstance(envs, kind)),
            config.batch_mode,
            config.record_infos,
            bool(hook),
            config.seed,
            *Changes.of(config).given().items(),
            *["terminal_on_life_loss"] * config.terminal_on_life_loss,
        )
        rest = self._env_seeds(), np.random.default_rng(derive_seed(self._seed, "episodes")), hook, config.record_infos
        try:
            self._collector: Collector
            if config.terminal_on_life_loss:
                if isinstance(envs, MultiAgentEnvs | ExternalEnv):
                    raise ValueError("terminal_on_life_loss is for single-agent envs that we step. Drop it.")
                self._collector = LivesCollector(envs, *rest)
            elif isinstance(envs, ExternalEnv):
                self._collector = ExternalCollector(envs, *rest)
            elif isinstance(envs, MultiAgentEnvs) and envs.group:
                self._collector = GroupCollector(envs.group, *rest, worker_index)
            elif isinstance(envs, MultiAgentEnvs):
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
        return {module_id: sampler.actor.module for module_id, sampler in self._collector.samplers.items()}

    @property
    def module(self) -> Any:
        """As in RLlib: the module of a single-agent env, and `modules` for a multi-agent env."""
        return self.modules if isinstance(self._envs, MultiAgentEnvs) else next(iter(self.modules.values()))

    @property
    def weight_versions(self) -> dict[str, int]:
        """The version of each module that it acts with."""
        return {module_id: sampler.version for module_id, sampler in self._collector.samplers.items()}

    def sample(self, num_timesteps: int) -> Fragment:
        """Take `num_timesteps` env steps: exactly with one agent, and at least with several or whole episodes."""
        return self._run(self._sample, num_timesteps, training=True)

    def evaluate(self, num_episodes: int) -> Fragment:
        """Play exactly `num_episodes` new episodes, or that many steps if `evaluation_duration_unit` says so."""
        return self._run(self._evaluate, num_episodes, training=False)

    def describe(self, with_state: bool = False) -> EnvDescription:
        """The env's spaces and, `with_state`, that of a centralised critic's input."""
        envs, collector = self._envs, self._collector
        notes = self._warnings, how_it_is_stepped(envs)
        masked = any(isinstance(info, dict) and Columns.ACTION_MASK in info for info in collector.first_infos)
        if not isinstance(envs, MultiAgentEnvs):
            return EnvDescription(
                {None: envs.observation_space}, {None: envs.action_space}, masked, None, self.num_envs, *notes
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
            *notes,
        )

    def call_envs(self, method: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of each copy of the env, under any wrappers, and return the results."""
        return call_each(self._envs, method, args, kwargs)

    def set_modules(
        self,
        added: Mapping[str, Blueprint],
        removed: Sequence[str],
        mapping_fn: MappingFn,
        weights: Sequence[WeightsHandle],
    ) -> None:
        """Change the modules and the mapping for the episodes that start from now on."""
        samplers = {key: sampler for key, sampler in self._collector.samplers.items() if key not in removed}
        for key, blueprint in added.items():
            samplers[key] = ModuleSampler(key, blueprint, derive_seed(self._seed, "module", key), self.device)
        self._collector.remap(samplers, mapping_fn)
        self.load_weights(weights)

    def load_weights(self, handles: Sequence[WeightsHandle]) -> None:
        """Fetch these versions, and act with them from now on."""
        for handle in handles:
            self._collector.samplers[handle.key].load(handle)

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
        for key, sampler in self._collector.samplers.items():
            sampler.actor.rng.bit_generator.state = np.random.PCG64(derive_seed(self._seed, "module", key)).state

    def close(self) -> None:
        """Close each env."""
        try:
            self._hooks.fire("on_env_runner_stop", env_runner=self)
        finally:
            self._envs.close()

    def _run(self, work: Callable[[int], Samples], size: int, training: bool) -> Fragment:
        collector, cost = self._collector, 0
        for sampler in collector.samplers.values():
            sampler.actor.prepare(self.config.explore, training)
            cost = max(cost, sampler.cost)
        try:
            with threads_for(cost * self.num_envs):
                samples = work(size)
        except BaseException:
            self._abandon()  # Half a step cannot be continued.
            raise
        episodes, collector.finished = collector.finished, []
        return Fragment(samples, episodes, self.metrics.drain())

    def _sample(self, num_timesteps: int) -> Samples:
        collector, whole = self._collector, self.config.batch_mode == "complete_episodes"
        steps = self._surplus
        collector.may_start = lambda _: not whole or steps < num_timesteps
        while steps < num_timesteps or (whole and collector.playing):
            if not collector.playing:
                collector.start()
            steps += collector.step()
        exact = not whole and isinstance(collector, SingleAgentCollector)
        self._surplus = steps - num_timesteps if exact else 0
        samples = Samples(env_steps=steps - self._surplus)
        for sampler, batch in self._cut(samples.env_steps).items():
            if collector.samplers.get(sampler.module_id) is sampler:  # A removed module only finishes its episodes.
                if self.config.clip_rewards:
                    clip_rewards(batch, self.config.clip_rewards)
                sampler.deliver(batch, samples, self._share)
        return samples

    def _evaluate(self, duration: int) -> Samples:
        self._abandon()
        steps, cut = evaluation.play(self._collector, self.config, self.num_envs, duration, lambda: self._cut(None))
        self._abandon()
        self.metrics.log_value("num_episodes_cut", cut, reduce="sum")
        return Samples(env_steps=steps)

    def _cut(self, limit: int | None) -> dict[ModuleSampler, Batch]:
        batches = self._collector.cut(limit)
        for batch in batches.values():
            require_finite(batch, self.config.env)
        return batches

    def _each_env(self) -> list[Any]:
        envs = self._envs
        if isinstance(envs, ClassicControl):
            return envs.store()
        return [envs.env] if isinstance(envs, GymVector) else envs.envs

    def _env_seeds(self) -> list[int]:
        return [derive_seed(self._seed, "env", index) for index in range(self.num_envs)]

    def _abandon(self) -> None:
        self._collector.playing = self._surplus = 0
        for sampler in self._collector.samplers.values():
            sampler.recorder = Recorder()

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
