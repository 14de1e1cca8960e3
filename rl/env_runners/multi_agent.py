"""Collecting from multi-agent envs: one forward pass per module and step."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from rl.core.rl_module.actor import Memory
from rl.core.rl_module.rl_module import Columnar
from rl.data import tree
from rl.data.batch import Batch
from rl.data.columns import Columns
from rl.env.episode import EpisodeSummary, MappingFn, MultiAgentEpisode, reported_in
from rl.env.joint_state import JointState
from rl.env.multi_agent_env import MultiAgentEnv, PerAgent
from rl.env.spaces import stacker
from rl.env.vector import check_reset, threads_of
from rl.env_runners.collector import Collector, EpisodeHook, sampler_of
from rl.env_runners.module_sampler import ModuleSampler
from rl.errors import BadEnvData

NO_INFO: dict[str, Any] = {}


class SubEnv:
    """An env and its running episode."""

    def __init__(self, index: int, env: MultiAgentEnv) -> None:
        self.index, self.env = index, env
        self.episode: MultiAgentEpisode
        self.samplers: dict[str, ModuleSampler] = {}
        self.agents: dict[Any, Agent] = {}
        self.actions: PerAgent = {}
        self.joint: JointState | None = None
        self.state: Any = None

    def use(self, samplers: dict[str, ModuleSampler]) -> None:
        self.samplers = samplers
        if any(sampler.actor.blueprint.state_space is not None for sampler in samplers.values()):
            self.joint = JointState(self.env)

    def samplers_in_play(self) -> list[ModuleSampler]:
        module_ids = [*self.episode.modules.values(), *self.episode.promised.values()]
        return [self.samplers[module_id] for module_id in module_ids if module_id in self.samplers]


class Agent:
    """An agent in an episode. Its last row gathers `reward` until its next turn or its end."""

    __slots__ = ("agent_id", "info", "memory", "obs", "reward", "sampler", "stream", "sub_env")

    def __init__(self, sub_env: SubEnv, agent_id: Any, stream: int | None = None) -> None:
        self.sub_env, self.agent_id = sub_env, agent_id
        self.sampler = sampler_of(sub_env.samplers, sub_env.episode.module_for(agent_id))
        self.stream = self.sampler.recorder.open(sub_env.episode.id_, agent_id) if stream is None else stream
        self.memory = self.sampler.actor.initial_memory(1) if self.sampler.actor.has_memory else {}
        self.reward = 0.0
        self.obs: Any = None
        self.info = NO_INFO


class MultiAgentCollector(Collector):
    def __init__(
        self,
        envs: Sequence[MultiAgentEnv],
        seeds: Sequence[int],
        rng: np.random.Generator,
        hook: EpisodeHook | None,
        record_infos: bool,
        worker_index: int,
    ) -> None:
        super().__init__(rng, hook, record_infos)
        self._sub_envs = [SubEnv(index, env) for index, env in enumerate(envs)]
        self._threads = threads_of(envs)
        self._ready: dict[ModuleSampler, Any] = {}  # The agents that act next, with their streams, inputs and memory.
        self.reseed(seeds)
        self.first_infos = list(self.first_resets[0][1].values())
        self.first_agents = list(self.first_resets[0][0])
        self._started = worker_index << 32

    def reseed(self, seeds: Sequence[int]) -> None:
        self.first_resets = {t.index: check_reset(t.env.reset(seed=seed)) for t, seed in zip(self._sub_envs, seeds)}

    def remap(self, samplers: dict[str, ModuleSampler], mapping_fn: MappingFn) -> None:
        if self.playing and mapping_fn != self.mapping_fn:
            for sub_env in self._playing:
                sub_env.episode.promise_modules(MultiAgentEnv.agent_ids(sub_env.env))
        super().remap(samplers, mapping_fn)

    def start(self) -> None:
        self._due: dict[ModuleSampler, list[Agent]] = defaultdict(list)
        self._paid: dict[ModuleSampler, list[Any]] = defaultdict(list)  # Streams and their rewards, in turns.
        self._used: dict[ModuleSampler, None] = {}
        self._playing = [sub_env for sub_env in self._sub_envs if self.may_start(sub_env.index)]
        self.playing = len(self._playing)
        for sub_env in self._playing:
            self._begin(sub_env)
        self._observe_due()

    def step(self) -> int:
        for sampler, (agents, streams, inputs, memory) in self._ready.items():
            t = [agent.sub_env.episode.env_t for agent in agents]
            infos = [agent.info for agent in agents] if self._record_infos else None
            actions = sampler.act(streams, inputs, memory, t, infos)
            for agent, action in zip(agents, tree.unstack(actions)):
                agent.sub_env.actions[agent.agent_id] = action
                agent.reward = 0.0
            if memory:
                for row, agent in enumerate(agents):
                    agent.memory = tree.take(memory, slice(row, row + 1))
        steps = self.playing
        with self._threads:
            self._playing = [sub_env for sub_env in self._playing if self._step_env(sub_env)]
        self.playing = len(self._playing)
        self._observe_due()
        return steps

    def truncate(self, length: float) -> None:
        if not (over := [sub_env for sub_env in self._playing if sub_env.episode.env_t >= length]):
            return
        for sampler, (agents, streams, inputs, memory) in list(self._ready.items()):
            ends = np.array([agent.sub_env in over for agent in agents])
            if ends.any():
                sampler.recorder.add_finals(np.array(streams)[ends], tree.take(inputs, ends))
            agents = [agent for agent in agents if agent.sub_env not in over]
            self._ready[sampler] = agents, [agent.stream for agent in agents], *tree.take((inputs, memory), ~ends)
        self._ready = {sampler: ready for sampler, ready in self._ready.items() if ready[0]}
        for sub_env in over:
            for agent in sub_env.agents.values():
                agent.sampler.recorder.close(agent.stream, False)
            sub_env.episode.is_truncated = True
            self._end(sub_env)
            self._playing.remove(sub_env)
        self.playing = len(self._playing)

    def cut(self, limit: int | None) -> dict[ModuleSampler, Batch]:
        for sampler, paid in self._paid.items():
            sampler.recorder.add_rewards(np.array(paid[::2]), np.array(paid[1::2], np.float64))
        self._paid.clear()
        batches = {
            sampler: sampler.recorder.cut(self._ready[sampler][1:3] if sampler in self._ready else None)
            for sampler in self._used
        }
        self._used = {agent.sampler: None for sub_env in self._playing for agent in sub_env.agents.values()}
        return {sampler: batch for sampler, batch in batches.items() if batch}

    def deciding_envs(self, sampler: ModuleSampler) -> list[MultiAgentEnv]:
        """The env of each row that `sampler` acts on next."""
        return [agent.sub_env.env for agent in self._ready[sampler][0]]

    def samplers_in_play(self) -> list[ModuleSampler]:
        return [sampler for sub_env in self._playing for sampler in sub_env.samplers_in_play()] if self.playing else []

    def get_state(self, samplers: list[ModuleSampler]) -> dict[str, Any]:
        def of_sub_env(sub_env: SubEnv) -> dict[str, Any]:
            return {
                "episode": sub_env.episode.get_state(),
                "lanes": list(map(samplers.index, sub_env.samplers_in_play())),
                "joint_state": sub_env.state,
                "seats": {
                    agent_id: (agent.stream, agent.memory, agent.reward, agent.info if self._record_infos else NO_INFO)
                    for agent_id, agent in sub_env.agents.items()
                },
            }

        state = {**super().get_state(samplers), "first_resets": self.first_resets, "started": self._started}
        if self.playing:
            state["tables"] = {sub_env.index: of_sub_env(sub_env) for sub_env in self._playing}
            state["ready"] = {
                samplers.index(sampler): ([(agent.sub_env.index, agent.agent_id) for agent in agents], *rest)
                for sampler, (agents, *rest) in self._ready.items()
            }
        return state

    def set_state(self, state: Mapping[str, Any], samplers: list[ModuleSampler]) -> None:
        super().set_state(state, samplers)
        self.first_resets, self._started = state["first_resets"], state["started"]
        self._due, self._paid, self._playing = defaultdict(list), defaultdict(list), []
        for index, saved in state.get("tables", {}).items():
            sub_env = self._sub_envs[index]
            sub_env.use(self.samplers | {samplers[place].module_id: samplers[place] for place in saved["lanes"]})
            sub_env.episode = MultiAgentEpisode.from_state(saved["episode"], self.mapping_fn)
            sub_env.state, sub_env.agents, sub_env.actions = saved["joint_state"], {}, {}
            for agent_id, (stream, *rest) in saved["seats"].items():
                agent = sub_env.agents[agent_id] = Agent(sub_env, agent_id, stream)
                agent.memory, agent.reward, agent.info = rest
            self._playing.append(sub_env)
        self._used = {agent.sampler: None for sub_env in self._playing for agent in sub_env.agents.values()}
        self._ready = {
            samplers[place]: ([self._sub_envs[index].agents[agent_id] for index, agent_id in agents], *rest)
            for place, (agents, *rest) in state.get("ready", {}).items()
        }

    def _begin(self, sub_env: SubEnv) -> None:
        episode = sub_env.episode = MultiAgentEpisode(self._new_episode_id(), self.mapping_fn, self._started)
        self._started += 1
        if sub_env.samplers is not self.samplers:
            sub_env.use(self.samplers)
        sub_env.agents, sub_env.actions = {}, {}
        if self._hook:
            self._hook("on_episode_created", episode, sub_env.index)
        obs, infos = self.first_resets.pop(sub_env.index, None) or sub_env.env.reset()
        if sub_env.joint:
            sub_env.state = sub_env.joint.update(None, obs)
        for agent_id, seen in obs.items():
            self._give_turn(sub_env, agent_id, seen, infos.get(agent_id, NO_INFO))
        if self._hook:
            episode.extend({}, obs, {}, {}, infos)
            self._hook("on_episode_start", episode, sub_env.index)

    def _step_env(self, sub_env: SubEnv) -> bool:
        """Step one env, and return whether it plays on."""
        actions, sub_env.actions = sub_env.actions, {}
        return self._record(sub_env, actions, sub_env.env.step(dict(actions) if self._hook else actions))

    def _record(self, sub_env: SubEnv, actions: PerAgent, outcome: Sequence[PerAgent]) -> bool:
        """Take in what an env's step returned, and return whether the env plays on."""
        episode, agents = sub_env.episode, sub_env.agents
        obs, rewards, terminateds, truncateds, infos = outcome
        episode.env_t += 1
        if sub_env.joint:
            sub_env.state = sub_env.joint.update(sub_env.state, obs)
        for agent_id, reward in rewards.items():
            episode.returns[agent_id] = episode.returns.get(agent_id, 0.0) + float(reward)
            if agent_id in agents:
                agents[agent_id].reward += float(reward)

        all_terminated = terminateds.get("__all__")
        over = all_terminated or truncateds.get("__all__")
        leaving: Any = ()
        if over or any(terminateds.values()) or any(truncateds.values()):
            leaving = [
                agent_id
                for agent_id in {**agents, **obs}
                if over or terminateds.get(agent_id) or truncateds.get(agent_id)
            ]
            for agent_id in leaving:
                if agent_id in agents:
                    terminated = bool(all_terminated or terminateds.get(agent_id))
                    self._leave(agents.pop(agent_id), terminated, obs.get(agent_id), infos.get(agent_id, NO_INFO))
            if not (over or agents or "__all__" in terminateds or "__all__" in truncateds) and set(obs) <= set(leaving):
                raise BadEnvData("Every agent is done, but terminateds has no '__all__'. Set it to end the episode.")
        for agent_id, seen in obs.items():
            if agent_id not in leaving:
                self._give_turn(sub_env, agent_id, seen, infos.get(agent_id, NO_INFO))

        if self._hook:
            episode.extend(actions, obs, rewards, terminateds, infos)
            episode.is_terminated, episode.is_truncated = (
                bool(all_terminated),
                bool(over and not all_terminated),
            )
            self._hook("on_episode_step", episode, sub_env.index)
        return self._end(sub_env, infos) if over else True

    def _end(self, sub_env: SubEnv, infos: PerAgent = NO_INFO) -> bool:
        episode = sub_env.episode
        returns = dict.fromkeys(episode.modules, 0.0) | episode.returns
        modules = {agent_id: episode.module_for(agent_id) for agent_id in returns}
        each = [reported_in(info) for info in infos.values() if isinstance(info, dict)]
        reported = {key: fmean(own[key] for own in each if key in own) for key in {key for own in each for key in own}}
        self.finished.append(EpisodeSummary(episode.get_return(), len(episode), returns, modules, reported))
        if self._hook:
            self._hook("on_episode_end", episode, sub_env.index)
        if again := self.may_start(sub_env.index):
            self._begin(sub_env)
        return again

    def _give_turn(self, sub_env: SubEnv, agent_id: Any, obs: Any, info: dict[str, Any]) -> None:
        agent = sub_env.agents.get(agent_id)
        if agent is None:
            agent = sub_env.agents[agent_id] = Agent(sub_env, agent_id)
            self._used[agent.sampler] = None
        else:
            self._paid[agent.sampler] += agent.stream, agent.reward
        agent.obs, agent.info = obs, info
        self._due[agent.sampler].append(agent)

    def _leave(self, agent: Agent, terminated: bool, obs: Any, info: dict[str, Any]) -> None:
        sampler = agent.sampler
        if terminated or obs is not None:
            self._paid[sampler] += agent.stream, agent.reward
        if obs is not None:
            agent.obs, agent.info = obs, info  # At once: the env may write its next reset into the same array.
            try:
                sampler.recorder.add_finals([agent.stream], self._observe(sampler, [agent])[0])
            except (BadEnvData, TypeError, LookupError):
                if not terminated:  # What an env shows as it terminates need not be an observation.
                    raise
        sampler.recorder.close(agent.stream, terminated)

    def _observe_due(self) -> None:
        self._ready = {
            sampler: (agents, [agent.stream for agent in agents], *self._observe(sampler, agents))
            for sampler, agents in self._due.items()
        }
        self._due = defaultdict(list)

    def _observe(self, sampler: ModuleSampler, agents: list[Agent]) -> tuple[Columnar, Memory]:
        actor = sampler.actor
        memory = tree.concat([agent.memory for agent in agents]) if actor.has_memory else {}
        obs, infos = actor.stack([agent.obs for agent in agents]), [agent.info for agent in agents]
        inputs = actor.observe(obs, [agent.reward for agent in agents], infos, memory)
        if (space := actor.blueprint.state_space) is not None:
            inputs[Columns.ENV_STATE] = stacker(space)([agent.sub_env.state for agent in agents])
        return inputs, memory
