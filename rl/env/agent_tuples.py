"""Gymnasium envs that hold a tuple entry for each agent, as Level-Based Foraging and RWARE do."""

from typing import Any

import gymnasium as gym
import numpy as np

from rl.env.multi_agent_env import MultiAgentEnv, PerAgent, with_all_flags
from rl.env.snapshot import layers


def has_agent_tuples(env: gym.Env) -> bool:
    """Whether it declares `n_agents`, and both of its spaces are Tuples of that length."""
    count, spaces = getattr(env.unwrapped, "n_agents", None), (env.observation_space, env.action_space)
    return count is not None and all(isinstance(space, gym.spaces.Tuple) and len(space) == count for space in spaces)


class AgentTuples(MultiAgentEnv):
    """Its agents are 0, 1, … A reward or a flag is given either for each of them, or once for all."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.observation_spaces = dict(enumerate(env.observation_space))
        self.action_spaces = dict(enumerate(env.action_space))
        self.possible_agents = list(self.action_spaces)
        self._actions: PerAgent = {}  # The latest of each agent, since the env also wants one from those that are done.
        for layer in layers(env):
            if isinstance(layer, gym.wrappers.PassiveEnvChecker):
                layer.checked_step = True  # It would warn that the reward is not one number.

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[PerAgent, PerAgent]:
        obs, info = self.env.reset(seed=seed, options=options)
        return dict(enumerate(obs)), dict.fromkeys(self.possible_agents, info)

    def step(self, action_dict: PerAgent) -> tuple[PerAgent, PerAgent, PerAgent, PerAgent, PerAgent]:
        self._actions |= action_dict
        obs, *numbers, info = self.env.step(tuple(self._actions[agent] for agent in self.possible_agents))
        rewards, ends, cuts = (self._of_agents(values, action_dict) for values in numbers)
        over = all(ends[agent] or cuts[agent] for agent in action_dict)
        seen = {agent: obs[agent] for agent in action_dict}
        return seen, rewards, *with_all_flags(ends, cuts, over), dict.fromkeys(action_dict, info)

    def render(self) -> Any:
        """What the env draws."""
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _of_agents(self, values: Any, agents: PerAgent) -> PerAgent:
        if isinstance(values, list | tuple) or (isinstance(values, np.ndarray) and values.ndim):
            return {agent: values[agent] for agent in agents}
        return dict.fromkeys(agents, values)
