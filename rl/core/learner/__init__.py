"""Updating modules."""

from rl.core.learner.learner import Learner
from rl.core.learner.learner_group import LearnerGroup

__all__ = ["Learner", "LearnerGroup"]
