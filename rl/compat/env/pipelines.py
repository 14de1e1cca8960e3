"""The slower path, for connectors that work on episodes: around each env, and before each update.

Built-in connectors that follow the last of those stay ours, and belong to the modules.
"""

import copy
import os
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rl.checkpoint.encoding import is_plain
from rl.compat.env.connectors import ConnectorV2
from rl.compat.env.envs import MultiAgentEnv
from rl.compat.env.episodes import MultiAgentEpisode, SingleAgentEpisode
from rl.compat.refusals import PREPARE, refuse
from rl.compat.spellings import no_effect
from rl.connectors import Connector, ConnectorStep
from rl.data import tree
from rl.data.batch import Batch
from rl.data.columns import Columns
from rl.env import multi_agent_env as core
from rl.env.spaces import stacker
from rl.errors import accepts


def pieces_of(setting: str, given: Any, *arguments: Any) -> list[Any]:
    """The connectors in a list, or from a factory, which gets as many of `arguments` as it takes."""
    if given is None or isinstance(given, Connector | ConnectorV2):
        return [] if given is None else [given]
    if isinstance(given, list | tuple):
        return [piece for item in given for piece in pieces_of(setting, item, *arguments)]
    if isinstance(given, type):
        return pieces_of(setting, given())
    for count in range(len(arguments), -1, -1):
        if callable(given) and accepts(given, count):
            return pieces_of(setting, given(*arguments[:count]))
    raise TypeError(f"{setting} gave {given!r:.80}. It must give a ConnectorV2 from rl.compat, or a list of them.")


def states_of(pieces: Sequence[ConnectorV2]) -> dict[int, Any]:
    """The states of those connectors that have one, by position."""
    states = {index: state for index, piece in enumerate(pieces) if (state := piece.get_state())}
    for index in [index for index, state in states.items() if not is_plain(state)]:
        no_effect(f"{type(pieces[index]).__name__}.get_state", "only arrays and plain values are saved and shared")
        del states[index]
    return copy.deepcopy(states)


def load_states(pieces: Sequence[ConnectorV2], states: Mapping[int, Any]) -> None:
    for index, state in states.items():
        if index >= len(pieces):
            raise ValueError("The checkpoint has the state of a connector that this config lacks. Add it back.")
        pieces[index].set_state(copy.deepcopy(state))


def _split(pieces: Sequence[Any]) -> tuple[list[Any], list[Connector]]:
    slow = [i for i, piece in enumerate(pieces) if isinstance(piece, ConnectorV2) or getattr(piece, "agent_ids", None)]
    cut = max(slow, default=-1) + 1
    return list(pieces[:cut]), list(pieces[cut:])


class ModuleConnectors:
    """Our `env_to_module_connector`. RLlib's factory wants an env, so a runner calls it and this is told the result."""

    def __init__(self, factory: Any, last: Sequence[Connector] = ()) -> None:
        self.factory, self._last = factory, last
        self.found: list[Connector] | None = None

    def __call__(self) -> list[Connector]:
        if self.found is None:
            self.found = _split(pieces_of("env_to_module_connector", self.factory, None, None, None))[1]
        return [*self.found, *self._last]


class EnvPipeline:
    """One runner's connectors, made for the first of its envs and shared by all."""

    def __init__(self, factory: Any, env: Any, explore: bool) -> None:
        self._explore, self.is_multi_agent = explore, isinstance(env, core.MultiAgentEnv)
        own: Any = _spaces_by_agent(env) if self.is_multi_agent else (env.observation_space, env.action_space)
        env.single_observation_space, env.single_action_space = own  # RLlib gives the factory a vector env.
        named = {"__env__": own, "__env_single__": own}
        slow, self.for_modules = _split(pieces_of("env_to_module_connector", factory, env, named, None))
        self.pieces = [p if isinstance(p, ConnectorV2) else _OneRowAtATime(p, self.is_multi_agent) for p in slow]
        self.observation_space, self.action_space = own
        for piece in self.pieces:
            self.observation_space = piece.connect(self.observation_space, self.action_space)

    def around(self, env: Any) -> Any:
        if not self.pieces:
            return env
        return _ConnectedAgents(env, self) if self.is_multi_agent else _ConnectedEnv(env, self)

    def run(self, episode: Any, agents: Mapping[Any, SingleAgentEpisode]) -> dict[Any, Any]:
        """What each of these agents' modules is to observe now."""
        batch = _run(self.pieces, None, [episode], self._explore)
        if others := batch.keys() - {Columns.OBS}:
            refuse(
                f"Adding {min(others)!r} to the batch in an env_to_module_connector", "Put it in a Dict observation."
            )
        added = batch.get(Columns.OBS, {})
        return {agent: added.get(own, own.observations)[-1] for agent, own in agents.items()}


