"""`rl check`, and naming an env's class on the command line."""

import pytest

from rl.cli.main import main

ENVS = """
import gymnasium as gym
import numpy as np


class Camera(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 255, (8, 8, 3), np.uint8), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.look(), {"action_mask": [1, 1]}

    def step(self, action):
        return self.look(), 1.0, self.np_random.random() < 0.2, False, {}

    def look(self):
        return self.np_random.integers(256, size=(8, 8, 3))


class Sloppy(Camera):
    observation_space = gym.spaces.Box(0, 1, (1,))

    def look(self):
        return np.float32([500 + np.random.default_rng().random()])


class Fractions(Camera):
    def look(self):
        return np.full((8, 8, 3), 0.5)


class OldGym(Camera):
    def step(self, action):
        return self.look(), 1.0, False, {}
"""


@pytest.fixture(autouse=True)
def own_envs(tmp_path, monkeypatch):
    (tmp_path / "envs_to_check.py").write_text(ENVS)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("env", "status", "expected"),
    [
        ("envs_to_check:Camera", 0, ["a CNN, channels last", "in the info", "steps per second", "Nothing is wrong"]),
        ("envs_to_check:Sloppy", 0, ["outside its bounds", "MeanStdFilter", "two different plays"]),
        ("envs_to_check:Fractions", 1, ["does not fit its observation_space", "Training would fail"]),
        ("envs_to_check:OldGym", 1, ["expected 5, got 4"]),
        ("Pendulum-v1", 0, ["scaled from [-1, 1]", "by truncation alone", "Nothing is wrong"]),
        ("open_spiel:tic_tac_toe", 0, ["agents", "in the observation"]),
    ],
)
def test_it_says_what_an_env_is_and_what_is_wrong_with_it(capsys, env, status, expected):
    assert main(["check", env]) == status
    printed = capsys.readouterr().out
    assert [text for text in expected if text not in printed] == [], printed


def test_a_class_in_the_working_folder_trains_with_wrappers_and_resumes(capsys):
    wrappers = "environment.wrappers=[{_use: 'gymnasium.wrappers:ClipReward', max_reward: 0.5}]"
    settings = [wrappers, "environment.max_episode_steps=1", "training.train_batch_size_per_learner=32"]
    assert main(["train", "envs_to_check:Camera", "--stop-iterations", "1", "--out", "run", "--set", *settings]) == 0
    assert main(["train", "--resume", "run", "--stop-iterations", "2"]) == 0
    assert main(["eval", "run", "--trust", "--episodes", "2"]) == 0 and "return 0.5 " in capsys.readouterr().out
