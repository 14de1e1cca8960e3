import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rl.ops.returns import generalized_advantages
from rl.ops.vtrace import vtrace

lengths = st.lists(st.integers(1, 20), min_size=1, max_size=5)
unit, seeds = st.floats(0, 1), st.integers(0, 10_000)


def segments(lengths, seed):
    rng, ends = np.random.default_rng(seed), np.cumsum(lengths) - 1
    rewards, values, log_ratios = rng.normal(size=(3, sum(lengths)))
    bootstrap = rng.normal(size=len(lengths)) * rng.integers(2, size=len(lengths))
    spans = [slice(end + 1 - length, end + 1) for end, length in zip(ends, lengths)]
    return rewards, values, log_ratios, ends, bootstrap, spans


@given(lengths, seeds, unit, unit)
def test_gae_is_the_discounted_sum_of_td_errors(lengths, seed, gamma, lambda_):
    rewards, values, _, ends, bootstrap, spans = segments(lengths, seed)
    expected = []
    for span, last in zip(spans, bootstrap):
        errors = rewards[span] + gamma * np.append(values[span][1:], last) - values[span]
        expected += [sum((gamma * lambda_) ** k * e for k, e in enumerate(errors[t:])) for t in range(len(errors))]
    found = generalized_advantages(rewards, values, ends, bootstrap, gamma, lambda_)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_state_before_the_last_bootstraps_and_the_last_does_not():
    values = np.array([0.0, 0.95])
    advantages = generalized_advantages(np.array([0.0, 1.0]), values, np.array([1]), np.zeros(1), 0.99, 0.0)
    np.testing.assert_allclose(advantages + values, [0.9405, 1.0], atol=1e-6)


@given(lengths, seeds, unit, st.floats(0.5, 3), st.floats(0.5, 3))
def test_vtrace_is_the_papers_sum(lengths, seed, gamma, clip_rho, clip_pg):
    rewards, values, log_ratios, ends, bootstrap, spans = segments(lengths, seed)
    targets, advantages = [], []
    for span, last in zip(spans, bootstrap):
        r, v, ratio, n = (
            rewards[span],
            np.append(values[span], last),
            np.exp(log_ratios[span]),
            len(rewards[span]),
        )
        delta = np.minimum(ratio, clip_rho) * (r + gamma * v[1:] - v[:-1])
        vs = [
            v[s] + sum(gamma ** (t - s) * np.minimum(ratio, 1)[s:t].prod() * delta[t] for t in range(s, n))
            for s in range(n)
        ]
        targets += vs
        advantages += list(np.minimum(ratio, clip_pg) * (r + gamma * np.append(vs[1:], last) - v[:-1]))
    found = vtrace(log_ratios, rewards, values, ends, bootstrap, gamma, clip_rho, clip_pg)
    np.testing.assert_allclose(found, [targets, advantages], atol=1e-5)
