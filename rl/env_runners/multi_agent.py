"""Collecting from multi-agent envs: one seat per env and agent, and one forward pass per module and step."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rl.core.rl_module.actor import Memory
from rl.core.rl_module.rl_module import Columnar
from rl.data import tree
from rl.data.batch import Batch
from rl.data.columns import Columns
from rl.env.episode import EpisodeSummary, MappingFn, MultiAgentEpisode
from rl.env.joint_state import JointState
from rl.env.multi_agent_env import MultiAgentEnv, PerAgent
from rl.env.spaces import stacker
from rl.env.vector import check_reset
from rl.env_runners.collector import Collector, EpisodeHook, lane_of
from rl.env_runners.lane import Lane
from rl.errors import BadEnvData

NO_INFO: dict[str, Any] = {}


class Table:
    """An env and its running episode."""

    def __init__(self, index: int, env: MultiAgentEnv) -> None:
        self.index, self.env = index, env
        self.episode: MultiAgentEpisode
        self.lanes: dict[str, Lane] = {}
        self.seats: dict[Any, Seat] = {}
        self.actions: PerAgent = {}
        self.joint: JointState | None = None
        self.state: Any = None

    def use(self, lanes: dict[str, Lane]) -> None:
        self.lanes = lanes
        if any(lane.actor.blueprint.state_space is not None for lane in lanes.values()):
            self.joint = JointState(self.env)

    def lanes_in_play(self) -> list[Lane]:
        module_ids = [*self.episode.modules.values(), *self.episode.promised.values()]
        return [self.lanes[module_id] for module_id in module_ids if module_id in self.lanes]


class Seat:
    """An agent in an episode. Its last row gathers `reward` until its next turn or its end."""

    __slots__ = ("agent", "info", "lane", "memory", "obs", "reward", "stream", "table")

    def __init__(self, table: Table, agent: Any, stream: int | None = None) -> None:
        self.table, self.agent = table, agent
        self.lane = lane_of(table.lanes, table.episode.module_for(agent))
        self.stream = self.lane.recorder.open(table.episode.id_, agent) if stream is None else stream
        self.memory = self.lane.actor.initial_memory(1) if self.lane.actor.has_memory else {}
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
        self._tables = [Table(index, env) for index, env in enumerate(envs)]
        self._ready: dict[Lane, Any] = {}  # The seats that act next, with their streams, inputs and memory.
        self.reseed(seeds)
        self.first_infos = list(self.first_resets[0][1].values())
        self.first_agents = list(self.first_resets[0][0])
        self._started = worker_index << 32

    def reseed(self, seeds: Sequence[int]) -> None:
        self.first_resets = {t.index: check_reset(t.env.reset(seed=seed)) for t, seed in zip(self._tables, seeds)}

    def remap(self, lanes: dict[str, Lane], mapping_fn: MappingFn) -> None:
        if self.playing and mapping_fn != self.mapping_fn:
            for table in self._playing:
                table.episode.promise_modules(MultiAgentEnv.agent_ids(table.env))
        super().remap(lanes, mapping_fn)

    def start(self) -> None:
        self._due: dict[Lane, list[Seat]] = defaultdict(list)
        self._paid: dict[Lane, list[Any]] = defaultdict(list)  # Streams and their rewards, in turns.
        self._used: dict[Lane, None] = {}
        self._playing = [table for table in self._tables if self.may_start(table.index)]
        self.playing = len(self._playing)
        for table in self._playing:
            self._begin(table)
        self._observe_due()

    def step(self) -> int:
        for lane, (seats, streams, inputs, memory) in self._ready.items():
            t = [seat.table.episode.env_t for seat in seats]
            infos = [seat.info for seat in seats] if self._record_infos else None
            actions = lane.act(streams, inputs, memory, t, infos)
            for seat, action in zip(seats, tree.unstack(actions)):
                seat.table.actions[seat.agent] = action
                seat.reward = 0.0
            if memory:
                for row, seat in enumerate(seats):
                    seat.memory = tree.take(memory, slice(row, row + 1))
        steps = self.playing
        self._playing = [table for table in self._playing if self._step_env(table)]
        self.playing = len(self._playing)
        self._observe_due()
        return steps

    def cut(self, limit: int | None) -> dict[Lane, Batch]:
        for lane, paid in self._paid.items():
            lane.recorder.add_rewards(np.array(paid[::2]), np.array(paid[1::2], np.float64))
        self._paid.clear()
        batches = {
            lane: lane.recorder.cut(self._ready[lane][1:3] if lane in self._ready else None) for lane in self._used
        }
        self._used = {seat.lane: None for table in self._playing for seat in table.seats.values()}
        return {lane: batch for lane, batch in batches.items() if batch}

    def lanes_in_play(self) -> list[Lane]:
        return [lane for table in self._playing for lane in table.lanes_in_play()] if self.playing else []

    def get_state(self, lanes: list[Lane]) -> dict[str, Any]:
        def of_table(table: Table) -> dict[str, Any]:
            return {
                "episode": table.episode.get_state(),
                "lanes": list(map(lanes.index, table.lanes_in_play())),
                "joint_state": table.state,
                "seats": {
                    agent: (seat.stream, seat.memory, seat.reward, seat.info if self._record_infos else NO_INFO)
                    for agent, seat in table.seats.items()
                },
            }

        state = {**super().get_state(lanes), "first_resets": self.first_resets, "started": self._started}
        if self.playing:
            state["tables"] = {table.index: of_table(table) for table in self._playing}
            state["ready"] = {
                lanes.index(lane): ([(seat.table.index, seat.agent) for seat in seats], *rest)
                for lane, (seats, *rest) in self._ready.items()
            }
        return state

    def set_state(self, state: Mapping[str, Any], lanes: list[Lane]) -> None:
        super().set_state(state, lanes)
        self.first_resets, self._started = state["first_resets"], state["started"]
        self._due, self._paid, self._playing = defaultdict(list), defaultdict(list), []
        for index, saved in state.get("tables", {}).items():
            table = self._tables[index]
            table.use(self.lanes | {lanes[place].module_id: lanes[place] for place in saved["lanes"]})
            table.episode = MultiAgentEpisode.from_state(saved["episode"], self.mapping_fn)
            table.state, table.seats, table.actions = saved["joint_state"], {}, {}
            for agent, (stream, *rest) in saved["seats"].items():
                seat = table.seats[agent] = Seat(table, agent, stream)
                seat.memory, seat.reward, seat.info = rest
            self._playing.append(table)
        self._used = {seat.lane: None for table in self._playing for seat in table.seats.values()}
        self._ready = {
            lanes[place]: ([self._tables[index].seats[agent] for index, agent in seats], *rest)
            for place, (seats, *rest) in state.get("ready", {}).items()
        }

    def _begin(self, table: Table) -> None:
        episode = table.episode = MultiAgentEpisode(self._new_episode_id(), self.mapping_fn, self._started)
        self._started += 1
        if table.lanes is not self.lanes:
            table.use(self.lanes)
        table.seats, table.actions = {}, {}
        if self._hook:
            self._hook("on_episode_created", episode, table.index)
        obs, infos = self.first_resets.pop(table.index, None) or table.env.reset()
        if table.joint:
            table.state = table.joint.update(None, obs)
        for agent, seen in obs.items():
            self._give_turn(table, agent, seen, infos.get(agent, NO_INFO))
        if self._hook:
            episode.extend({}, obs, {}, {}, infos)
            self._hook("on_episode_start", episode, table.index)

    def _step_env(self, table: Table) -> bool:
        """Step one env, and return whether it plays on."""
        actions, table.actions = table.actions, {}
        return self._record(table, actions, table.env.step(dict(actions) if self._hook else actions))

    def _record(self, table: Table, actions: PerAgent, outcome: Sequence[PerAgent]) -> bool:
        """Take in what an env's step returned, and return whether the env plays on."""
        episode, seats = table.episode, table.seats
        obs, rewards, terminateds, truncateds, infos = outcome
        episode.env_t += 1
        if table.joint:
            table.state = table.joint.update(table.state, obs)
        for agent, reward in rewards.items():
            episode.returns[agent] = episode.returns.get(agent, 0.0) + float(reward)
            if agent in seats:
                seats[agent].reward += float(reward)

        all_terminated = terminateds.get("__all__")
        over = all_terminated or truncateds.get("__all__")
        leaving: Any = ()
        if over or any(terminateds.values()) or any(truncateds.values()):
            leaving = [agent for agent in {**seats, **obs} if over or terminateds.get(agent) or truncateds.get(agent)]
            for agent in leaving:
                if agent in seats:
                    terminated = bool(all_terminated or terminateds.get(agent))
                    self._leave(seats.pop(agent), terminated, obs.get(agent), infos.get(agent, NO_INFO))
            if not (over or seats or "__all__" in terminateds or "__all__" in truncateds) and set(obs) <= set(leaving):
                raise BadEnvData("Every agent is done, but terminateds has no '__all__'. Set it to end the episode.")
        for agent, seen in obs.items():
            if agent not in leaving:
                self._give_turn(table, agent, seen, infos.get(agent, NO_INFO))

        if self._hook:
            episode.extend(actions, obs, rewards, terminateds, infos)
            episode.is_terminated, episode.is_truncated = (
                bool(all_terminated),
                bool(over and not all_terminated),
            )
            self._hook("on_episode_step", episode, table.index)
        return self._end(table) if over else True

    def _end(self, table: Table) -> bool:
        episode = table.episode
        returns = dict.fromkeys(episode.modules, 0.0) | episode.returns
        modules = {agent: episode.module_for(agent) for agent in returns}
        self.finished.append(EpisodeSummary(episode.get_return(), len(episode), returns, modules))
        if self._hook:
            self._hook("on_episode_end", episode, table.index)
        if again := self.may_start(table.index):
            self._begin(table)
        return again

    def _give_turn(self, table: Table, agent: Any, obs: Any, info: dict[str, Any]) -> None:
        seat = table.seats.get(agent)
        if seat is None:
            seat = table.seats[agent] = Seat(table, agent)
            self._used[seat.lane] = None
        else:
            self._paid[seat.lane] += seat.stream, seat.reward
        seat.obs, seat.info = obs, info
        self._due[seat.lane].append(seat)

    def _leave(self, seat: Seat, terminated: bool, obs: Any, info: dict[str, Any]) -> None:
        lane = seat.lane
        if terminated or obs is not None:
            self._paid[lane] += seat.stream, seat.reward
        if obs is not None and (not terminated or lane.actor.connectors):
            seat.obs, seat.info = obs, info  # At once: the env may write its next reset into the same array.
            lane.recorder.add_finals([seat.stream], self._observe(lane, [seat])[0])
        lane.recorder.close(seat.stream, terminated)

    def _observe_due(self) -> None:
        self._ready = {
            lane: (seats, [seat.stream for seat in seats], *self._observe(lane, seats))
            for lane, seats in self._due.items()
        }
        self._due = defaultdict(list)

    def _observe(self, lane: Lane, seats: list[Seat]) -> tuple[Columnar, Memory]:
        actor = lane.actor
        memory = tree.concat([seat.memory for seat in seats]) if actor.has_memory else {}
        obs, infos = actor.stack([seat.obs for seat in seats]), [seat.info for seat in seats]
        inputs = actor.observe(obs, [seat.reward for seat in seats], infos, memory)
        if (space := actor.blueprint.state_space) is not None:
            inputs[Columns.ENV_STATE] = stacker(space)([seat.table.state for seat in seats])
        return inputs, memory
