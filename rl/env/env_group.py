"""Copies of a multi-agent env that are stepped together, each of which looks like an env of its own."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym

from rl.env.multi_agent_env import MultiAgentEnv, PerAgent

Outcome = tuple[PerAgent, PerAgent, PerAgent, PerAgent, PerAgent]


class EnvGroup:
    """When one copy is reset, so are all whose episodes have ended. Each keeps its first observations until asked."""

    # The spaces and the agents of every copy.
    model: MultiAgentEnv

    def __init__(self, count: int) -> None:
        self.copies: list[MultiAgentEnv] = [_Copy(self, index) for index in range(count)]
        self._ended = set(range(count))
        self._firsts: dict[int, tuple[PerAgent, PerAgent]] = {}

    def seed(self, seeds: Sequence[int]) -> None:
        """Reset every copy."""
        self._firsts, self._ended = self._reset(list(range(len(self.copies))), seeds), set()

    def step(self, actions: Mapping[int, PerAgent]) -> dict[int, Outcome]:
        """Step the copies that have actions."""
        outcomes = self._step(actions)
        self._ended |= {
            i for i, (_, _, ends, cuts, _) in outcomes.items() if ends.get("__all__") or cuts.get("__all__")
        }
        return outcomes

    def reset_copy(self, index: int) -> tuple[PerAgent, PerAgent]:
        if index not in self._firsts:
            self._firsts |= self._reset(sorted({index, *self._ended}), None)
            self._ended = set()
        return self._firsts.pop(index)

    def state_of(self, index: int) -> Any:
        raise NotImplementedError

    def call(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def _reset(self, indices: list[int], seeds: Sequence[int] | None) -> dict[int, tuple[PerAgent, PerAgent]]:
        raise NotImplementedError

    def _step(self, actions: Mapping[int, PerAgent]) -> dict[int, Outcome]:
        raise NotImplementedError


class _Copy(MultiAgentEnv):
    """Its group steps it."""

    def __init__(self, group: EnvGroup, index: int) -> None:
        self.group, self.index = group, index
        self.possible_agents, self.state_space = MultiAgentEnv.agent_ids(group.model), group.model.state_space

    def get_observation_space(self, agent_id: Any) -> gym.Space:
        return self.group.model.get_observation_space(agent_id)

    def get_action_space(self, agent_id: Any) -> gym.Space:
        return self.group.model.get_action_space(agent_id)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[PerAgent, PerAgent]:
        return self.group.reset_copy(self.index)

    def state(self) -> Any:
        return self.group.state_of(self.index)
