"""Statistics for a handful of seeds, after Agarwal et al. 2021, "Deep RL at the edge of the statistical precipice"."""

import numpy as np

RESAMPLES, CONFIDENCE = 2000, 0.95
_TAILS = [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """The mean along the last axis, without the lowest and the highest quarter, each rounded down."""
    count = scores.shape[-1]
    mean: np.ndarray = np.sort(scores)[..., count // 4 : count - count // 4].mean(-1)
    return mean


def interquartile_mean_interval(scores: np.ndarray) -> np.ndarray:
    """The percentile bootstrap's low and high end, for `scores` of shape `[runs]`."""
    return np.quantile(interquartile_mean(scores[_resamples(len(scores), seed=0)]), _TAILS)


def probability_of_improvement(first: np.ndarray, second: np.ndarray) -> float:
    """The chance that a run of `first` scores more than a run of `second`. A tie is half."""
    return float(_wins(first, second).mean())


def probability_interval(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Its bootstrap interval, with each side's runs resampled apart."""
    rows, columns = (
        np.eye(len(own))[_resamples(len(own), seed)].mean(1) for seed, own in enumerate((first, second))
    )  # How much of each resample each run is.
    return np.quantile((rows @ _wins(first, second) * columns).sum(1), _TAILS)


def _wins(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    wins: np.ndarray = (np.sign(first[:, None] - second) + 1) / 2
    return wins


def _resamples(count: int, seed: int) -> np.ndarray:
    """Always the same, so that a table can be made again and a band is smooth."""
    return np.random.default_rng(seed).integers(count, size=(RESAMPLES, count))
