from functools import partial

import gymnasium as gym
import numpy as np
import pettingzoo
import pytest

from tests.helpers import MODULE, small


@pytest.mark.parametrize(
    "make", [partial(pettingzoo.make, "aec", f"classic/{game}_v3") for game in ("tictactoe", "connect_four")]
)
def test_turn_based_games_pay_the_winner_and_the_loser(build, make):
    batch = build(small(make, batch_mode="complete_episodes")).env_runner_group.sample(100)[MODULE]
    finals = batch["rewards"][batch.ends]
    assert batch.terminated.all() and np.abs(batch["rewards"]).sum() == np.abs(finals).sum() > 0
    assert all(finals[batch.episode_ids == episode].sum() == 0 for episode in batch.episode_ids)


@pytest.mark.parametrize("make", [partial(pettingzoo.make, api, "classic/rps_v2") for api in ("aec", "parallel")])
def test_both_apis_give_the_same_game_and_its_time_limit_truncates(build, make):
    algo = build(small(make, env_config={"max_cycles": 6}, batch_mode="complete_episodes", num_envs_per_env_runner=1))
    batch = algo.env_runner_group.sample(1)[MODULE]
    assert batch.offsets.tolist() == [0, 6, 12] and not batch.terminated.any()
    first, second = batch["actions"].reshape(2, 6)
    payoff = (first - second + 1) % 3 - 1
    assert batch["rewards"].tolist() == [*payoff, *-payoff]


class Pair:
    possible_agents, metadata = ["a", "b"], {}

    def observation_space(self, agent):
        return gym.spaces.Discrete(2)

    action_space = observation_space

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)


class Lingering(Pair, pettingzoo.ParallelEnv):
    """`a` ends after one step and `b` after three. Both stay in `agents`, and go on being observed."""

    def reset(self, seed=None, options=None):
        self.agents, self.t = ["a", "b"], 0
        return self.each(0), self.each({})

    def step(self, actions):
        self.t += 1
        assert list(actions) == (["a", "b"] if self.t == 1 else ["b"])
        ends = {"a": True, "b": False} if self.t == 1 else {"b": self.t == 3}
        return self.each(0), dict.fromkeys(actions, 1.0), ends, {}, {}


class PaysInLast(Pair, pettingzoo.AECEnv):
    def __init__(self, leaves):
        self.leaves = leaves

    def observe(self, agent):
        return 0

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.infos = ["a", "b"], "a", self.each({})
        self.rewards, self._cumulative_rewards = self.each(0), self.each(0)
        self.terminations, self.truncations = self.each(False), self.each(False)

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action) if self.leaves else None
        if self.agent_selection == "b":
            self._cumulative_rewards, self.terminations = {"a": 1, "b": 2}, self.each(True)
        self.agent_selection = "b" if self.agent_selection == "a" else "a"


def test_an_env_that_leaves_its_ended_agents_in_agents_is_reset(build):
    assert build(small(Lingering)).train()["env_runners"]["agent_episode_returns_mean"] == {"a": 1, "b": 3}


@pytest.mark.parametrize("leaves", [True, False])
def test_rewards_that_show_only_in_last_are_paid(build, leaves):
    result = build(small(PaysInLast, env_config={"leaves": leaves})).train()
    assert result["env_runners"]["agent_episode_returns_mean"] == {"a": 1, "b": 2}
