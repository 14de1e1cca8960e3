"""Soft Actor-Critic (Haarnoja et al. 2018), for continuous and for discrete actions (Christodoulou 2019)."""

from rl.algorithms.sac.sac import SAC, SACConfig, SACLearner, SACTraining
from rl.core.rl_module.sac_module import SACModule

__all__ = ["SAC", "SACConfig", "SACLearner", "SACModule", "SACTraining"]
