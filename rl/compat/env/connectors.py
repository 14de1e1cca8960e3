"""RLlib's connectors: the built-in ones as ours, on arrays, and the interface of those that work on episodes."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rl import connectors as core
from rl.compat.env.episodes import SingleAgentEpisode
from rl.compat.refusals import refuse
from rl.data import tree
from rl.data.tree import Tree


class ConnectorV2:
    """A connector that reads and edits episodes. It runs once per env and step, which is slower than ours."""

    input_observation_space: Any = None
    input_action_space: Any = None

    def __init__(self, input_observation_space: Any = None, input_action_space: Any = None, **kwargs: Any) -> None:
        self.input_observation_space, self.input_action_space = input_observation_space, input_action_space

    def __call__(self, *, rl_module: Any, batch: dict[str, Any], episodes: list[Any], **kwargs: Any) -> dict[str, Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __call__().")

    def recompute_output_observation_space(self, input_observation_space: Any, input_action_space: Any) -> Any:
        return input_observation_space

    def get_state(self, *components: Any, **how: Any) -> dict[str, Any]:
        """What to keep in checkpoints, as arrays and plain values."""
        return {}

    def set_state(self, state: dict[str, Any]) -> None:
        """Take back what `get_state` or `merge_states` gave."""

    def merge_states(self, states: list[dict[str, Any]]) -> dict[str, Any]:
        """One state for all runners, from each one's. While it gives nothing, each keeps its own."""
        return {}

    def connect(self, observation_space: gym.Space, action_space: gym.Space) -> gym.Space:
        """Take these spaces, and return that of the new observations."""
        self.input_observation_space, self.input_action_space = observation_space, action_space
        self.action_space = action_space
        self.observation_space = self.recompute_output_observation_space(observation_space, action_space)
        return self.observation_space

    @staticmethod
    def single_agent_episode_iterator(episodes: Sequence[Any], agents_that_stepped_only: bool = True) -> Iterator[Any]:
        for episode in episodes:
            if isinstance(episode, SingleAgentEpisode):
                yield episode
            else:
                wanted = episode.get_agents_that_stepped() if agents_that_stepped_only else episode.agent_ids
                yield from (own for agent, own in episode.agent_episodes.items() if agent in wanted)

    @staticmethod
    def add_batch_item(batch: dict[str, Any], column: str, item_to_add: Any, single_agent_episode: Any = None) -> None:
        batch.setdefault(column, {}).setdefault(single_agent_episode, []).append(item_to_add)

    @staticmethod
    def add_n_batch_items(
        batch: dict[str, Any], column: str, items_to_add: Any, num_items: int, single_agent_episode: Any = None
    ) -> None:
        for item in items_to_add if isinstance(items_to_add, list) else tree.unstack(items_to_add):
            ConnectorV2.add_batch_item(batch, column, item, single_agent_episode)


class SingleAgentObservationPreprocessor(ConnectorV2):
    """Override `preprocess` to change an agent's latest observation."""

    def preprocess(self, observation: Any, episode: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define preprocess().")

    def __call__(self, *, batch: dict[str, Any], episodes: list[Any], **kwargs: Any) -> dict[str, Any]:
        for episode in self.single_agent_episode_iterator(episodes):
            episode.observations[-1] = self.preprocess(episode.observations[-1], episode)
        return batch


class MultiAgentObservationPreprocessor(ConnectorV2):
    """Override `preprocess` to change the latest observations, by agent."""

    def preprocess(self, observations: dict[Any, Any], episode: Any) -> dict[Any, Any]:
        raise NotImplementedError(f"{type(self).__name__} must define preprocess().")

    def __call__(self, *, batch: dict[str, Any], episodes: list[Any], **kwargs: Any) -> dict[str, Any]:
        for episode in episodes:
            agents = episode.agent_episodes
            for agent, observation in self.preprocess(episode.get_observations(-1), episode).items():
                agents[agent].observations[-1] = observation
        return batch


ObservationPreprocessor = SingleAgentObservationPreprocessor


# The rest take RLlib's spaces and `multi_agent`, and need neither: each module has its own copy, and sets it up.


class FlattenObservations(core.FlattenObservations):
    """A Dict's parts come in the order of their keys. With `agent_ids` it takes the slower path."""

    def __init__(
        self,
        *spaces: Any,
        agent_ids: Collection[Any] | None = None,
        keys_to_remove: Collection[str] | None = None,
        **others: Any,
    ) -> None:
        super().__init__()
        self.agent_ids, self.keys_to_remove = agent_ids, keys_to_remove

    def setup(self, observation_space: Any, action_space: gym.Space) -> gym.Space:
        if self.keys_to_remove:
            kept = {key: part for key, part in observation_space.items() if key not in self.keys_to_remove}
            observation_space = spaces.Dict(kept)
        return super().setup(with_sorted_keys(observation_space), action_space)


class MeanStdFilter(core.MeanStdFilter):
    """Its statistics are per module, where RLlib's are per agent."""

    def __init__(self, *, clip_by_value: float | None = 10.0, **others: Any) -> None:
        super().__init__(clip_by_value)
        for name in "de_mean_to_zero", "de_std_to_one", "update_stats":
            if not others.get(name, True):
                refuse(f"MeanStdFilter({name}=False)", "Subclass rl.MeanStdFilter, and override transform().")


class PrevActionsPrevRewards(core.PrevActionsPrevRewards):
    """`rl.PrevActionsPrevRewards` with RLlib's arguments."""

    ORIG_OBS_KEY, PREV_ACTIONS_KEY, PREV_REWARDS_KEY = "_orig_obs", "prev_n_actions", "prev_n_rewards"

    def __init__(self, *spaces: Any, n_prev_actions: int = 1, n_prev_rewards: int = 1, **others: Any) -> None:
        super().__init__(n_prev_actions, n_prev_rewards)

    def setup(self, observation_space: gym.Space, action_space: gym.Space) -> gym.Space:
        super().setup(observation_space, action_space)
        pasts = [spaces.Box(-np.inf, np.inf, past.shape, np.float32) for past in self.initial_memory()]
        return spaces.Dict(self._named(observation_space, pasts))

    def transform(self, obs: Tree, step: core.ConnectorStep) -> Tree:
        super().transform(obs, step)
        return self._named(obs, step.memory)

    def _named(self, obs: Any, pasts: Sequence[Any]) -> dict[str, Any]:
        named = zip((self.PREV_ACTIONS_KEY, self.PREV_REWARDS_KEY), pasts)
        return {self.ORIG_OBS_KEY: obs, **{key: past for key, past in named if past.shape[-1]}}


class FrameStackingEnvToModule(core.FrameStacking):
    """`rl.FrameStacking` with RLlib's arguments."""

    def __init__(self, *spaces: Any, num_frames: int = 1, **others: Any) -> None:
        super().__init__(num_frames)


class FrameStackingLearner(core.Connector):
    """Has nothing to do: a batch holds the stacks that the module saw."""

    def __init__(self, *spaces: Any, **others: Any) -> None:
        super().__init__()


def with_sorted_keys(space: gym.Space) -> gym.Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, with_sorted_keys(space[key])) for key in sorted(space.keys())])
    return spaces.Tuple(map(with_sorted_keys, space)) if isinstance(space, spaces.Tuple) else space
