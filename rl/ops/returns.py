"""Advantages and value targets. Per-row arrays are [N]; `ends` and `bootstrap` are [segments].

`ends` holds each segment's last row, and `bootstrap` the value after it: 0 where the segment terminated.
"""

import numpy as np


def backward_recurrence(terms: np.ndarray, factors: np.ndarray | float, ends: np.ndarray) -> np.ndarray:
    """x[t] = terms[t] + factors[t] * x[t + 1], where nothing follows a segment's last row.

    Each pass doubles the span that a row has summed, so it takes log2(longest segment) passes.
    """
    total = terms.astype(np.float64)
    reach = np.broadcast_to(factors, total.shape).astype(np.float64)
    reach[ends] = 0
    span = 1
    while span < len(total) and reach.any():
        total[:-span] += reach[:-span] * total[span:]
        reach[:-span] = reach[:-span] * reach[span:]
        span *= 2
    return total


def following(values: np.ndarray, ends: np.ndarray, bootstrap: np.ndarray) -> np.ndarray:
    """For each row, the value of the next one."""
    shifted = np.roll(values, -1)
    shifted[ends] = bootstrap
    return shifted


def generalized_advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    ends: np.ndarray,
    bootstrap: np.ndarray,
    gamma: float,
    lambda_: float,
) -> np.ndarray:
    """GAE (Schulman et al. 2016, eq. 16). Adding `values` gives the value targets."""
    deltas = rewards + gamma * following(values, ends, bootstrap) - values
    return backward_recurrence(deltas, gamma * lambda_, ends).astype(np.float32)
