"""Stacked frames come back exactly as they went in, from a fraction of the memory."""

import numpy as np
import pytest

import rl
from rl.data.frames import Frames
from rl.data.replay import Replay
from tests.helpers import same

SIDE, DEPTH, STEPS = 20, 4, 60
STACKINGS = {
    "a new first axis": ((SIDE, SIDE), np.stack),
    "colours first": ((3, SIDE, SIDE), np.concatenate),
    "colours last": ((SIDE, SIDE, 3), lambda frames: np.concatenate(frames, -1)),
    "a new last axis": ((SIDE, SIDE), lambda frames: np.stack(frames, -1)),
    "flat": ((SIDE * SIDE,), np.concatenate),
    "not at all": ((3, SIDE, SIDE), lambda frames: frames[-1]),
}


def episode(stacking, number):
    """The first is blank for a while, and each has one stack that does not follow from the last."""
    (shape, stack), rng = STACKINGS[stacking], np.random.default_rng(number)
    frames = rng.integers(256, size=(STEPS + DEPTH, *shape), dtype=np.uint8)
    frames[: 12 if number == 0 else DEPTH - 1] = 0 if number % 2 == 0 else frames[DEPTH - 1]
    obs = np.stack([stack(list(frames[t : t + DEPTH])) for t in range(STEPS + 1)])
    obs[30] = 255 - obs[30]
    return obs


def fragments(episodes, length):
    """Two episodes at a time. An action names its row."""
    for pair in range(0, len(episodes), 2):
        for start in range(0, STEPS, length):
            stop = min(start + length, STEPS)
            yield rl.Batch.concat(
                [
                    rl.Batch(
                        {
                            "obs": {"image": episodes[own][start:stop]},
                            "actions": [[own, t] for t in range(start, stop)],
                            "rewards": np.zeros(stop - start),
                        },
                        terminated=[stop == STEPS and own % 2 == 1],
                        last={"obs": {"image": episodes[own][stop : stop + 1]}},
                        episode_ids=[own],
                    )
                    for own in (pair, pair + 1)
                ]
            )


def assert_exact(replay, episodes, length=None):
    found = replay.transitions(np.unique(replay.draw(2000, np.random.default_rng(0))[0]), 1, 0.5, length)
    goes_on, obs = found["discounts"] > 0, np.stack(episodes)
    numbers, times = np.moveaxis(found["actions"], -1, 0)
    assert np.array_equal(found["obs"]["image"], obs[numbers, times])
    assert np.array_equal(found["next"]["obs"]["image"][goes_on], obs[numbers, times + 1][goes_on])


@pytest.mark.parametrize("length", [1, 7, STEPS])
@pytest.mark.parametrize("stacking", STACKINGS)
def test_each_frame_is_held_once_and_every_stack_comes_back(stacking, length):
    episodes, replay = [episode(stacking, number) for number in range(6)], Replay(250)
    for count, batch in enumerate(fragments(episodes, length)):
        replay.add(batch)
        if count % 40 == 0:
            assert_exact(replay, episodes)
    assert_exact(replay, episodes), assert_exact(replay, episodes, length=3)
    held = replay._inputs["obs"]["image"]
    assert isinstance(held, Frames) == (stacking != "not at all")
    assert held.nbytes <= 250 * episodes[0][0].nbytes * (1 if stacking == "not at all" else 0.3)


@pytest.mark.parametrize("saved_after", [1, 12])  # Before and after the stacking is known.
@pytest.mark.parametrize("capacity", [50, 100, 400])
def test_a_saved_replay_goes_on_with_any_capacity(tmp_path, saved_after, capacity):
    from rl.checkpoint import checkpoint

    episodes = [episode("colours last", number) for number in range(4)]
    batches, saved, restored = list(fragments(episodes, 7)), Replay(100), Replay(capacity)
    for batch in batches[:saved_after]:
        saved.add(batch)
    restored.set_state(checkpoint.Checkpoint(checkpoint.write(tmp_path, saved.get_state(), {})).state())
    assert_exact(restored, episodes)
    for batch in batches[saved_after:]:
        saved.add(batch), restored.add(batch)
    assert_exact(restored, episodes)
    assert capacity != 100 or same(saved.get_state(), restored.get_state())
