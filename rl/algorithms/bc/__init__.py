"""Behaviour cloning: supervised learning of recorded actions."""

from rl.algorithms.bc.bc import BC, BCConfig, BCLearner, BCTraining

__all__ = ["BC", "BCConfig", "BCLearner", "BCTraining"]
