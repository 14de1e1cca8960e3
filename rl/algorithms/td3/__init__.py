"""Twin Delayed DDPG (Fujimoto et al. 2018)."""

from rl.algorithms.td3.td3 import TD3, TD3Config, TD3Learner, TD3Module, TD3Training

__all__ = ["TD3", "TD3Config", "TD3Learner", "TD3Module", "TD3Training"]
