"""What a centralised critic sees of a multi-agent env."""

from typing import Any

import numpy as np
from gymnasium import spaces

from rl.env.multi_agent_env import MultiAgentEnv, PerAgent
from rl.env.spaces import flat_box, flattener, stacker


class JointState:
    """The env's own `state()` if it has a `state_space`, else each agent's latest observation, flat, in a row."""

    def __init__(self, env: MultiAgentEnv) -> None:
        self._env = env
        self._parts: dict[Any, tuple[slice, Any, Any]] = {}
        if env.state_space is not None:
            self.space = env.state_space
            return
        if not (agents := MultiAgentEnv.agent_ids(env)):
            raise ValueError("centralized_critic needs the env's possible_agents, or its state_space and state().")
        size = 0
        for agent in agents:
            space = env.get_observation_space(agent)
            start, size = size, size + flat_box(space).shape[0]
            self._parts[agent] = slice(start, size), stacker(space), flattener(space)
        self.space = spaces.Box(-np.inf, np.inf, (size,), np.float32)

    def update(self, previous: Any, obs: PerAgent) -> Any:
        """The state after a step that gave `obs`. `previous` is None after a reset."""
        if not self._parts:
            return self._env.state()
        state = np.zeros(self.space.shape or 0, np.float32) if previous is None else previous.copy()
        for agent, seen in obs.items():
            span, stack, flatten = self._parts[agent]
            state[span] = flatten(stack([seen]))[0]
        return state
