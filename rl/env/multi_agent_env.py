"""The interface of envs with several agents."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

AgentID = Any  # Anything hashable.
PerAgent = dict[Any, Any]


class MultiAgentEnv:
    """An env whose `reset` and `step` speak in dicts by agent id.

    The agents that get an observation act next: all of them, one at a time, or any mixture. Any agent can
    be rewarded at any step. `"__all__"` in `terminateds` or `truncateds` ends the episode.

    Declare spaces in `observation_spaces` and `action_spaces`, by agent, or in `observation_space` and
    `action_space` if all agents share them. For a centralised critic, you may offer `state_space` and `state()`.
    With `get_state()` and `set_state(state)`, a restored run goes on in the middle of its episodes.
    """

    agents: Sequence[AgentID] = ()
    possible_agents: Sequence[AgentID] = ()
    observation_spaces: Mapping[Any, gym.Space] | None = None
    action_spaces: Mapping[Any, gym.Space] | None = None
    observation_space: gym.Space | None = None
    action_space: gym.Space | None = None
    state_space: gym.Space | None = None
    _np_random: np.random.Generator | None = None

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[PerAgent, PerAgent]:
        """Start an episode, and return `(observations, infos)`. This base method only seeds `np_random`."""
        if seed is not None:
            self._np_random = np.random.default_rng(seed)
        return {}, {}

    def step(self, action_dict: PerAgent) -> tuple[PerAgent, PerAgent, PerAgent, PerAgent, PerAgent]:
        """Return `(observations, rewards, terminateds, truncateds, infos)`."""
        raise NotImplementedError(f"{type(self).__name__} must define step().")

    def state(self) -> Any:
        """The whole env's state, a member of `state_space`."""
        raise NotImplementedError(f"{type(self).__name__} has a state_space, so it must define state().")

    def close(self) -> None:
        """Release what the env holds."""

    @property
    def np_random(self) -> np.random.Generator:
        """The generator that `reset(seed=...)` seeds, and that a checkpoint keeps."""
        if self._np_random is None:
            self._np_random = np.random.default_rng()
        return self._np_random

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        self._np_random = generator

    @property
    def unwrapped(self) -> "MultiAgentEnv":
        """The env itself, for code that is written for Gymnasium's."""
        return self

    def agent_ids(self) -> list[AgentID]:
        """The agents known in advance."""
        return list(self.possible_agents or self.observation_spaces or self.agents)

    def get_observation_space(self, agent_id: AgentID) -> gym.Space:
        """That agent's own space, or else the shared one."""
        return self._space("observation", agent_id)

    def get_action_space(self, agent_id: AgentID) -> gym.Space:
        """That agent's own space, or else the shared one."""
        return self._space("action", agent_id)

    def _space(self, kind: str, agent_id: Any) -> gym.Space:
        by_agent, shared = getattr(self, f"{kind}_spaces"), getattr(self, f"{kind}_space")
        if by_agent and agent_id in by_agent:
            return by_agent[agent_id]
        if isinstance(shared, gym.spaces.Dict) and agent_id in shared.spaces:
            return shared[agent_id]
        if shared is None:
            raise ValueError(
                f"{type(self).__name__} has no {kind} space for agent {agent_id!r}. Set {kind}_spaces to a dict "
                f"by agent id, or {kind}_space to the space that all agents share."
            )
        return shared


def with_all_flags(terminateds: PerAgent, truncateds: PerAgent, over: bool) -> tuple[PerAgent, PerAgent]:
    """Add `"__all__"`, without turning an agent's truncation into a termination."""
    terminated = over and all(terminateds.values())
    return {**terminateds, "__all__": terminated}, {**truncateds, "__all__": over and not terminated}
