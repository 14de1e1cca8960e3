import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import AcrobotEnv, CartPoleEnv

from rl.env.classic_control import MIN_ENVS_FOR_ARRAYS, ClassicControl, dynamics_of
from rl.env.vector import EnvList
from tests.helpers import MODULE, same, small

TASKS = ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"]
COUNTS = [3, MIN_ENVS_FOR_ARRAYS]


def both(task, count, **config):
    plain, ours = ([gym.make(task, **config) for _ in range(count)] for _ in range(2))
    return EnvList(plain), ClassicControl(ours, dynamics_of(gym.spec(task), config))


def swinging(space, obs, rng):
    """Mostly pushes along the motion, which reaches the goals, the walls and the speed limits."""
    forward = (obs[:, -1] > 0) ^ (rng.random(len(obs)) < 0.1)
    if isinstance(space, gym.spaces.Discrete):
        return np.where(rng.random(len(obs)) < 0.1, 1, forward * (space.n - 1))
    return ((2 * forward - 1) * rng.uniform(0.5, 1, len(obs)) * space.high)[:, None].astype("f4")


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("task", TASKS)
def test_the_same_seeds_and_actions_give_gymnasiums_episodes(task, count):
    limit = {"CartPole-v1": 20, "MountainCar-v0": 150}.get(task, 90)
    (plain, ours), rng, outcomes = both(task, count, max_episode_steps=limit), np.random.default_rng(0), set()
    obs, _ = plain.reset(range(count))
    assert same(obs, ours.reset(range(count))[0])
    for step in range(3000 // count + 300):
        actions = swinging(plain.action_space, obs if task != "CartPole-v1" else rng.normal(size=obs.shape), rng)
        (obs, rewards, ended, infos), found = plain.step(actions, set()), ours.step(actions, set())
        np.testing.assert_allclose(found[0], obs, rtol=1e-6, atol=1e-6, strict=True)
        np.testing.assert_allclose(found[1], rewards, rtol=1e-6, strict=True)
        assert list(found[2].items()) == list(ended.items()) and found[3] == infos
        outcomes.update(ended.values())
        if ended:
            assert same(plain.restart(list(ended)), ours.restart(list(ended)))
        if step == 250:
            ours.store(), ours.reload()
    assert ours._move and (task != "Pendulum-v1") == (True in outcomes)
    assert False in outcomes or "MountainCar" in task


@pytest.mark.parametrize("task", ["Pendulum-v1", "MountainCarContinuous-v0"])
@pytest.mark.parametrize("count", COUNTS)
def test_an_action_beyond_its_bounds_counts_as_in_gymnasium(task, count):
    actions = np.linspace(-5, 5, count, dtype="f4")[:, None]
    expected, found = ((envs.reset(range(count)), envs.step(actions, set()))[1] for envs in both(task, count))
    np.testing.assert_allclose(np.c_[found[:2]], np.c_[expected[:2]], rtol=1e-6)


def test_an_action_that_is_no_choice_is_refused_by_the_env():
    _, ours = both("CartPole-v1", 2)
    ours.reset([0, 1])
    with pytest.raises(AssertionError, match="invalid"):
        ours.step(np.array([0, -1]), set())


# Many copies of CartPole run as Gymnasium's own vector env, which draws other starts from a seed.
@pytest.mark.parametrize("task, count", [(TASKS[0], COUNTS[0]), *itertools.product(TASKS[1:], COUNTS)])
def test_sampling_gives_the_batches_of_a_plain_loop_also_after_a_restore(build, task, count):
    config = small(task, num_envs_per_env_runner=count, env_config={"max_episode_steps": 15})
    first, restored = build(config), build(config)
    plain = build(config.copy().env_runners(gym_env_vectorize_mode="sync"))
    assert (type(first.env_runner.env), type(plain.env_runner.env)) == (ClassicControl, EnvList)
    for algo in first, plain:
        algo.env_runner_group.sample(20 * count + 1)
    restored.set_state(first.get_state())
    found, again, expected = (algo.env_runner_group.sample(20 * count)[MODULE] for algo in (first, restored, plain))
    again.columns["weights_seq_no"] = found["weights_seq_no"]  # A restore publishes the next version.
    assert same(vars(found), vars(again)) and same(found.offsets, expected.offsets)
    for name in found:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-5, atol=1e-6)


def test_a_change_to_an_env_takes_effect_in_the_middle_of_its_episode(build):
    def after_a_change(mode):
        algo = build(small("Pendulum-v1", gym_env_vectorize_mode=mode))
        algo.env_runner_group.sample(10)
        algo.env_runner.env.envs[1].unwrapped.g = 2.0
        return algo.env_runner_group.sample(500)[MODULE]

    found, expected = map(after_a_change, ["auto", "sync"])
    np.testing.assert_allclose(found["obs"], expected["obs"], atol=1e-5)
    assert same(found.offsets, expected.offsets)


def test_episodes_that_were_saved_in_gymnasiums_vector_env_go_on(build):
    saved, restored = (
        build(small(num_envs_per_env_runner=8, gym_env_vectorize_mode=mode)) for mode in ("vector_entry_point", "auto")
    )
    saved.train()
    restored.set_state(saved.get_state())
    assert same(*(vars(algo.env_runner_group.sample(100)[MODULE]) for algo in (saved, restored)))


def test_an_env_with_options_or_patches_takes_its_own_steps(monkeypatch):
    assert all(dynamics_of(gym.spec(task), {}) for task in TASKS)
    assert not dynamics_of(gym.spec("Pendulum-v1"), {"g": 9.0})
    assert not dynamics_of(gym.spec("Pendulum-v1"), {"max_episode_steps": -1})
    monkeypatch.setattr(AcrobotEnv, "book_or_nips", "nips")
    monkeypatch.setattr(CartPoleEnv, "step", lambda self, action, step=CartPoleEnv.step: step(self, action))
    assert not dynamics_of(gym.spec("Acrobot-v1"), {}) and not dynamics_of(gym.spec("CartPole-v1"), {})
