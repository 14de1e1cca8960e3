"""`Algorithm`, its config, and a package per algorithm."""

from rl.algorithms.algorithm import Algorithm
from rl.algorithms.algorithm_config import AlgorithmConfig

__all__ = ["Algorithm", "AlgorithmConfig"]
