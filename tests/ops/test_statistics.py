import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rl.ops.moments import Moments
from rl.ops.ratings import elo_ratings, wilson_interval
from rl.ops.schedules import value_at


@given(st.integers(1, 30), st.integers(1, 30), st.integers(0, 1000))
def test_merged_moments_are_those_of_all_rows(first, second, seed):
    rows = np.random.default_rng(seed).normal(1e4, 3, (first + second, 2))
    merged = Moments.of(rows[:first]).merge(Moments.of(rows[first:]))
    assert merged.rows == len(rows)
    np.testing.assert_allclose([merged.mean, merged.variance], [rows.mean(0), rows.var(0)], rtol=1e-8)


@given(st.lists(st.integers(-600, 600), min_size=1, max_size=6))
def test_elo_recovers_the_ratings_that_made_the_scores(others):
    true = np.array([0, *others])
    points = 1e7 / (1 + 10 ** ((true[None] - true[:, None]) / 400)) * (1 - np.eye(len(true)))
    np.testing.assert_allclose(elo_ratings(points), true, atol=0.1)


def test_elo_is_finite_for_the_unbeaten_and_for_those_who_never_played():
    ratings = elo_ratings(np.array([[0.0, 0, 0], [100, 0, 0], [0, 0, 0]]))
    np.testing.assert_allclose(ratings, [0, 400 * np.log10(201), 0], atol=0.1)


@given(st.integers(1, 500), st.floats(0, 1))
def test_the_interval_ends_where_the_score_is_two_deviations_away(games, score):
    low, high = wilson_interval(score, games)
    for end in (low, high):
        assert (score - end) ** 2 == pytest.approx(1.96**2 * end * (1 - end) / games, abs=1e-9)
    assert low < high


def test_a_schedule_is_linear_then_constant():
    assert [value_at([[0, 1.0], [10, 0.0], [20, 4.0]], step) for step in (0, 5, 15, 99)] == [1, 0.5, 2, 4]
