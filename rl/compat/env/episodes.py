"""Episodes with RLlib's getters and setters."""

import copy
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from rl.compat.refusals import missing_attribute
from rl.data import tree
from rl.env import episode as core
from rl.errors import accepts

OLD_AGENT_ID = "agent0"  # The old stack's name for the agent of a single-agent env.


class EpisodeID(str):
    """A string, as in RLlib, but with the same `hash` in every process, so that a seeded run repeats."""

    def __hash__(self) -> int:
        return int(self, 16)


def _kept(name: str) -> Any:
    def replace(episode: Any, value: Any) -> None:
        episode.custom_data[name] = value

    return property(lambda episode: episode.custom_data.setdefault(name, {}), replace)


def _latest(field: str, index: int, default: Any) -> Any:
    def method(episode: Any, agent_id: Any = OLD_AGENT_ID) -> Any:
        own = vars(episode)["agent_episodes"].get(agent_id) if "agent_episodes" in vars(episode) else episode
        values = getattr(own, field, ())
        return values[index] if len(values) >= -index else copy.copy(default)

    return method


class _Episode:
    @property
    def id_(self) -> Any:
        own = vars(self)["id_"]
        return EpisodeID(f"{own:032x}") if isinstance(own, int) else own

    @id_.setter
    def id_(self, value: Any) -> None:
        vars(self)["id_"] = value

    @property
    def episode_id(self) -> int:
        return hash(self.id_)

    # The old stack's names. What callbacks keep lies in `custom_data`, and so is saved with the episode.
    user_data, custom_metrics, hist_data, media = map(_kept, ("user_data", "custom_metrics", "hist_data", "media"))
    length = total_env_steps = property(len)
    total_reward = property(lambda self: self.get_return())
    total_agent_steps = property(lambda self: self.agent_steps())
    last_info_for, last_action_for = _latest("infos", -1, {}), _latest("actions", -1, None)
    last_observation_for = last_raw_obs_for = _latest("observations", -1, None)
    last_reward_for, prev_reward_for = _latest("rewards", -1, 0.0), _latest("rewards", -2, 0.0)
    prev_action_for = _latest("actions", -2, None)

    @property
    def agent_rewards(self: Any) -> dict[tuple[Any, str], float]:
        returns = getattr(self, "returns", None)
        by_agent = {OLD_AGENT_ID: self.get_return()} if returns is None else returns
        return {(agent, self.module_for(agent)): value for agent, value in by_agent.items()}

    def policy_for(self: Any, agent_id: Any = OLD_AGENT_ID) -> str:
        return self.module_for(agent_id)

    def get_agents(self) -> list[Any]:
        return list(vars(self).get("agent_episodes", [OLD_AGENT_ID]))

    def env_steps(self) -> int:
        return len(self)

    def __getattr__(self, name: str) -> Any:
        raise missing_attribute(type(self).__name__, name)


class SingleAgentEpisode(_Episode, core.SingleAgentEpisode):
    """It holds all that happened since the reset, so nothing lies in a lookback buffer before index 0."""

    agent_id: Any = None
    multi_agent_episode_id: Any = None
    observation_space: Any = None
    action_space: Any = None
    is_numpy = False  # On a learner, where the getters give arrays in place of lists.

    def __init__(self, id_: Any = 0, module_id: str | None = None) -> None:
        super().__init__(id_, module_id)

    @property
    def t(self) -> int:
        return len(self)

    def agent_steps(self) -> int:
        return len(self)

    def get_observations(self, indices: Any = None, **how: Any) -> Any:
        return self._get(self.observations, self.observation_space, indices, **how)

    def get_actions(self, indices: Any = None, **how: Any) -> Any:
        return self._get(self.actions, self.action_space, indices, **how)

    def get_rewards(self, indices: Any = None, **how: Any) -> Any:
        return self._get(self.rewards, None, indices, **how)

    def get_infos(self, indices: Any = None, *, fill: Any = None, neg_index_as_lookback: bool = False) -> Any:
        return _select(self.infos, indices, None if fill is None else lambda: fill, neg_index_as_lookback)

    def set_observations(self, *, new_data: Any, at_indices: Any = None) -> None:
        _assign(self.observations, at_indices, new_data)

    def set_actions(self, *, new_data: Any, at_indices: Any = None) -> None:
        _assign(self.actions, at_indices, new_data)

    def set_rewards(self, *, new_data: Any, at_indices: Any = None) -> None:
        _assign(self.rewards, at_indices, new_data)

    def _get(
        self,
        values: list[Any],
        space: Any,
        indices: Any,
        fill: Any = None,
        neg_index_as_lookback: bool = False,
        one_hot_discrete: bool = False,
    ) -> Any:
        def encoded(value: Any) -> Any:
            is_discrete = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
            return np.asarray(spaces.flatten(space, value), np.float32) if one_hot_discrete and is_discrete else value

        def filler() -> Any:
            like = encoded(values[0] if values else 0.0 if space is None else space.sample())
            return tree.tree_map(lambda leaf: np.full_like(leaf, fill)[()], like)

        found = _select(values, indices, None if fill is None else filler, neg_index_as_lookback, encoded)
        return tree.stack(found) if self.is_numpy and isinstance(found, list) and found else found


