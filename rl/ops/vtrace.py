"""Off-policy value targets, in the shapes of `rl.ops.returns`."""

import numpy as np

from rl.ops.returns import backward_recurrence, following


def capped_ratios(log_ratios: np.ndarray, cap: float) -> np.ndarray:
    """Importance weights of at most `cap`, without overflow."""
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
