import itertools
import math
import statistics

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rl.ops import groups
from rl.ops import token_losses as losses

tokens = st.lists(st.tuples(st.floats(-6, 0), st.floats(-6, 0), st.floats(-3, 3), st.integers(0, 2)), min_size=1)
rewards = st.lists(st.floats(-100, 100).map(lambda value: round(value, 2)), min_size=2, max_size=8)


def clipped(ratio, advantage, low, high):
    return max(-advantage * ratio, -advantage * min(max(ratio, 1 - low), 1 + high))


@given(tokens)
def test_each_loss_follows_its_formula(rows):
    logp, logq, advantages, sequences = (torch.tensor(np.array(column)) for column in zip(*rows))
    ratio = losses.probability_ratio(logp - logq)
    ours = [
        losses.dual_clip(ratio, advantages, 0.2, 0.28, 3.0),
        losses.gspo(logp - logq, advantages, sequences, 3e-4, 4e-4),
        losses.cispo(logp, ratio, advantages, 2.0),
        losses.masked_importance(logp, logq, advantages, 0.2, 1e-3),
        losses.reference_kl(logp, logq),
    ]
    for index, (lp, lq, a, sequence) in enumerate(rows):
        rho, moved = math.exp(lp - lq), math.exp(lp) - math.exp(lq)
        mean = statistics.fmean(p - q for p, q, _, s in rows if s == sequence)
        keep = not (a > 0 and moved > 0.2) and not (a < 0 and moved < -0.2)
        naive = [
            min(clipped(rho, a, 0.2, 0.28), -a * 3) if a < 0 else clipped(rho, a, 0.2, 0.28),
            clipped(math.exp(mean), a, 3e-4, 4e-4),
            -min(rho, 2) * a * lp,
            -keep * a * rho + 1e-3 * (lp - lq) ** 2,
            min(math.exp(lq - lp) - (lq - lp) - 1, 10),
        ]
        assert [loss[index].item() for loss in ours] == pytest.approx(naive, abs=1e-9)


def test_a_token_that_the_sampler_thought_impossible_keeps_the_gradient_finite():
    logp, logq = torch.tensor([-0.1, -200.0], requires_grad=True), torch.tensor([-200.0, -0.1])
    loss = losses.dual_clip(losses.probability_ratio(logp - logq), torch.ones(2), 0.2, 0.2, 3)
    (loss + losses.reference_kl(logp, logq)).sum().backward()
    assert logp.grad.isfinite().all()


@given(rewards)
def test_advantages_follow_their_formulas(values):
    mean, std, array = statistics.fmean(values), statistics.stdev(values), np.array(values)
    assert groups.group_advantages(array) == pytest.approx([(r - mean) / (std + 1e-6) for r in values], abs=1e-6)
    assert groups.group_advantages(array, False) == pytest.approx([r - mean for r in values], abs=1e-9)
    others = [(sum(values) - r) / (len(values) - 1) for r in values]
    assert groups.leave_one_out_advantages(array) == pytest.approx(array - others, abs=1e-9)


@pytest.mark.parametrize("values", [[0.2] * 3, [0.1] * 7, [5.0], []])
def test_equal_rewards_give_exactly_zero(values):
    for estimate in (groups.group_advantages, groups.leave_one_out_advantages):
        assert estimate(np.array(values)).tolist() == [0] * len(values)


def test_huge_rewards_give_finite_advantages():
    assert groups.group_advantages(np.array([1e300, -1e300])) == pytest.approx([0.5**0.5, -(0.5**0.5)])


@given(rewards)
def test_whitening_is_over_tokens(values):
    counts = np.arange(len(values)) + 1
    per_token = np.repeat(values, counts)
    expected = (np.array(values) - per_token.mean()) / (per_token.std() + 1e-6)
    assert groups.whiten(np.array(values), counts) == pytest.approx(expected, abs=1e-6)


@given(st.lists(st.booleans(), min_size=1, max_size=7), st.integers(1, 7))
def test_pass_at_k_is_the_share_of_subsets_with_a_pass(passed, k):
    k = min(k, len(passed))
    share = statistics.fmean(map(any, itertools.combinations(passed, k)))
    assert groups.pass_at_k(len(passed), sum(passed), k) == pytest.approx(share)