def _run(pieces: Sequence[ConnectorV2], module: Any, episodes: list[Any], explore: bool | None) -> dict[str, Any]:
    batch: dict[str, Any] = {}
    shared: dict[str, Any] = {}
    for piece in pieces:
        batch = piece(rl_module=module, batch=batch, episodes=episodes, explore=explore, shared_data=shared)
        if not isinstance(batch, dict):
            raise TypeError(f"{type(piece).__name__}.__call__() must return the batch.")
    return batch


def _spaces_by_agent(env: Any) -> tuple[spaces.Dict, spaces.Dict]:
    agents = core.MultiAgentEnv.agent_ids(env) or list(env.reset()[0])
    getters = env.get_observation_space, env.get_action_space
    observation_space, action_space = (spaces.Dict([(agent, get(agent)) for agent in agents]) for get in getters)
    return observation_space, action_space


class _ConnectedEnv(gym.Wrapper):
    def __init__(self, env: gym.Env, pipeline: EnvPipeline) -> None:
        super().__init__(env)
        self._pipeline, self.observation_space = pipeline, pipeline.observation_space
        self._episode = SingleAgentEpisode()

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**kwargs)
        self._episode = SingleAgentEpisode(_new_id())
        self._episode.observation_space, self._episode.action_space = self.observation_space, self.action_space
        return self._observe(obs, info), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        episode = self._episode
        obs, reward, episode.is_terminated, episode.is_truncated, info = self.env.step(action)
        episode.actions.append(action)
        episode.rewards.append(float(reward))
        return self._observe(obs, info), episode.rewards[-1], episode.is_terminated, episode.is_truncated, info

    def _observe(self, obs: Any, info: dict[str, Any]) -> Any:
        self._episode.observations.append(copy.deepcopy(obs))
        self._episode.infos.append(info)
        return self._pipeline.run(self._episode, {None: self._episode})[None]


class _ConnectedAgents(MultiAgentEnv):
    def __init__(self, env: Any, pipeline: EnvPipeline) -> None:
        self.env, self._pipeline = env, pipeline
        self.observation_spaces, self.action_spaces = dict(pipeline.observation_space), dict(pipeline.action_space)
        self.possible_agents = list(self.action_spaces)

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def reset(self, **kwargs: Any) -> Any:
        obs, infos = self.env.reset(**kwargs)
        self._episode = MultiAgentEpisode(_new_id(), _no_mapping)
        self._agents = self._episode.agent_episodes = {}
        return self._observe(obs, infos), infos

    def step(self, action_dict: dict[Any, Any]) -> Any:
        obs, rewards, terminateds, truncateds, infos = self.env.step(dict(action_dict))
        episode = self._episode
        episode.env_t += 1
        episode.is_terminated, episode.is_truncated = bool(terminateds.get("__all__")), bool(truncateds.get("__all__"))
        for agent, action in action_dict.items():
            self._agents[agent].actions.append(action)
            self._agents[agent].rewards.append(0.0)
        for agent, reward in rewards.items():
            episode.returns[agent] = episode.returns.get(agent, 0.0) + reward
            if agent in self._agents and self._agents[agent].rewards:
                self._agents[agent].rewards[-1] += reward
        return self._observe(obs, infos), rewards, terminateds, truncateds, infos

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _observe(self, obs: dict[Any, Any], infos: dict[Any, Any]) -> dict[Any, Any]:
        for agent, seen in obs.items():
            if agent not in self._agents:
                own = self._agents[agent] = SingleAgentEpisode(_new_id())
                own.agent_id, own.multi_agent_episode_id = agent, self._episode.id_
                own.observation_space, own.action_space = (
                    self.get_observation_space(agent),
                    self.get_action_space(agent),
                )
            self._agents[agent].observations.append(copy.deepcopy(seen))
            self._agents[agent].infos.append(infos.get(agent, {}))
        self._episode.stepped = list(obs)
        return self._pipeline.run(self._episode, {agent: self._agents[agent] for agent in obs})


def _new_id() -> int:
    return int.from_bytes(os.urandom(7))


def _no_mapping(agent_id: Any, episode: Any) -> str:
    refuse("module_for() in an env_to_module_connector", "Tell the agents apart by their ids.")


