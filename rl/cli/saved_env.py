"""The env that a checkpoint is evaluated on, and whether it is a game."""

from typing import Any

from rl.env.multi_agent_env import MultiAgentEnv
from rl.training.saved_env import evaluation_env

__all__ = ["evaluation_env", "is_game"]


def is_game(env: Any) -> bool:
    """Whether one policy can take any seat against others."""
    if not isinstance(env, MultiAgentEnv) or len(agents := MultiAgentEnv.agent_ids(env)) < 2:
        return False
    spaces = [(env.get_observation_space(agent), env.get_action_space(agent)) for agent in agents]
    return all(pair == spaces[0] for pair in spaces)
