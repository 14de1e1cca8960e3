"""Monotonic Advantage Re-Weighted Imitation Learning (Wang et al. 2018)."""

from rl.algorithms.marwil.marwil import MARWIL, MARWILConfig, MARWILLearner, MARWILTraining

__all__ = ["MARWIL", "MARWILConfig", "MARWILLearner", "MARWILTraining"]
