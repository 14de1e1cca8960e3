"""Collecting from a single-agent vector env: one slot per env, and arrays that stay whole."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rl.core.rl_module.actor import Memory
from rl.data import tree
from rl.data.batch import Batch
from rl.data.recorder import NO_STREAM
from rl.data.tree import Tree
from rl.env.episode import EpisodeSummary, SingleAgentEpisode, reported_in
from rl.env.infos import NO_FINAL_OBSERVATION, Infos, replace_infos
from rl.env.vector import Vector
from rl.env_runners.collector import Collector, EpisodeHook
from rl.env_runners.module_sampler import ModuleSampler

_UNDER_WAY = ("streams", "t", "returns", "resetting", "paused", "memory", "inputs")
_ONE, _ALL = np.array(1), slice(None)  # NumPy would convert a Python number at every step.


class SingleAgentCollector(Collector):
    """A slot is playing, or waits one step for the vector env to reset it, or is paused.

    The arrays by slot are replaced and never written into, because the recorder holds on to them.
    """

    def __init__(
        self,
        envs: Vector,
        seeds: Sequence[int],
        rng: np.random.Generator,
        hook: EpisodeHook | None,
        record_infos: bool,
    ) -> None:
        super().__init__(rng, hook, record_infos)
        self._envs = envs
        self.reseed(seeds)

    def reseed(self, seeds: Sequence[int]) -> None:
        self.first_reset: tuple[Tree, Infos] | None = self._envs.reset(seeds)
        self.first_infos = self.first_reset[1]

    def start(self) -> None:
        (self._sampler,) = self.samplers.values()
        count = self._envs.num_envs
        obs, self._infos = self.first_reset or self._envs.reset()
        self.first_reset = None
        self._streams, self._t, self._returns = (
            np.full(count, NO_STREAM),
            np.zeros(count, int),
            np.zeros(count),
        )
        self._episodes: dict[int, SingleAgentEpisode] = {}
        self._resetting: list[int] = []
        self._memory: Memory = self._sampler.actor.initial_memory(count)
        self._inputs = self._sampler.actor.observe(obs, self._returns, self._infos, self._memory)
        starting = [slot for slot in range(count) if self.may_start(slot)]
        self._paused = set(range(count)) - set(starting)
        self.playing = len(starting)
        self._begin(starting, obs, starting)

    def step(self) -> int:
        sampler, streams, resetting = self._sampler, self._streams, self._resetting
        live = streams != NO_STREAM if resetting or self._paused else _ALL
        infos = self._infos if self._record_infos else None
        actions = sampler.act(streams, self._inputs, self._memory, self._t, infos, live)
        obs, rewards, ended, self._infos = self._envs.step(actions, self._paused)
        sampler.recorder.add_rewards(streams, rewards)
        steps = self.playing - len(resetting)
        self._t = self._t + _ONE
        self._returns += rewards

        if resetting:
            self._forget(resetting)
        if self._paused and self._envs.can_pause:
            slots = np.flatnonzero(streams != NO_STREAM).tolist()
            self._observe(slots, tree.take(obs, slots), rewards[slots])
        else:
            self._inputs = sampler.actor.observe(obs, rewards, self._infos, self._memory)
        if self._hook:
            self._extend_episodes(actions, obs, rewards, ended)
        if resetting:
            self._resetting = []
            self._begin(resetting, obs, resetting)
        if ended:
            self._end(ended)
        return steps

    def truncate(self, length: float) -> None:
        slots = np.flatnonzero((self._streams != NO_STREAM) & (self._t >= length)).tolist()
        for slot in slots if self._hook else ():
            self._episodes[slot].is_truncated = True
        self._end(dict.fromkeys(slots, False), restarts=False)

    def cut(self, limit: int | None) -> dict[ModuleSampler, Batch]:
        batch = self._sampler.recorder.cut((self._streams, self._inputs), limit)
        return {self._sampler: batch} if batch else {}

    def get_state(self, samplers: list[ModuleSampler]) -> dict[str, Any]:
        state = {**super().get_state(samplers), "first_reset": self.first_reset}
        if self.playing:
            state |= {name: getattr(self, f"_{name}") for name in _UNDER_WAY}
            state["infos"] = list(self._infos) if self._record_infos else []
            state["episodes"] = {slot: vars(episode) for slot, episode in self._episodes.items()}
        return state

    def set_state(self, state: Mapping[str, Any], samplers: list[ModuleSampler]) -> None:
        super().set_state(state, samplers)
        self.first_reset = state["first_reset"]
        if self.playing:
            (self._sampler,), self._infos = samplers, state["infos"]
            vars(self).update({f"_{name}": state[name] for name in _UNDER_WAY})
            self._episodes = {slot: SingleAgentEpisode.from_state(own) for slot, own in state["episodes"].items()}

    def _begin(self, slots: list[int], obs: Tree, rows: Sequence[int]) -> None:
        self._streams, self._t = self._streams.copy(), self._t.copy()
        for slot, row in zip(slots, rows):
            episode_id = self._new_episode_id()
            self._streams[slot] = self._sampler.recorder.open(episode_id, None)
            self._t[slot] = self._returns[slot] = 0
            if self._hook:
                episode = self._episodes[slot] = SingleAgentEpisode(episode_id, self._sampler.module_id)
                self._hook("on_episode_created", episode, slot)
                episode.observe(tree.take(obs, row), self._infos[slot])
                self._hook("on_episode_start", episode, slot)

    def _end(self, ended: dict[int, bool], restarts: bool = True) -> None:
        recorder, streams = self._sampler.recorder, self._streams
        self._streams = streams.copy()
        last_infos = {slot: self._infos[slot] for slot in ended}
        if shown := [slot for slot in ended if NO_FINAL_OBSERVATION not in last_infos[slot]]:
            rows = slice(shown[0], shown[0] + 1) if len(shown) == 1 else shown  # Quicker than a list.
            recorder.add_finals(streams[rows], tree.take(self._inputs, rows))
        if len(shown) < len(ended):  # Where nothing follows a truncation, its last decision serves as that.
            recorder.take_back_rewards([slot for slot in ended.keys() - shown if not ended[slot]])
        starting = []
        for slot, terminated in ended.items():
            if slot in self._paused:  # A vector env cannot pause one copy, which plays on unrecorded.
                continue
            recorder.close(int(streams[slot]), terminated)
            self._streams[slot] = NO_STREAM
            total, length = float(self._returns[slot]), int(self._t[slot])
            self.finished.append(EpisodeSummary(total, length, {}, {}, reported_in(last_infos[slot])))
            if self._hook:
                self._hook("on_episode_end", self._episodes.pop(slot), slot)
            if self.may_start(slot):
                starting.append(slot)
            else:
                self._paused.add(slot)
                self.playing -= 1

        if not restarts:
            return
        slots = starting if self._envs.can_pause else list(ended)
        restarted = self._envs.restart(slots) if slots else None
        if restarted is None:
            self._resetting = starting
            return
        obs, infos = restarted
        self._infos = replace_infos(self._infos, dict(zip(slots, infos)))
        self._forget(slots)
        self._observe(slots, obs, np.zeros(len(slots)))
        self._begin(starting, obs, [slots.index(slot) for slot in starting])

    def _forget(self, slots: list[int]) -> None:
        if self._memory:
            self._memory = tree.replace(self._memory, slots, self._sampler.actor.initial_memory(len(slots)))

    def _observe(self, slots: list[int], obs: Tree, rewards: np.ndarray) -> None:
        rows = slice(slots[0], slots[0] + 1) if len(slots) == 1 else np.array(slots, int)  # Quicker than a list.
        memory = tree.copy(tree.take(self._memory, rows)) if self._memory else {}
        inputs = self._sampler.actor.observe(obs, rewards, [self._infos[slot] for slot in slots], memory)
        self._inputs = tree.replace(self._inputs, rows, inputs)
        if memory:
            self._memory = tree.replace(self._memory, rows, memory)

    def _extend_episodes(self, actions: Any, obs: Tree, rewards: np.ndarray, ended: dict[int, bool]) -> None:
        assert self._hook
        actions = tree.unstack(actions)
        for slot, episode in self._episodes.items():
            episode.actions.append(actions[slot])
            episode.rewards.append(float(rewards[slot]))
            episode.observe(tree.take(obs, slot), self._infos[slot])
            episode.is_terminated, episode.is_truncated = ended.get(slot) is True, ended.get(slot) is False
            self._hook("on_episode_step", episode, slot)
