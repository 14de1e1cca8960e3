"""Weighted importance sampling: a policy's return, from episodes that another one played."""

import numpy as np


def weighted_returns(
    log_ratios: list[np.ndarray], rewards: list[np.ndarray], gamma: float, counts: np.ndarray
) -> tuple[np.ndarray, float]:
    """The per-decision estimate (Precup et al. 2000) for each row of `counts` [R, episodes], which weighs the episodes.

    Each step's reward is averaged with the ratios up to that step, and an episode that has ended keeps its last ratio.
    Also returns the effective number of episodes at the last step (Kish's), or 0 if the policy would have played none.
    """
    lengths = np.array([len(own) for own in rewards])
    order = np.argsort(-lengths, kind="stable")
    starts, lengths, counts = (lengths.cumsum() - lengths)[order], lengths[order], counts[:, order]
    flat_ratios, flat_rewards = np.concatenate(log_ratios), np.concatenate(rewards)
    log_weights, values = np.zeros(len(order)), np.zeros(len(counts))
    # Ended episodes are summed once, so that the work grows with the rows, and not with episodes × the longest.
    ended, ended_scale = np.zeros(len(counts)), -np.inf
    going = len(order)
    for t in range(lengths[0]):
        log_weights[:going] += flat_ratios[starts[:going] + t]
        if (scale := max(log_weights[:going].max(), ended_scale)) == -np.inf:
            return values, 0.0
        weights, before = np.exp(log_weights[:going] - scale), ended * np.exp(ended_scale - scale)
        totals = counts[:, :going] @ weights + before
        values += gamma**t * (counts[:, :going] @ (weights * flat_rewards[starts[:going] + t])) / totals.clip(1e-300)
        still = int(np.count_nonzero(lengths[:going] > t + 1))
        if (scale := max(log_weights[still:going].max(initial=-np.inf), ended_scale)) > -np.inf:
            added = counts[:, still:going] @ np.exp(log_weights[still:going] - scale)
            ended, ended_scale = ended * np.exp(ended_scale - scale) + added, scale
        going = still
    weights = np.exp(log_weights - log_weights.max())
    return values, float(weights.sum() ** 2 / np.square(weights).sum())
