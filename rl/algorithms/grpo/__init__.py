"""Group Relative Policy Optimization for language models (Shao et al. 2024)."""

from rl.algorithms.grpo.config import GRPOConfig, GRPOTraining
from rl.algorithms.grpo.grpo import GRPO
from rl.algorithms.grpo.learner import GRPOLearner

__all__ = ["GRPO", "GRPOConfig", "GRPOLearner", "GRPOTraining"]
