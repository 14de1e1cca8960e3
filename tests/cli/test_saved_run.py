"""`rl eval --set` and `--explore`, and `rl play` with several agents."""

import json

import gymnasium as gym
import numpy as np
import pytest

import rl
from tests.cli.test_commands import run
from tests.helpers import Counter, box, small


class PaysItsAction(Counter):
    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, self.options.get("pay", 1) + 100.0 * action, *rest


def evaluated(capsys, *arguments):
    assert run("eval", *arguments, "--trust", "--json", "--episodes", 8, "--seed", 0) == 0
    return json.loads(capsys.readouterr().out)


def test_set_changes_one_option_and_keeps_the_others_and_explore_samples(build, tmp_path, capsys):
    config = small(
        PaysItsAction, env_config={"length": 5, "pay": 2, "constant": True}, evaluation_duration_unit="timesteps"
    )
    build(config.evaluation(custom_evaluation_function=lambda *_: {})).save(tmp_path)
    greedy = evaluated(capsys, tmp_path)
    assert greedy["episodes"] == 8 and greedy["episode_return_min"] == greedy["episode_return_max"]
    for option in "env_config.length=7", "environment.env_config.length=7", "evaluation_config.env_config.length=7":
        assert evaluated(capsys, tmp_path, "--set", option)["episode_return_mean"] % 100 == 14
    assert evaluated(capsys, tmp_path, "--set", "evaluation_max_episode_steps=2")["num_episodes_cut"] == 8
    sampled = evaluated(capsys, tmp_path, "--explore")
    assert sampled["episode_return_min"] < sampled["episode_return_max"]
    for option, words in [
        ("lr=1", "cannot change 'lr'"),
        ("length=7", "env_config.length="),
        ("env=Acrobot-v1", "does not take"),
    ]:
        assert run("eval", tmp_path, "--trust", "--set", option) == 2 and words in capsys.readouterr().err
    assert run("eval", tmp_path, "--trust", "--set", "env=Acrobot-v1", "env_config={}") == 2
    assert "keep the spaces" in capsys.readouterr().err


class Drawn(rl.MultiAgentEnv):
    """Two agents with spaces of their own, and a picture that gets brighter. It takes no options."""

    observation_spaces = {"a": box(1), "b": box(2)}
    action_spaces = {"a": gym.spaces.Discrete(2), "b": gym.spaces.Discrete(3)}

    def reset(self, **_):
        self.t = 0
        return {"a": np.zeros(1, "f4"), "b": np.zeros(2, "f4")}, {}

    def step(self, actions):
        self.t += 1
        return {"a": np.ones(1, "f4"), "b": np.ones(2, "f4")}, {"a": 1, "b": 2}, {"__all__": self.t == 3}, {}, {}

    def render(self):
        return np.full((8, 8, 3), 50 * self.t, np.uint8)


def test_several_agents_are_filmed_each_with_its_module(build, tmp_path, capsys):
    video = tmp_path / "a.gif"
    imageio = pytest.importorskip("imageio.v2")
    build(small(Drawn, policies=["a", "b"], max_episode_steps=9)).save(tmp_path / "saved")
    assert run("play", tmp_path / "saved", "--trust", "--episodes", 2, "--video", video) == 0
    assert "episode 2: return 9.0 (a 3.0, b 6.0)" in capsys.readouterr().out
    assert [frame[0, 0, 0] for frame in imageio.mimread(video)] == [0, 50, 100, 150] * 2

    before = video.read_bytes()
    build(small(rl.make_multi_agent(Counter))).save(tmp_path / "blind")
    assert run("play", tmp_path / "blind", "--trust", "--video", video) == 2
    assert video.read_bytes() == before and sorted(path.name for path in tmp_path.iterdir()) == [
        "a.gif",
        "blind",
        "saved",
    ]
