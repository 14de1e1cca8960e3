"""Multi-agent simulators that step their own copies."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from rl.data import tree
from rl.env.batched import on_host
from rl.env.calls import method_of
from rl.env.env_group import EnvGroup, Outcome
from rl.env.multi_agent_env import MultiAgentEnv, PerAgent
from rl.env.spaces import as_gymnasium, stacker
from rl.errors import BadEnvData


class BatchedMultiAgentEnv:
    """`num_envs` copies of an env in which all agents act at every step, and end together.

    Each value is an array or a tensor with a row for each copy. Actions come as the observations are given. The spaces
    are one copy's, by agent. For a centralised critic, you may offer `state_space` and `state()`.
    """

    num_envs: int
    observation_spaces: Mapping[Any, gym.Space]
    action_spaces: Mapping[Any, gym.Space]
    state_space: gym.Space | None = None

    def reset(self, indices: list[int], seed: int | None = None) -> PerAgent:
        """Start new episodes in these copies, and return the observations of all copies, by agent."""
        raise NotImplementedError(f"{type(self).__name__} must define reset(indices, seed).")

    def step(self, actions: PerAgent) -> tuple[PerAgent, PerAgent, Any, Any]:
        """Return observations and rewards by agent, and which copies have terminated and been truncated.

        A copy that has ended shows its last observation, and waits for `reset`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define step().")

    def state(self) -> Any:
        """Each copy's state, a member of `state_space`."""
        raise NotImplementedError(f"{type(self).__name__} has a state_space, so it must define state().")

    def close(self) -> None:
        """Release what the env holds."""


class Vmas(BatchedMultiAgentEnv):
    """An env from `vmas.make_env`."""

    def __init__(self, env: Any) -> None:
        self.env, self.num_envs = env, env.num_envs
        env.terminated_truncated = True  # Or its time limit would look like a termination.
        self._names = [agent.name for agent in env.agents]
        self.observation_spaces, self.action_spaces = (
            {name: as_gymnasium(space) for name, space in self._by_name(joint.spaces).items()}
            for joint in (env.observation_space, env.action_space)
        )

    def reset(self, indices: list[int], seed: int | None = None) -> PerAgent:
        if len(indices) == self.num_envs:
            return self._by_name(self.env.reset(seed=seed))
        for index in indices[:-1]:
            self.env.reset_at(index, return_observations=False)
        return self._by_name(self.env.reset_at(indices[-1]))

    def step(self, actions: PerAgent) -> tuple[PerAgent, PerAgent, Any, Any]:
        obs, rewards, terminated, truncated, _ = self.env.step(actions)
        return self._by_name(obs), self._by_name(rewards), terminated, truncated

    def _by_name(self, values: Any) -> PerAgent:
        return dict(values) if isinstance(values, Mapping) else dict(zip(self._names, values))


def is_vmas(env: Any) -> bool:
    return all(hasattr(env, name) for name in ("scenario", "reset_at", "terminated_truncated"))


class BatchedGroup(EnvGroup):
    """A copy that gets no actions cannot pause, so it repeats its last ones until it is reset."""

    def __init__(self, env: BatchedMultiAgentEnv) -> None:
        self.env, self.model = env, MultiAgentEnv()
        self.model.observation_spaces, self.model.action_spaces = env.observation_spaces, env.action_spaces
        self.model.state_space = env.state_space
        super().__init__(env.num_envs)
        self._stack = {agent: stacker(space) for agent, space in env.action_spaces.items()}
        self._actions = [{agent: space.sample() for agent, space in env.action_spaces.items()}] * env.num_envs
        self._device: torch.device | None = None
        self._states: Sequence[Any] | None = None

    def state_of(self, index: int) -> Any:
        if self._states is None:
            self._states = self._rows(self.env.state())
        return self._states[index]

    def call(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        return [method_of(self.env, method)(*args, **kwargs)]

    def close(self) -> None:
        self.env.close()

    def _reset(self, indices: list[int], seeds: Sequence[int] | None) -> dict[int, tuple[PerAgent, PerAgent]]:
        obs, self._states = self.env.reset(indices, seeds[0] % 2**31 if seeds else None), None
        if isinstance(leaf := next(tree.leaves(obs))[1], torch.Tensor):
            self._device = leaf.device
        rows = self._rows(obs)
        return {index: (rows[index], {}) for index in indices}

    def _step(self, actions: Mapping[int, PerAgent]) -> dict[int, Outcome]:
        self._firsts, self._states = {}, None
        self._actions = [actions.get(index, last) for index, last in enumerate(self._actions)]
        joint = {agent: stack([own[agent] for own in self._actions]) for agent, stack in self._stack.items()}
        if self._device is not None:
            joint = tree.tree_map(lambda leaf: torch.tensor(leaf, device=self._device), joint)
        obs, rewards, *flags = self.env.step(joint)
        seen, count = self._rows(obs), self.env.num_envs
        paid = list(zip(*[on_host(values).reshape(count).tolist() for values in rewards.values()]))
        ends, cuts = (on_host(values).reshape(count).tolist() for values in flags)
        return {
            i: (seen[i], dict(zip(rewards, paid[i])), {"__all__": ends[i]}, {"__all__": cuts[i]}, {}) for i in actions
        }

    def _rows(self, values: Any) -> Sequence[Any]:
        arrays = tree.tree_map(lambda leaf: np.array(on_host(leaf)), values)
        for path, leaf in tree.leaves(arrays):
            if leaf.shape[:1] != (self.env.num_envs,):
                raise BadEnvData(f"{path or 'The state'} has shape {leaf.shape}, but needs a row for each copy.")
        return tree.unstack(arrays)
