"""RLlib's env classes, and its way of calling an env's creator."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
from gymnasium import spaces

from rl.compat.refusals import OLD_PETTINGZOO, refuse
from rl.env import copies, pettingzoo, registry
from rl.env import multi_agent_env as core
from rl.env.changes import NO_CHANGES, Changes
from rl.env.multi_agent_env import PerAgent
from rl.errors import accepts

# Marks an env's Dict of spaces by agent. Old scripts give it to a policy, since it used to be one agent's space.
BY_AGENT = "is_by_agent"


class EnvError(Exception):
    """For an env to raise."""


class EnvContext(registry.EnvContext):
    """An env's config, with the attributes that RLlib gives it."""

    def __init__(
        self,
        env_config: Mapping[str, Any] | None = None,
        worker_index: int = 0,
        vector_index: int = 0,
        remote: bool = False,
        num_workers: int | None = None,
        recreated_worker: bool = False,
    ) -> None:
        super().__init__(env_config, worker_index, vector_index)
        self.remote, self.num_workers, self.recreated_worker = remote, num_workers, recreated_worker


def register_env(name: str, env_creator: Callable[..., Any]) -> None:
    """In a script that uses Ray, its trials and tasks can find the env too."""
    registry.register_env(name, env_creator)
    if "ray" in sys.modules:
        from ray import tune

        tune.register_env(name, env_creator)


def create(
    env: Any, context: EnvContext, adapt: Callable[[Any], Any] = lambda env: env, changes: Changes = NO_CHANGES
) -> Any:
    """RLlib hands a class or function the whole `env_config`, whatever its parameter is called."""
    env = registry.resolve(env)
    if not (callable(env) and accepts(env, 1)):
        return adapt(registry.make_env(env, context, changes))

    def creator(config: Any) -> Any:
        return adapt(env(config))

    creator.__name__ = registry.env_name(env)
    return registry.make_env(creator, context, changes)


_GymEnv: Any = gym.Env  # As in RLlib, though the types of its methods differ.


class _Count:
    """The length of an attribute. Unlike a property, an env may assign a number of its own, as old ones do."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, env: Any, owner: type) -> Any:
        return self if env is None else len(getattr(env, self._name))


class MultiAgentEnv(core.MultiAgentEnv, _GymEnv):
    """`rl.MultiAgentEnv` as a Gymnasium env, with RLlib's attributes."""

    def __init__(self) -> None:
        self._agent_ids: Any = getattr(self, "_agent_ids", set())
        if not self.agents:
            self.agents = sorted(self._agent_ids, key=str)
        if not self.possible_agents:
            self.possible_agents = list(self.agents)

    num_agents, max_num_agents = _Count("agents"), _Count("possible_agents")

    def render(self) -> Any:
        return None

    def get_agent_ids(self) -> set[Any]:
        return set(getattr(self, "_agent_ids", ()) or self.agents)

    def with_agent_groups(
        self, groups: Mapping[Any, Sequence[Any]], obs_space: Any = None, act_space: Any = None
    ) -> "MultiAgentEnv":
        """This env with each group as one agent, which observes and acts in tuples and earns its members' sum."""
        return _Grouped(self, groups, obs_space, act_space)


class _Grouped(MultiAgentEnv):
    def __init__(self, env: MultiAgentEnv, groups: Mapping[Any, Sequence[Any]], obs_space: Any, act_space: Any) -> None:
        self.env, self.groups = env, groups
        self._members = [agent for members in groups.values() for agent in members]
        if len(set(self._members)) < len(self._members):
            raise ValueError(f"An agent is in two of the groups {groups}. Give each agent one group at most.")
        self.agents = [*groups, *(agent for agent in env.possible_agents if agent not in self._members)]
        self.observation_space, self.action_space = obs_space, act_space
        super().__init__()

    def get_observation_space(self, agent_id: Any) -> gym.Space:
        return self._space_of(agent_id, self.observation_space, self.env.get_observation_space)

    def get_action_space(self, agent_id: Any) -> gym.Space:
        return self._space_of(agent_id, self.action_space, self.env.get_action_space)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> Any:
        obs, infos = self.env.reset(seed=seed, options=options)
        return self._joined(obs, tuple), self._joined(infos, _group_info)

    def step(self, action_dict: PerAgent) -> Any:
        actions: PerAgent = {}
        for agent, action in action_dict.items():
            actions |= dict(zip(self.groups[agent], action)) if agent in self.groups else {agent: action}
        return tuple(map(self._joined, self.env.step(actions), (tuple, sum, all, all, _group_info)))

    def close(self) -> None:
        self.env.close()

    def _space_of(self, agent: Any, given: Any, of_member: Callable[[Any], gym.Space]) -> gym.Space:
        if agent not in self.groups:
            return of_member(agent)
        return spaces.Tuple(map(of_member, self.groups[agent])) if given is None else given

    def _joined(self, values: PerAgent, join: Any) -> PerAgent:
        joined = {agent: value for agent, value in values.items() if agent not in self._members}
        for group, members in self.groups.items():
            present = [values[agent] for agent in members if agent in values]
            if present and len(present) < len(members) and join in (tuple, all):
                raise ValueError(f"Only some of the group {group!r} took part in a step. All its agents must.")
            if present:
                joined[group] = join(present)
        return joined


def _group_info(infos: list[Any]) -> dict[str, Any]:
    return {"_group_info": infos}


class _WithSpacesByAgent(MultiAgentEnv):
    def _declare(self, agents: Sequence[Any]) -> None:
        self.agents = list(agents)
        self.observation_spaces = {agent: self.get_observation_space(agent) for agent in agents}
        self.action_spaces = {agent: self.get_action_space(agent) for agent in agents}
        self.observation_space, self.action_space = (
            spaces.Dict(self.observation_spaces),
            spaces.Dict(self.action_spaces),
        )
        for space in self.observation_space, self.action_space:
            setattr(space, BY_AGENT, True)


def make_multi_agent(env_name_or_creator: Any) -> type[MultiAgentEnv]:
    """A class that plays `env_config["num_agents"]` independent copies of a single-agent env."""

    def make(config: Mapping[str, Any]) -> Any:
        is_name = isinstance(env_name_or_creator, str)
        return create(env_name_or_creator, EnvContext({} if is_name else config))

    class MultiEnv(copies.make_multi_agent(make), _WithSpacesByAgent):  # type: ignore[misc]
        def __init__(self, config: Mapping[str, Any] | None = None) -> None:
            super().__init__(config)  # type: ignore[call-arg]
            self._declare(self.possible_agents)

    return MultiEnv


class PettingZooEnv(pettingzoo.PettingZooEnv, _WithSpacesByAgent):
    """An env of PettingZoo's turn-based API, with its spaces by agent."""

    def __init__(self, env: Any) -> None:
        super().__init__(_current(env))
        self._declare(self.possible_agents)

    get_sub_environments = property(lambda self: self.env.unwrapped)


class ParallelPettingZooEnv(pettingzoo.ParallelPettingZooEnv, _WithSpacesByAgent):
    """An env of PettingZoo's parallel API, with its spaces by agent."""

    def __init__(self, env: Any) -> None:
        super().__init__(_current(env))
        self._declare(self.possible_agents)
        self.par_env = env

    get_sub_environments = property(lambda self: self.env.unwrapped)


def _current(env: Any) -> Any:
    if not inspect.signature(env.reset).parameters:
        refuse("A PettingZoo env whose reset() takes no seed", OLD_PETTINGZOO)
    return env
