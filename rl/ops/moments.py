"""Means and variances that can be merged."""

from typing import NamedTuple

import numpy as np


class Moments(NamedTuple):
    rows: float
    mean: np.ndarray
    variance: np.ndarray

    @staticmethod
    def of(values: np.ndarray) -> "Moments":
        """Over the first axis."""
        return Moments(len(values), values.mean(0, dtype=np.float64), values.var(0, dtype=np.float64))

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both sets of rows together (Chan et al. 1979)."""
        rows = self.rows + other.rows
        share, shift = other.rows / rows, other.mean - self.mean
        variance = (1 - share) * self.variance + share * other.variance + share * (1 - share) * shift**2
        return Moments(rows, self.mean + share * shift, variance)