class MultiAgentEpisode(_Episode, core.MultiAgentEpisode):
    """An index counts an agent's own decisions. An agent that has nothing there is left out."""

    # The agents that have just got an observation, where that is known.
    stepped: Any = None

    @property
    def agent_episodes(self) -> dict[Any, Any]:
        return {agent: view(own, agent) for agent, own in vars(self)["agent_episodes"].items()}

    @agent_episodes.setter
    def agent_episodes(self, value: Any) -> None:
        vars(self)["agent_episodes"] = value

    @property
    def agent_ids(self) -> set[Any]:
        return {*super().agent_ids, *self.agent_episodes}

    def agent_steps(self) -> int:
        return sum(map(len, self.agent_episodes.values()))

    def get_agents_that_stepped(self) -> set[Any]:
        return self.agent_ids if self.stepped is None else set(self.stepped)

    def get_observations(self, indices: Any = None, agent_ids: Any = None, **how: Any) -> dict[Any, Any]:
        if agent_ids is None and isinstance(indices, int) and indices == -1:
            agent_ids = self.stepped
        return self._by_agent("observations", indices, agent_ids, **how)

    def get_actions(self, indices: Any = None, agent_ids: Any = None, **how: Any) -> dict[Any, Any]:
        return self._by_agent("actions", indices, agent_ids, **how)

    def get_rewards(self, indices: Any = None, agent_ids: Any = None, **how: Any) -> dict[Any, Any]:
        return self._by_agent("rewards", indices, agent_ids, **how)

    def get_infos(self, indices: Any = None, agent_ids: Any = None, **how: Any) -> dict[Any, Any]:
        return self._by_agent("infos", indices, agent_ids, **how)

    def _by_agent(self, field: str, indices: Any, agent_ids: Any, env_steps: bool = True, **how: Any) -> dict[Any, Any]:
        wanted = agent_ids if agent_ids is None or isinstance(agent_ids, list | set) else [agent_ids]
        found = {}
        for agent, own in self.agent_episodes.items():
            count = len(getattr(own, field))
            has_it = -count <= indices < count if isinstance(indices, int) else count
            if (wanted is None or agent in wanted) and (has_it or how.get("fill") is not None):
                found[agent] = getattr(own, f"get_{field}")(indices, **how)
        return found


class Episode(_Episode):
    """The old name for what callbacks get, which annotations use."""


EpisodeV2 = Episode


def view(episode: Any, agent_id: Hashable = None) -> Any:
    """One of our episodes with RLlib's methods. The two share all their attributes."""
    if isinstance(episode, _Episode):
        return episode
    is_single = isinstance(episode, core.SingleAgentEpisode)
    other: Any = object.__new__(SingleAgentEpisode if is_single else MultiAgentEpisode)
    other.__dict__ = vars(episode)
    if agent_id is not None:
        other.agent_id = agent_id
    return other


def with_rllib_episode(mapping_fn: Any) -> Any:
    if not callable(mapping_fn):
        return mapping_fn
    if not accepts(mapping_fn, 2) and accepts(mapping_fn, 3):  # It still asks for the worker.
        return partial(_call_mapping, mapping_fn, (None,))
    if not accepts(mapping_fn, 2) and accepts(mapping_fn, 1):
        return partial(_call_with_agent, mapping_fn)
    return partial(_call_mapping, mapping_fn, ()) if accepts(mapping_fn, 2) else mapping_fn


def _call_mapping(mapping_fn: Callable[..., str], more: tuple[None, ...], agent_id: Any, episode: Any) -> str:
    return str(mapping_fn(agent_id, view(episode), *more))


def _call_with_agent(mapping_fn: Callable[..., str], agent_id: Any, episode: Any) -> str:
    return str(mapping_fn(agent_id))


def _select(values: list[Any], indices: Any, filler: Any, looks_back: bool, encoded: Any = lambda value: value) -> Any:
    def place(index: int) -> int:
        return index if index >= 0 or looks_back else index + len(values)

    def item(at: int) -> Any:
        if 0 <= at < len(values):
            return encoded(values[at])
        if filler is None:
            raise IndexError(f"The episode has {len(values)} of these, and none at {indices}. Pass fill=...")
        return filler()

    if isinstance(indices, int | np.integer):
        return item(place(int(indices)))
    if not isinstance(indices, slice | None):
        return [item(place(index)) for index in indices]
    span = indices or slice(None)
    places = range(place(span.start or 0), len(values) if span.stop is None else place(span.stop), span.step or 1)
    return [item(at) for at in places if filler or 0 <= at < len(values)]


def _assign(values: list[Any], indices: Any, new: Any) -> None:
    if isinstance(indices, int | np.integer):
        values[indices] = new
        return
    places = range(len(values))[indices or slice(None)] if isinstance(indices, slice | None) else indices
    rows = new if isinstance(new, list) else tree.unstack(new)
    if len(rows) != len(places):
        raise IndexError(f"new_data has {len(rows)} items, and at_indices names {len(places)}.")
    for at, row in zip(places, rows):
        values[at] = row
