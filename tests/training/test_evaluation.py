"""Evaluation by steps, with a cap on an episode's length, and by a function of the user's."""

import gymnasium as gym
import pytest
from gymnasium.vector import AutoresetMode

import rl
from rl.env_runners import evaluation
from tests.helpers import Counter, small

NEVER = 10**9


def played(algo, *keys):
    result = algo.evaluate()["env_runners"]
    return tuple(result[key] for key in keys)


class Alternating(Counter):
    """Its episodes last 2 steps and for ever, in turn."""

    def reset(self, **how):
        self.options["length"] = 2 if self.options["length"] != 2 else NEVER
        return super().reset(**how)


class Vector(gym.vector.SyncVectorEnv):
    """A subclass is stepped as a vector env, and not taken apart."""


def vector(mode):
    return lambda: Vector([lambda: Counter({"length": NEVER}), lambda: Counter({"length": 2})], autoreset_mode=mode)


def test_an_episode_that_never_ends_is_cut_with_a_warning(build, monkeypatch):
    monkeypatch.setattr(evaluation, "AUTO_MAX_EPISODE_STEPS", 50)
    algo = build(small(Counter, env_config={"length": NEVER}, evaluation_duration=3))
    with pytest.warns(UserWarning, match="3 of the evaluation's 3 episodes had not ended after 50 steps"):
        assert played(algo, "episode_return_mean", "num_episodes", "num_episodes_cut") == (50, 3, 3)


def test_an_envs_own_time_limit_is_not_shortened(build, monkeypatch):
    monkeypatch.setattr(evaluation, "AUTO_MAX_EPISODE_STEPS", 50)
    algo = build(small("Pendulum-v1", evaluation_duration=1))
    assert played(algo, "episode_len_mean", "num_episodes_cut") == (200, 0)


@pytest.mark.parametrize(
    "env",
    [Alternating, rl.make_multi_agent(Alternating), *map(vector, AutoresetMode)],
    ids=["one agent", "several", *(mode.value for mode in AutoresetMode)],
)
def test_the_cap_cuts_only_the_long_episodes_and_the_count_stays_exact(build, env):
    ends = []
    config = small(env, num_envs_per_env_runner=2, evaluation_duration=8, evaluation_max_episode_steps=5)
    algo = build(
        config.callbacks(on_episode_end=lambda episode, **_: ends.append((len(episode), episode.is_truncated)))
    )
    for _ in range(2):
        ends.clear()
        assert played(algo, "num_episodes", "num_episodes_cut", "num_env_steps_sampled") == (8, 4, 28)
        assert sorted(ends) == [(2, False)] * 4 + [(5, True)] * 4


def test_the_cap_holds_in_a_board_game(build):
    algo = build(small("open_spiel:connect_four", evaluation_duration=5, evaluation_max_episode_steps=3))
    assert played(algo, "num_episodes_cut", "episode_len_max", "episode_return_mean") == (5, 3, 0)


@pytest.mark.parametrize("env", [Counter, rl.make_multi_agent(Counter)], ids=["one agent", "several"])
def test_by_steps_it_plays_exactly_those_and_reports_whole_episodes(build, env):
    algo = build(small(env, evaluation_duration=20, evaluation_duration_unit="timesteps"))
    for _ in range(2):
        assert played(algo, "num_env_steps_sampled", "num_episodes", "episode_len_min") == (20, 6, 3)


def test_by_steps_an_episode_that_outlasts_them_is_reported_as_cut(build):
    algo = build(
        small(Counter, env_config={"length": 50}, evaluation_duration=20, evaluation_duration_unit="timesteps")
    )
    with pytest.warns(UserWarning, match="Raise evaluation_duration"):
        assert played(algo, "episode_return_mean", "num_episodes_cut") == (20, 1)


@pytest.mark.ray
def test_by_steps_it_is_shared_among_runners_that_play_during_training(build):
    config = small(Counter, evaluation_duration=25, evaluation_duration_unit="timesteps", evaluation_interval=1)
    algo = build(config.evaluation(evaluation_num_env_runners=2, evaluation_parallel_to_training=True))
    result = algo.train()["evaluation"]["env_runners"]
    assert (result["num_env_steps_sampled"], result["num_episodes"]) == (25, 8)


def test_a_function_of_the_users_gives_the_result_and_may_play_the_usual_evaluation(build):
    def by_length(algorithm, runners):
        scores = {}
        for length in (2, 4):
            runners.foreach_env_runner(lambda r, n=length: [env.options.update(length=n) for env in r.env.envs])
            scores[f"length_{length}"] = algorithm.evaluate()["env_runners"]["episode_return_mean"]
        return scores

    seen = []
    config = small(Counter, evaluation_interval=1, custom_evaluation_function=by_length)
    algo = build(config.callbacks(on_evaluate_end=lambda evaluation_metrics, **_: seen.append(evaluation_metrics)))
    assert [algo.train()["evaluation"]] == seen == [{"length_2": 2, "length_4": 4}]


def test_a_function_that_cannot_evaluate_is_refused(build):
    with pytest.raises(TypeError, match="must take"):
        small(custom_evaluation_function=lambda algorithm: {}).build()
    with pytest.raises(TypeError, match="must return a dict"):
        build(small(custom_evaluation_function=lambda algorithm, runners: 1.0)).evaluate()
