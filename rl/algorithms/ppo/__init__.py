"""Proximal Policy Optimization (Schulman et al. 2017)."""

from rl.algorithms.ppo.ppo import PPO, PPOConfig, PPOLearner, PPOTraining

__all__ = ["PPO", "PPOConfig", "PPOLearner", "PPOTraining"]
