"""Episodes as callbacks and mapping functions see them. Training never reads these."""

import copy
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np

from rl.data import tree
from rl.data.columns import DEFAULT_MODULE_ID, Columns

Indices = int | slice | Sequence[int] | None
PerAgent = Mapping[Any, Any]
MappingFn = Callable[[Any, Any], str]


class EpisodeSummary(NamedTuple):
    """What is reported of a finished episode. The dicts are by agent, and empty for a single-agent env."""

    total: float
    length: int
    returns: dict[Any, float]
    modules: dict[Any, str]
    reported: Mapping[str, float] = {}  # What the env itself said of it, by result key.


def reported_in(info: Mapping[str, Any]) -> dict[str, float]:
    """What an episode's last info holds by convention: its success, and `RecordEpisodeStatistics`' return."""
    if not info:
        return {}
    record = info.get("episode")
    found = {
        "episode_success_rate": info.get("is_success"),
        "episode_raw_return_mean": record.get("r") if isinstance(record, Mapping) else None,
    }
    numbers = {key: np.asarray(value) for key, value in found.items() if value is not None}
    return {
        key: float(value.item()) for key, value in numbers.items() if value.size == 1 and value.dtype.kind in "biuf"
    }


class SingleAgentEpisode:
    """One agent's episode so far, from its reset and across fragments.

    The getters take an index, a list of indices or a slice, and give everything without one.
    """

    def __init__(self, id_: int, module_id: str | None = DEFAULT_MODULE_ID) -> None:
        self.id_, self.module_id = id_, module_id
        self.custom_data: dict[str, Any] = {}
        self.is_terminated = self.is_truncated = False
        self.observations: list[Any] = []
        self.actions: list[Any] = []
        self.rewards: list[float] = []
        self.infos: list[dict[str, Any]] = []
        self.action_masks: list[Any] = []  # One per observation: a copy of its info's, or None.

    def observe(self, obs: Any, info: Mapping[str, Any]) -> None:
        self.observations.append(obs)
        self.infos.append(dict(info))
        self.action_masks.append(copy.deepcopy(info.get(Columns.ACTION_MASK)))

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """The inverse of `vars`."""
        episode = cls(state["id_"])
        vars(episode).update({name: state[name] for name in vars(episode)})
        return episode

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def is_done(self) -> bool:
        """Whether it has terminated or been truncated."""
        return self.is_terminated or self.is_truncated

    def module_for(self, agent_id: Hashable = None) -> str | None:
        """The id of the module that plays it."""
        return self.module_id

    def get_return(self) -> float:
        """The sum of its rewards so far."""
        return sum(self.rewards)

    def get_observations(self, indices: Indices = None) -> Any:
        """As the env gave them. There is one more than there are actions."""
        return _select(self.observations, indices)

    def get_actions(self, indices: Indices = None) -> Any:
        """As the env took them."""
        return _select(self.actions, indices)

    def get_rewards(self, indices: Indices = None) -> Any:
        """One per action, before any connector scales it."""
        return _select(self.rewards, indices)

    def get_infos(self, indices: Indices = None) -> Any:
        """One per observation."""
        return _select(self.infos, indices)


