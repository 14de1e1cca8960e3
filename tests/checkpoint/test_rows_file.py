"""A replay goes into a file of its own and back, without a second copy in memory."""

import contextlib
import json
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rl
from rl.checkpoint import checkpoint, rows_file
from rl.data import ring
from tests.checkpoint.test_checkpoint import part, rewrite
from tests.damage import damaged_json
from tests.helpers import Counter, same, small
from tests.test_fixtures import FIXTURES


@given(st.integers(1, 9), st.integers(0, 30), st.integers(1, 9), st.sampled_from(["u1", "f4", "?"]), st.booleans())
def test_a_ring_of_any_capacity_gets_the_newest_steps(tmp_path_factory, capacity, stop, other, dtype, is_saved):
    def filled(size, first):
        column = np.zeros((size, 2), dtype)
        for step in range(first, stop):
            column[step % size] = step + 1, step % 2
        return column

    first = max(0, stop - capacity)
    with ring.lending() if is_saved else contextlib.nullcontext():
        state = [ring.rows_of(filled(capacity, first), first, stop) for _ in range(2)]
    if is_saved:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(rows_file, "PIECE_BYTES", 5)
            state = checkpoint.Checkpoint(checkpoint.write(tmp_path_factory.getbasetemp() / "ring", state, {})).state()
    ring.fill(column := np.zeros((other, 2), dtype), state[1], stop)
    np.testing.assert_array_equal(column, filled(other, max(first, stop - other)))


@given(st.data())
def test_a_wrong_description_of_rows_is_read_or_refused_by_name(tmp_path_factory, data):
    with ring.lending():
        folder = checkpoint.write(tmp_path_factory.getbasetemp() / "odd", [ring.rows_of(np.ones((4, 2)), 1, 5)], {})
    document = json.loads(part(folder, "state").read_text())
    rewrite(folder, {**document, "state": data.draw(damaged_json(document["state"]))})
    try:
        checkpoint.read_state(folder)
    except ValueError as error:
        assert "is damaged" in str(error)


class Wide(Counter):
    observation_space = gym.spaces.Box(0, 9, (5000,))

    def observe(self):
        return np.full(5000, self.t, np.float32)


def peak(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_saving_restoring_and_loading_a_policy_hold_no_second_replay(build, tmp_path):
    config = small(Wide, "DQN", replay_buffer_config={"capacity": 2000}, env_steps_per_update=2000)
    config.training(num_steps_sampled_before_learning_starts=10**6)
    algo, other, size = build(config), build(config), 2000 * 5000 * 4
    algo.train()
    assert peak(lambda: algo.save(tmp_path)) < size / 4
    assert size < peak(lambda: other.restore(tmp_path)) < size * 1.25
    assert same(*(own.get_state()["learner_group"]["learner"]["replays"] for own in (algo, other)))

    part(tmp_path, "rows").write_bytes(bytes(part(tmp_path, "rows").stat().st_size))
    assert rl.load_policy(tmp_path).act(np.zeros(5000)) in (0, 1)
    other.train()
    with pytest.raises(ValueError, match="is damaged .rows-.* does not match its checksum"):
        other.restore(tmp_path)
    assert other.iteration == 2


def test_a_checkpoint_of_format_3_opens_with_its_replay_and_trains_on():
    folder = FIXTURES / "format_3" / "DQN"
    assert json.loads(part(folder, "checkpoint").read_text())["format_version"] == 3
    with rl.Algorithm.from_checkpoint(folder) as algo:
        replays = algo.get_state()["learner_group"]["learner"]["replays"]
        assert replays and same(replays, checkpoint.read_state(folder)["learner_group"]["learner"]["replays"])
        assert algo.train()["training_iteration"] == 4
