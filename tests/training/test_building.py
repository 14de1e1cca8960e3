"""A build costs the same for each module, and does not depend on the rest of the process."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
import torch

import rl
from tests.helpers import Counter, box, same, small


@pytest.mark.parametrize("sizes", [[1], [1, 2]])
def test_spaces_are_compared_and_agents_mapped_a_few_times_for_each_module(monkeypatch, sizes):
    class Many(rl.MultiAgentEnv):
        observation_spaces = {f"a{number}": box(size) for number, size in zip(range(60), itertools.cycle(sizes))}
        action_space = gym.spaces.Discrete(2)

        def reset(self, **_):
            return {agent: np.zeros(space.shape, "f4") for agent, space in self.observation_spaces.items()}, {}

    compared, mapped, equal = [], [], gym.spaces.Box.__eq__
    monkeypatch.setattr(gym.spaces.Box, "__eq__", lambda a, b: compared.append(1) or equal(a, b))
    config = small(Many, policies=list(Many.observation_spaces), policy_mapping_fn=lambda a, _: mapped.append(1) or a)
    with config.build() as algo:
        assert algo.get_module("a59").observation_space.shape == (sizes[-1],)
    assert len(compared) <= 5 * 60 and len(mapped) <= 40 * 60


class Drawing(Counter):
    def __init__(self, config=None):
        super().__init__()
        self.drawn = sum(np.random.random() for _ in range(2000))


def built(seed):
    with small(Drawing, seed=seed).build() as algo:
        return algo.get_weights(), algo.env_runner.env.envs[0].drawn


def test_seeded_builds_in_threads_equal_those_alone():
    alone, interval = list(map(built, range(4))), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as threads:
            assert same(list(threads.map(built, range(4))), alone)
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize(("env", "name"), [("CartPole-v1", "PPO"), ("CartPole-v1", "DQN"), ("Pendulum-v1", "SAC")])
def test_float64_as_torchs_default_changes_nothing(env, name):
    def trained():
        with small(env, name).build() as algo:
            algo.train()
            return algo.get_weights()

    usual = trained()
    torch.set_default_dtype(torch.float64)
    try:
        assert same(trained(), usual) and torch.get_default_dtype() is torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
