"""Deep Q-Networks (Mnih et al. 2015), with double Q-learning, dueling heads, n-step targets and priorities."""

from rl.algorithms.dqn.dqn import DQN, DQNConfig, DQNLearner, DQNTraining
from rl.core.rl_module.dqn_module import DQNModule

__all__ = ["DQN", "DQNConfig", "DQNLearner", "DQNModule", "DQNTraining"]