class MultiAgentEpisode:
    """An episode of several agents. `id_` is a random int, so `hash(id_)` is the same in every process.

    The getters give dicts by agent, and their indices count that agent's own decisions. They are filled only
    while an episode callback is set. `number` rises by one with each episode of a runner, and no two runners share one.
    """

    def __init__(self, id_: int, mapping_fn: MappingFn, number: int = 0) -> None:
        self.id_, self.number, self._mapping_fn = id_, number, mapping_fn
        self.custom_data: dict[str, Any] = {}
        self.is_terminated = self.is_truncated = False
        self.env_t = 0
        self.modules: dict[Any, str] = {}
        self.promised: dict[Any, str] = {}  # The modules of agents that have yet to appear.
        self.returns: dict[Any, float] = {}
        self.agent_episodes: dict[Any, SingleAgentEpisode] = defaultdict(lambda: SingleAgentEpisode(id_, None))

    def get_state(self) -> dict[str, Any]:
        """All but the mapping function."""
        state = {name: value for name, value in vars(self).items() if name != "_mapping_fn"}
        return {**state, "agent_episodes": {agent: vars(own) for agent, own in self.agent_episodes.items()}}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], mapping_fn: MappingFn) -> Self:
        episode = cls(state["id_"], mapping_fn)
        vars(episode).update({name: state[name] for name in episode.get_state() if name != "agent_episodes"})
        for agent, own in state["agent_episodes"].items():
            episode.agent_episodes[agent] = SingleAgentEpisode.from_state(own)
        return episode

    def __len__(self) -> int:
        return self.env_t

    def __bool__(self) -> bool:
        return True

    @property
    def is_done(self) -> bool:
        """Whether it has ended for all agents."""
        return self.is_terminated or self.is_truncated

    @property
    def agent_ids(self) -> set[Any]:
        """The agents that have been given a module or a reward so far."""
        return {*self.modules, *self.returns}

    def module_for(self, agent_id: Hashable) -> str:
        """The agent's module. The mapping function is asked once per agent and episode."""
        if agent_id not in self.modules:
            self.modules[agent_id] = self.promised.get(agent_id) or self._mapping_fn(agent_id, self)
        return self.modules[agent_id]

    def promise_modules(self, agent_ids: Iterable[Hashable]) -> None:
        """Ask the mapping function now, as it is being replaced: a checkpoint holds only the latest one."""
        for agent_id in agent_ids:
            if agent_id not in self.modules and agent_id not in self.promised:
                with suppress(Exception):  # It need not know an agent that never appears.
                    self.promised[agent_id] = self._mapping_fn(agent_id, self)

    def extend(
        self, actions: PerAgent, obs: PerAgent, rewards: PerAgent, terminateds: PerAgent, infos: PerAgent
    ) -> None:
        """Add a step, or a reset, to the history that callbacks may ask for."""
        agents = self.agent_episodes
        for agent, action in actions.items():
            agents[agent].actions.append(action)
            if len(agents[agent].rewards) < len(agents[agent].actions):
                agents[agent].rewards.append(0.0)
        for agent, reward in rewards.items():
            agents[agent].rewards[-1:] = [sum(agents[agent].rewards[-1:]) + float(reward)]
        for agent, seen in obs.items():
            agents[agent].observe(tree.tree_map(copy.copy, seen), infos.get(agent, {}))
            agents[agent].module_id = self.modules.get(agent)
        for agent in infos.keys() - obs.keys():
            agents[agent].infos.append(dict(infos[agent]))
        for agent, own in agents.items():
            own.is_terminated |= bool(terminateds.get(agent) or terminateds.get("__all__"))

    def get_return(self) -> float:
        """The sum over all agents."""
        return sum(self.returns.values())

    def get_observations(self, indices: Indices = None, agent_ids: Any = None) -> dict[Any, Any]:
        """By agent, as the env gave them. `agent_ids` is one agent, or a list or set of them."""
        return self._get("observations", indices, agent_ids)

    def get_actions(self, indices: Indices = None, agent_ids: Any = None) -> dict[Any, Any]:
        """By agent, as the env took them."""
        return self._get("actions", indices, agent_ids)

    def get_rewards(self, indices: Indices = None, agent_ids: Any = None) -> dict[Any, Any]:
        """One reward per decision. What an agent got before its first decision is part of its first reward."""
        return self._get("rewards", indices, agent_ids)

    def get_infos(self, indices: Indices = None, agent_ids: Any = None) -> dict[Any, Any]:
        """By agent: one per observation, and any that came without one."""
        return self._get("infos", indices, agent_ids)

    def _get(self, field: str, indices: Indices, agent_ids: Any) -> dict[Any, Any]:
        wanted = agent_ids if agent_ids is None or isinstance(agent_ids, list | set) else [agent_ids]
        return {
            agent: _select(values, indices)
            for agent, episode in self.agent_episodes.items()
            if (wanted is None or agent in wanted) and (values := getattr(episode, field))
        }


def _select(values: list[Any], indices: Indices) -> Any:
    if indices is None:
        return list(values)
    return [values[i] for i in indices] if isinstance(indices, Sequence) else values[indices]
