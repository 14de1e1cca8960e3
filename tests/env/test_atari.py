"""Atari, on the real ale-py."""

import numpy as np
import pytest

import rl
from rl.cli.main import main
from tests.helpers import MODULE, small

pytest.importorskip("ale_py")
TINY = {"conv_filters": [[2, 12, 12]], "fcnet_hiddens": [4]}


@pytest.mark.parametrize(("preprocessing", "shape"), [(False, (210, 160, 3)), (True, (4, 84, 84))])
@pytest.mark.parametrize(("envs", "seed", "mode"), [(1, 0, "sync"), (8, 1, "auto")])
def test_an_id_is_one_task_for_any_number_of_envs(build, preprocessing, shape, envs, seed, mode):
    options = {"num_envs_per_env_runner": envs, "seed": seed, "gym_env_vectorize_mode": mode, "model_config": TINY}
    algo = build(small("ALE/Asterix-v5", atari_preprocessing=preprocessing, **options))
    rewards = set()
    while rewards <= {0}:
        batch = algo.env_runner_group.sample(64)[MODULE]
        rewards |= set(batch["rewards"].tolist())
    assert batch["obs"].shape[1:] == shape and rewards == {0, 50}


def test_each_life_is_a_segment_and_the_report_is_of_whole_games(build):
    config = rl.preset("ppo-atari").environment("ALE/Breakout-v5").rl_module(model_config=TINY).debugging(seed=0)
    group = build(config.env_runners(num_envs_per_env_runner=2)).env_runner_group
    batch = group.sample(700)[MODULE]
    ended = [own for own in np.unique(batch.episode_ids) if batch.terminated[batch.episode_ids == own].sum() == 5]
    assert len(ended) == len(group.recent_episodes) > 0
    rows = np.repeat(batch.episode_ids, np.diff(batch.offsets))
    played = sorted(((rows == own).sum(), batch["rewards"][rows == own].sum()) for own in ended)
    assert played == sorted((episode.length, episode.total) for episode in group.recent_episodes)
    assert np.array_equal(batch.last["obs"][:, :3], batch["obs"][batch.ends, 1:])


@pytest.mark.parametrize("preset", ["ppo-atari", "dqn-atari"])
def test_a_loaded_policy_and_its_env_are_those_of_training(tmp_path, preset):
    small_run = ["rl_module.model_config.conv_filters=[[2,12,12]]", "env_runners.num_envs_per_env_runner=1"]
    small_run += ["training.replay_buffer_config.capacity=1000"] * preset.startswith("dqn")
    small_run += ["training.train_batch_size_per_learner=256", "reporting.min_sample_timesteps_per_iteration=0"]
    arguments = ["--preset", preset, "--stop-iterations", "1", "--out", str(tmp_path), "--set", *small_run]
    assert main(["train", "ALE/Breakout-v5", *arguments]) == 0
    policy, env = rl.load_policy(tmp_path), rl.load_env(tmp_path, render_mode="rgb_array")
    obs, over, steps = env.reset(seed=2**40)[0], False, 0
    assert obs in policy.observation_space and policy.act(obs) in env.action_space
    while not over and steps < 1000:  # The game goes on although the policy never presses FIRE.
        (obs, _, over, _, _), steps = env.step(0), steps + 1
    assert over and env.render().shape == (210, 160, 3)
