"""Implicit Q-Learning (Kostrikov et al. 2022), for continuous and for discrete actions."""

from rl.algorithms.iql.iql import IQL, IQLConfig, IQLLearner, IQLModule, IQLTraining

__all__ = ["IQL", "IQLConfig", "IQLLearner", "IQLModule", "IQLTraining"]
