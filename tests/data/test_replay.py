"""The replay against lists of whole episodes. An observation is its episode's number and its step."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rl
from rl.data import tree
from rl.data.replay import Replay
from rl.data.sum_tree import SumTree
from tests.helpers import same

GAMMA = 0.5
EPISODES = st.lists(st.tuples(st.integers(1, 9), st.booleans()), min_size=1, max_size=6)


def reward(episode, t):
    return 10 * episode + t + 1


def segment(episode, start, stop, terminated=False):
    t = np.arange(start, stop + 1)
    obs = np.stack([np.full(len(t), episode), t], 1).astype(np.uint8)
    columns = {"obs": obs[:-1], "actions": t[:-1], "rewards": reward(episode, t[:-1]).astype("f4")}
    return rl.Batch(columns, terminated=[terminated], last={"obs": obs[-1:]}, episode_ids=[episode])


def fragments(episodes, length):
    """All episodes run side by side, and are cut every `length` steps."""
    for start in range(0, max(steps for steps, _ in episodes), length):
        parts = [
            segment(episode, start, min(start + length, steps), terminated and start + length >= steps)
            for episode, (steps, terminated) in enumerate(episodes)
            if start < steps
        ]
        yield rl.Batch.concat(parts)


def filled(episodes, length=100, capacity=100, alpha=None):
    replay = Replay(capacity, alpha)
    for batch in fragments(episodes, length):
        replay.add(batch)
    return replay


def draws(replay, count=400):
    return replay.draw(count, np.random.default_rng(0))[0]


@given(EPISODES, st.integers(1, 10), st.integers(1, 5), st.integers(2, 70), st.sampled_from([None, 0.6]))
def test_n_step_returns_join_fragments_and_never_cross_an_episodes_end(episodes, length, n, capacity, alpha):
    replay = filled(episodes, length, capacity, alpha)
    if capacity >= sum(steps + (not terminated) for steps, terminated in episodes):  # Each observation is held once.
        assert len(replay) == sum(steps for steps, _ in episodes)
    if not len(replay):
        return
    steps = np.unique(draws(replay, 1500))
    assert len(steps) == len(replay) <= capacity
    found = replay.transitions(steps, n, GAMMA)
    assert found["obs"].dtype == np.uint8
    for row, (episode, t) in enumerate(found["obs"].tolist()):
        end, terminated = episodes[episode]
        stop = min(t + n, end)
        assert found["actions"][row] == t
        assert found["rewards"][row] == sum(GAMMA ** (k - t) * reward(episode, k) for k in range(t, stop))
        assert found["discounts"][row] == (0 if terminated and stop == end else GAMMA ** (stop - t))
        assert not found["discounts"][row] or found["next"]["obs"][row].tolist() == [episode, stop]


@given(EPISODES, st.integers(1, 4), st.integers(1, 3), st.integers(1, 5))
def test_a_sequence_and_what_follows_it_are_both_consecutive(episodes, cut, n, length):
    replay = filled(episodes, cut)
    found = replay.transitions(draws(replay, 30), n, GAMMA, length)
    for obs, following, discounts, mask in zip(
        found["obs"], found["next"]["obs"], found["discounts"], found["loss_mask"]
    ):
        (episode, t), count = obs[0].tolist(), mask.sum()
        end, terminated = episodes[episode]
        assert count == min(length, end - t if terminated else max(1, end - t - n + 1)) and mask[:count].all()
        assert obs[:count].tolist() == [[episode, t + k] for k in range(count)]
        assert following[:count, 1][discounts[:count] > 0].tolist() == [
            min(t + k + n, end) for k in range(count) if not terminated or t + k + n < end
        ]


def test_a_lost_fragment_is_not_bridged():
    replay = Replay(100)
    replay.add(segment(0, 0, 2))
    replay.add(segment(0, 4, 6))
    found = replay.transitions(np.unique(draws(replay)), 5, GAMMA)
    assert dict(zip(found["obs"][:, 1].tolist(), found["next"]["obs"][:, 1].tolist())) == {0: 2, 1: 2, 4: 6, 5: 6}


def test_it_never_holds_more_than_its_capacity_when_long_episodes_follow_short_ones():
    replay = Replay(100)
    for episode in range(250):
        replay.add(segment(episode, 0, 2 if episode < 200 else 20))
        state = replay.get_state()
        assert len(replay) + len(state["open"]) == len(state["columns"][-1]) <= 100
    assert len(replay) == 95


def test_priorities_set_the_chances_and_the_weights_undo_them():
    replay, rng = filled([(4, True)], alpha=0.5), np.random.default_rng(0)
    replay.update_priorities(np.arange(4), np.array([1.0, 4.0, 9.0, np.nan]))
    replay.add(segment(1, 0, 1, True))  # A new step gets the highest priority so far.
    steps, weights = replay.draw(50_000, rng, beta=1.0)
    np.testing.assert_allclose(np.bincount(steps) / 50_000, [0.1, 0.2, 0.3, 0.1, 0.3], atol=0.01)
    np.testing.assert_allclose(weights, 1 / np.array([1, 2, 3, 1, 3])[steps], rtol=1e-5)


@pytest.mark.parametrize("size", [1, 32, 33, 1100])
def test_the_sum_tree_draws_in_proportion_and_never_a_zero(size):
    rng, sums = np.random.default_rng(size), SumTree(size)
    sums.set(np.arange(size), 1e9)
    chosen = np.unique([0, size // 2, size - 1])
    sums.set(np.arange(size), 0.0)
    sums.set(chosen, np.arange(1.0, len(chosen) + 1))
    shares = np.bincount(sums.draw(20_000, rng), minlength=size) / 20_000
    np.testing.assert_allclose(shares, sums.values[:size] / sums.values.sum(), atol=0.015)
    assert np.flatnonzero(shares).tolist() == chosen.tolist()


@pytest.mark.parametrize("alpha", [None, 0.6])
@pytest.mark.parametrize("saved_alpha", [None, 0.6])
@pytest.mark.parametrize("capacity", [7, 12, 40])
def test_a_restored_replay_goes_on_like_the_saved_one_whatever_its_capacity_and_kind(capacity, saved_alpha, alpha):
    *early, late = fragments([(9, True), (9, False)], 2)
    saved, restored = Replay(12, saved_alpha), Replay(capacity, alpha)
    for batch in early:
        saved.add(batch)
    restored.set_state(saved.get_state())
    for replay in saved, restored:
        replay.add(late)
    if (capacity, alpha) == (12, saved_alpha):
        assert same(saved.get_state(), restored.get_state()) and same(draws(saved), draws(restored))
    steps = np.intersect1d(draws(saved), draws(restored))
    assert len(steps) == min(len(saved), len(restored))
    assert same(saved.transitions(steps, 3, GAMMA), restored.transitions(steps, 3, GAMMA))


def test_only_the_segment_whose_nested_observation_differs_is_not_bridged():
    def nested(*segments):
        batch = rl.Batch.concat(segments)
        for inputs in batch.columns, batch.last:
            inputs["obs"] = {"episode": inputs["obs"][:, 0], "rest": (inputs["obs"][:, 1:],)}
        return batch

    replay = Replay(100)
    replay.add(nested(segment(0, 0, 1), segment(1, 0, 1)))
    replay.add(nested(segment(0, 1, 2), segment(1, 3, 4)))
    found = replay.transitions(np.unique(draws(replay)), 5, GAMMA)
    obs, following = found["obs"], found["next"]["obs"]
    paths = zip(obs["episode"].tolist(), obs["rest"][0][:, 0].tolist(), following["rest"][0][:, 0].tolist())
    assert sorted(paths) == [(0, 0, 2), (0, 1, 2), (1, 0, 1), (1, 3, 4)]


def test_a_last_mask_that_allows_nothing_is_opened_in_the_replay_but_not_in_the_batch():
    batch, replay = segment(0, 0, 1), Replay(10)
    batch["action_mask"], batch.last["action_mask"] = np.array([[True, False]]), np.array([[False, False]])
    replay.add(batch)
    assert replay.transitions(draws(replay, 1), 1, GAMMA)["next"]["action_mask"].tolist() == [[True, True]]
    assert not batch.last["action_mask"].any()


def test_changing_what_was_drawn_leaves_the_replay_alone():
    replay = filled([(5, False)])
    steps = draws(replay)
    expected = tree.tree_map(np.copy, replay.transitions(steps, 2, GAMMA))
    tree.tree_map(lambda column: column.fill(0), replay.transitions(steps, 2, GAMMA))
    assert same(replay.transitions(steps, 2, GAMMA), expected)
