"""The env that a checkpoint is evaluated on."""

from typing import Any

from rl.algorithms.algorithm_config import AlgorithmConfig
from rl.env.multi_agent_env import MultiAgentEnv
from rl.env.registry import EnvContext, make_env
from rl.training.assembly import evaluation_config


def evaluation_env(config: AlgorithmConfig, **options: Any) -> Any:
    config = evaluation_config(config)
    return make_env(config.env, EnvContext({**config.env_config, **options}))


def is_game(env: Any) -> bool:
    """Whether one policy can take any seat against others."""
    if not isinstance(env, MultiAgentEnv) or len(agents := MultiAgentEnv.agent_ids(env)) < 2:
        return False
    spaces = [(env.get_observation_space(agent), env.get_action_space(agent)) for agent in agents]
    return all(pair == spaces[0] for pair in spaces)
