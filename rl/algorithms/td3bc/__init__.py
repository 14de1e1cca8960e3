"""TD3+BC (Fujimoto and Gu 2021): TD3 on recordings, with a policy that stays near the recorded actions."""

from rl.algorithms.td3bc.td3bc import TD3BC, TD3BCConfig, TD3BCLearner, TD3BCTraining

__all__ = ["TD3BC", "TD3BCConfig", "TD3BCLearner", "TD3BCTraining"]
