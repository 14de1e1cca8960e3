"""Collecting from simulators that call us: one forward pass for all that are waiting."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rl.core.rl_module.actor import Memory
from rl.data import tree
from rl.data.batch import Batch
from rl.env.episode import EpisodeSummary, SingleAgentEpisode, reported_in
from rl.env.external import ExternalEnv
from rl.env.external.episodes import Request
from rl.env_runners.collector import Collector, EpisodeHook
from rl.env_runners.module_sampler import ModuleSampler


@dataclass
class _UnderWay:
    """An episode whose latest decision waits for its reward. `history` is filled only for callbacks."""

    stream: int
    memory: Memory
    history: SingleAgentEpisode
    length: int = 0
    total: float = 0.0
    action: object = None


class ExternalCollector(Collector):
    """`playing` counts the episodes under way, and those that `may_start` has allowed and no simulator has begun."""

    def __init__(
        self,
        env: ExternalEnv,
        seeds: Sequence[int],
        rng: np.random.Generator,
        hook: EpisodeHook | None,
        record_infos: bool,
    ) -> None:
        super().__init__(rng, hook, record_infos)
        self._env = env
        self._open: dict[str, _UnderWay] = {}
        self._allowed = 0

    def reseed(self, seeds: Sequence[int]) -> None:
        """The simulators seed themselves."""

    def start(self) -> None:
        (self._sampler,) = self.samplers.values()
        for name in self._open:
            self._env.episodes.drop(name, "was interrupted on the side of training")
        self._open = {}
        self.playing = self._allowed = int(self.may_start(0))

    def step(self) -> int:
        env = self._env
        waiting, silent = env.episodes.take(self._allowed > 0, env.wait_timeout_s)
        if not (waiting or silent):
            raise TimeoutError(
                f"No simulator has called {env.url()} within wait_timeout_s={env.wait_timeout_s:g}. Start one, or "
                "raise that in env_config."
            )
        for name in silent:
            self._end(name, terminated=False)
        requests = [request for request in waiting if request.step or self._admit(request)]
        if requests:
            self._answer(requests)
        self.playing = len(self._open) + self._allowed
        return sum(request.step > 0 for request in requests)

    def truncate(self, length: float) -> None:
        for name in [name for name, episode in self._open.items() if episode.length >= length]:
            self._env.episodes.drop(name, "was cut at the evaluation's limit")
            self._end(name, terminated=False)
        self.playing = len(self._open) + self._allowed

    def cut(self, limit: int | None) -> dict[ModuleSampler, Batch]:
        batch = self._sampler.recorder.cut()
        return {self._sampler: batch} if batch else {}

    def _admit(self, request: Request) -> bool:
        if not self._allowed:
            return False
        self._allowed += self.may_start(0) - 1
        sampler = self._sampler
        history = SingleAgentEpisode(self._new_episode_id(), sampler.module_id)
        stream = sampler.recorder.open(history.id_, None)
        self._open[request.episode] = _UnderWay(stream, sampler.actor.initial_memory(1), history)
        return True

    def _answer(self, requests: list[Request]) -> None:
        sampler, episodes = self._sampler, [self._open[request.episode] for request in requests]
        streams, rewards = np.array([own.stream for own in episodes]), np.array([own.reward for own in requests])
        memory = tree.concat([episode.memory for episode in episodes])
        obs = sampler.actor.stack([request.obs for request in requests])
        inputs = sampler.actor.observe(obs, rewards, [request.info for request in requests], memory)
        has_acted, is_last = np.array([(request.step > 0, request.is_last) for request in requests]).T
        sampler.recorder.add_rewards(streams[has_acted], rewards[has_acted])
        if is_last.any():
            sampler.recorder.add_finals(streams[is_last], tree.take(inputs, is_last))
        for request, episode in zip(requests, episodes):
            self._note(request, episode)
        if rows := np.flatnonzero(~is_last).tolist():
            memory, t = tree.take(memory, rows), np.array([requests[row].step for row in rows])
            infos = [requests[row].info for row in rows] if self._record_infos else None
            actions = sampler.act(streams[rows], tree.take(inputs, rows), memory, t, infos)
            for place, (row, action) in enumerate(zip(rows, tree.unstack(actions))):
                episodes[row].memory, episodes[row].action = tree.take(memory, slice(place, place + 1)), action
                self._env.episodes.answer(requests[row], action)

    def _note(self, request: Request, episode: _UnderWay) -> None:
        episode.length, episode.total, history = request.step, episode.total + request.reward, episode.history
        if self._hook:
            if request.step:
                history.actions.append(episode.action)
                history.rewards.append(request.reward)
            else:
                self._hook("on_episode_created", history, 0)
            history.observe(request.obs, request.info)
            history.is_terminated, history.is_truncated = request.terminated, request.is_last and not request.terminated
            self._hook("on_episode_step" if request.step else "on_episode_start", history, 0)
        if request.is_last:
            self._env.episodes.answer(request, None)
            self._end(request.episode, request.terminated, reported_in(request.info))

    def _end(self, name: str, terminated: bool, reported: dict[str, float] | None = None) -> None:
        episode = self._open.pop(name)
        self._sampler.recorder.close(episode.stream, terminated)
        if not episode.length:  # Nothing was played, so another episode takes its place.
            self._allowed += 1
            return
        self.finished.append(EpisodeSummary(episode.total, episode.length, {}, {}, reported or {}))
        if self._hook:
            episode.history.is_truncated = not terminated
            self._hook("on_episode_end", episode.history, 0)
