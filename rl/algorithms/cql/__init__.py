"""Conservative Q-Learning (Kumar et al. 2020), for continuous and for discrete actions."""

from rl.algorithms.cql.cql import CQL, CQLConfig, CQLLearner, CQLTraining

__all__ = ["CQL", "CQLConfig", "CQLLearner", "CQLTraining"]
