"""What `rl train` sets before the user's `--set`."""

from rl.algorithms.algorithm_config import AlgorithmConfig
from rl.env.registry import OPEN_SPIEL_PREFIX


def default_config(algo: str, env: str) -> AlgorithmConfig:
    config = AlgorithmConfig(algo).environment(env)
    return game_config(config) if env.startswith(OPEN_SPIEL_PREFIX) else config


def game_config(config: AlgorithmConfig) -> AlgorithmConfig:
    return config.self_play()
