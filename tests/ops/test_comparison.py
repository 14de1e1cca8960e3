import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rl.ops import comparison

SCORES = st.lists(st.integers(-5, 5), min_size=1, max_size=13).map(lambda scores: np.array(scores, float))


@given(SCORES, SCORES)
def test_the_estimates_are_scipys(first, second):
    assert comparison.interquartile_mean(first) == pytest.approx(stats.trim_mean(first, 0.25))
    wins = stats.mannwhitneyu(first, second).statistic
    assert comparison.probability_of_improvement(first, second) == pytest.approx(wins / len(first) / len(second))


def test_the_intervals_are_those_of_all_possible_resamples():
    first, second = np.array([0.0, 1, 3, 7, 20]), np.array([2.0, 4, 5])
    resamples = [list(map(np.array, itertools.product(own, repeat=len(own)))) for own in (first, second)]
    means = [stats.trim_mean(own, 0.25) for own in resamples[0]]
    chances = [(own[:, None] > other).mean() for own in resamples[0][::7] for other in resamples[1]]
    for interval, every in [
        (comparison.interquartile_mean_interval(first), means),
        (comparison.probability_interval(first, second), chances),
    ]:
        for end, share in zip(interval, (0.025, 0.975)):
            assert np.quantile(every, share - 0.012) - 1e-9 <= end <= np.quantile(every, share + 0.012) + 1e-9
