"""IMPALA (Espeholt et al. 2018)."""

from rl.algorithms.impala.impala import IMPALA, IMPALAConfig, IMPALALearner, IMPALATraining

__all__ = ["IMPALA", "IMPALAConfig", "IMPALALearner", "IMPALATraining"]
