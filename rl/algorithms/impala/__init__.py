"""IMPALA (Espeholt et al. 2018)."""

from rl.algorithms.impala.impala import IMPALA, IMPALAConfig, IMPALALearner

__all__ = ["IMPALA", "IMPALAConfig", "IMPALALearner"]
