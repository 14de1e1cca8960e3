"""Statistics of the episodes that answer one prompt."""

import math

import numpy as np


def group_advantages(rewards: np.ndarray, divide_by_std: bool = True) -> np.ndarray:
    """GRPO's (R - mean) / (sample std + 1e-6). Equal rewards give exactly 0, which rounding alone would not."""
    rewards = np.asarray(rewards, np.float64)
    if len(rewards) < 2 or rewards.min() == rewards.max():
        return np.zeros(len(rewards))
    scale = max(1.0, np.abs(rewards).max())  # Keeps the squares finite.
    centred = rewards / scale - (rewards / scale).mean()
    return centred / (centred.std(ddof=1) + 1e-6 / scale) if divide_by_std else centred * scale


def leave_one_out_advantages(rewards: np.ndarray) -> np.ndarray:
    """Each reward less the mean of the others (RLOO)."""
    return group_advantages(rewards, divide_by_std=False) * len(rewards) / max(len(rewards) - 1, 1)


def whiten(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Mean 0 and variance 1, where value i stands for `counts[i]` tokens."""
    if values.min() == values.max():
        return np.zeros(len(values))
    centred = values - np.average(values, weights=counts)
    return centred / (math.sqrt(np.average(centred**2, weights=counts)) + 1e-6)


def pass_at_k(n: int, passed: int, k: int) -> float:
    """The chance that k of n episodes, drawn without replacement, hold one that passed (Chen et al. 2021)."""
    return 1 - math.comb(n - passed, k) / math.comb(n, k)
