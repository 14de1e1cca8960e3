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


def capped_ratios(log_ratios: np.ndarray, cap: float) -> np.ndarray:
    return np.exp(np.minimum(log_ratios, np.log(cap)))


def vtrace(
    log_ratios: np.ndarray,
    rewards: np.ndarray,
    values: np.ndarray,
    ends: np.ndarray,
    bootstrap: np.ndarray,
    gamma: float,
    clip_rho: float = 1.0,
    clip_pg_rho: float = 1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """V-trace value targets and policy-gradient advantages (Espeholt et al. 2018, section 4).

    `log_ratios` is the target policy's log-prob less the sampler's.
    """
    deltas = capped_ratios(log_ratios, clip_rho) * (rewards + gamma * following(values, ends, bootstrap) - values)
    targets = values + backward_recurrence(deltas, gamma * capped_ratios(log_ratios, 1), ends)
    advantages = capped_ratios(log_ratios, clip_pg_rho) * (
        rewards + gamma * following(targets, ends, bootstrap) - values
    )
    return targets.astype(np.float32), advantages.astype(np.float32)
