"""Asynchronous PPO, after IMPACT (Luo et al. 2020)."""

from rl.algorithms.appo.appo import APPO, APPOConfig, APPOLearner, APPOTraining

__all__ = ["APPO", "APPOConfig", "APPOLearner", "APPOTraining"]
