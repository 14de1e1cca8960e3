"""Writing the episodes that are being played: on a runner, or in a match."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from rl.callbacks import Callbacks
from rl.core.rl_module.action_heads import head_for
from rl.core.rl_module.actor import Actor, joined_mask
from rl.core.rl_module.rl_module import RLModule
from rl.data.columns import Columns
from rl.env.episode import MultiAgentEpisode, SingleAgentEpisode
from rl.env.multi_agent_env import MultiAgentEnv, PerAgent
from rl.env.spaces import stacker
from rl.offline.as_seen import as_seen, reading_actor
from rl.offline.episode import Episode, Spaces
from rl.offline.episode_files import EpisodeWriter
from rl.offline.likelihood import NoDistribution, distribution_inputs, has_likelihoods, log_probs
from rl.offline.stream import Piece


class Recording(Callbacks):
    """Writes each module's finished episodes into a folder of its name under `output`."""

    def __init__(self, output: str | os.PathLike[str]) -> None:
        self._folder = Path(output).expanduser()
        self._writers: dict[str, EpisodeWriter] = {}
        self._actor: Actor | None = None
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ValueError(f"Episodes cannot be recorded in {output} ({error.strerror}). Give a folder.") from None

    def on_episode_end(self, *, episode: Any, env_runner: Any, env: Any, env_index: int, **kwargs: Any) -> None:
        if isinstance(episode, MultiAgentEpisode):
            self.add_agents(episode, env.envs[env_index])
        else:
            blueprint = env_runner.module.blueprint
            # In an evaluation, the weights that are there at an episode's end have played all of it.
            sampler = env_runner.module if env_runner.config.in_evaluation and env_runner.config.explore else None
            self._add(
                episode, episode.module_id, None, Spaces(blueprint.observation_space, blueprint.action_space), sampler
            )

    def on_env_runner_stop(self, **kwargs: Any) -> None:
        for writer in self._writers.values():
            writer.close()

    def add_agents(self, episode: MultiAgentEpisode, env: MultiAgentEnv) -> None:
        for agent, own in episode.agent_episodes.items():
            if len(own):
                spaces = Spaces(env.get_observation_space(agent), env.get_action_space(agent))
                self._add(own, episode.module_for(agent), agent, spaces)

    def _add(
        self, played: SingleAgentEpisode, module_id: str, agent: Any, spaces: Spaces, sampler: RLModule | None = None
    ) -> None:
        if module_id not in self._writers:
            self._writers[module_id] = EpisodeWriter(self._folder / re.sub(r"[^\w-]", "_", module_id), *spaces)
        steps, masks = len(played), None
        if any(mask is not None for mask in played.action_masks[:steps]):
            every = np.ones(head_for(spaces.action).size, bool)
            masks = np.array([every if m is None else joined_mask(m) for m in played.action_masks[:steps]], bool)
        # An agent may end without a final observation. Its last one then stands in.
        obs = stacker(spaces.observation)([*played.observations, played.observations[-1]][: steps + 1])
        actions, rewards = stacker(spaces.action)(played.actions), np.array(played.rewards, np.float32)
        episode = Episode(obs, actions, rewards, played.is_terminated, played.id_, agent, masks)
        episode.action_logp = None if sampler is None else self._log_probs(sampler, episode)
        self._writers[module_id].add(episode)

    def _log_probs(self, module: RLModule, episode: Episode) -> np.ndarray | None:
        actor = self._actor = self._actor or reading_actor(module)
        if not has_likelihoods(actor):
            return None
        actor.module.set_state(module.get_state())
        batch = as_seen(actor, [Piece(episode, 0, len(episode))], episode.action_mask is not None)
        try:
            logits = distribution_inputs(actor, batch, explore=True)
        except NoDistribution:
            return None
        return log_probs(actor, logits, batch[Columns.ACTIONS])


class RecordedMatch:
    """An env for `play_match`, whose player's games are written under `player`, and the others' under `opponent`."""

    def __init__(self, env: MultiAgentEnv, output: str | os.PathLike[str]) -> None:
        self._env, self._recording, self._games = env, Recording(output), 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def reset(self, **options: Any) -> tuple[PerAgent, PerAgent]:
        seats = self._env.agent_ids()
        own = seats[self._games % len(seats)]
        self._episode = MultiAgentEpisode(self._games, lambda agent, _: "player" if agent == own else "opponent")
        self._games += 1
        obs, infos = self._env.reset(**options)
        self._episode.extend({}, obs, {}, {}, infos)
        return obs, infos

    def step(self, actions: PerAgent) -> tuple[PerAgent, ...]:
        obs, rewards, terminateds, truncateds, infos = outcome = self._env.step(dict(actions))
        self._episode.extend(actions, obs, rewards, terminateds, infos)
        if terminateds.get("__all__") or truncateds.get("__all__"):
            self._recording.add_agents(self._episode, self._env)
        return outcome

    def close(self) -> None:
        """Write the games. The env stays open."""
        self._recording.on_env_runner_stop()