class _OneRowAtATime(ConnectorV2):
    """A built-in connector that must run before one of the user's, or for some agents only."""

    def __init__(self, connector: Connector, is_multi_agent: bool) -> None:
        if type(connector).merge_statistics is not Connector.merge_statistics:
            refuse(f"{type(connector).__name__} before a connector of your own", "Put it last in the list.")
        self._connector, self._is_multi_agent = connector, is_multi_agent

    def recompute_output_observation_space(self, input_observation_space: Any, input_action_space: Any) -> Any:
        observed, acted = input_observation_space, input_action_space
        if not self._is_multi_agent:
            observed, acted = {None: observed}, {None: acted}
        chosen = getattr(self._connector, "agent_ids", None) or list(observed.keys())
        self._copies = {a: (copy.deepcopy(self._connector), stacker(observed[a]), stacker(acted[a])) for a in chosen}
        new = {a: self._copies[a][0].setup(observed[a], acted[a]) if a in chosen else s for a, s in observed.items()}
        return spaces.Dict(list(new.items())) if self._is_multi_agent else new[None]

    def __call__(self, *, batch: dict[str, Any], episodes: list[Any], **kwargs: Any) -> dict[str, Any]:
        for episode in self.single_agent_episode_iterator(episodes):
            if episode.agent_id in self._copies:
                connector, stack, stack_actions = self._copies[episode.agent_id]
                action, reward = episode.get_actions(-1, fill=0), episode.get_rewards(-1, fill=0)
                step = ConnectorStep(np.array([not episode]), stack_actions([action]), np.array([reward], "f4"), False)
                start = connector.initial_memory()
                step.memory = episode.custom_data.get(self, None if start is None else tree.stack([start]))
                episode.observations[-1] = tree.take(connector.transform(stack(episode.observations[-1:]), step), 0)
                episode.custom_data[self] = step.memory
        return batch


class LearnerPipeline:
    """The `learner_connector`. It sees each segment as an episode, and may change its rewards or add columns."""

    def __init__(self, factory: Any, module: Any) -> None:
        own = module.observation_space, module.action_space
        # A built-in connector's work has been done on the runner, and is in the batch.
        self.pieces = [p for p in pieces_of("learner_connector", factory, *own, None) if isinstance(p, ConnectorV2)]
        for piece in self.pieces:
            piece.connect(*own)

    def __call__(self, module_id: str, modules: Any, batch: Batch) -> Batch:
        if not self.pieces:
            return batch
        episodes = [_as_episode(module_id, modules[module_id], batch, i) for i in range(len(batch.terminated))]
        added = _run(self.pieces, modules, episodes, None)
        columns = {
            Columns.OBS: [obs for episode in episodes for obs in episode.observations[:-1]],
            Columns.REWARDS: [np.float32(reward) for episode in episodes for reward in episode.rewards],
        }
        for name, by_episode in added.items():
            rows = [row for key in [*episodes, None] for row in by_episode.get(key, ())]
            if len(rows) != len(batch):
                refuse(f"A learner_connector's column {name!r} of {len(rows)} rows, for {len(batch)} steps,", PREPARE)
            columns[name] = rows
        changed = copy.copy(batch)  # APPO trains on a batch more than once.
        changed.columns = batch.columns | {name: tree.stack(rows) for name, rows in columns.items()}
        return changed


def _as_episode(module_id: str, module: Any, batch: Batch, index: int) -> SingleAgentEpisode:
    rows = slice(batch.offsets[index], batch.offsets[index + 1])
    episode = SingleAgentEpisode(int(batch.episode_ids[index]), module_id)
    episode.agent_id, episode.is_numpy = batch.agent_ids[index], True
    episode.observation_space, episode.action_space = module.observation_space, module.action_space
    episode.is_terminated = bool(batch.terminated[index])
    episode.observations, episode.actions, episode.rewards = (
        list(tree.unstack(tree.tree_map(np.copy, tree.take(batch[name], rows))))
        for name in (Columns.OBS, Columns.ACTIONS, Columns.REWARDS)
    )
    # A batch keeps no observation after a termination.
    last = episode.observations[-1] if episode.is_terminated else tree.take(batch.last[Columns.OBS], index)
    episode.observations.append(last)
    infos = list(batch[Columns.INFOS][rows]) if Columns.INFOS in batch else [{}] * len(episode)
    episode.infos = [*infos, {}]
    return episode
