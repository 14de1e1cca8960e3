import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import rl
from tests.algorithms.families import OFF_POLICY, small, suited
from tests.helpers import MODULE, same


class Line(gym.Env):
    """Walks one place on at each step. Its goal is out of reach, and its methods take one row or many."""

    observation_space = spaces.Dict({key: spaces.Box(0, 99, (1,)) for key in ("achieved_goal", "desired_goal")})
    action_space = spaces.Discrete(2)

    def __init__(self, config):
        self.goal_ends, self.bonus = config.get("goal_ends"), config.get("bonus", 0)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return self.observe(), {}

    def step(self, action):
        self.place += 1
        return self.observe(), self.bonus - 1.0, False, self.place == 4, {}

    def observe(self):
        return {"achieved_goal": np.float32([self.place]), "desired_goal": np.float32([99])}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1) - 1.0

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return bool(self.goal_ends and achieved_goal == desired_goal)  # Only one row at a time.


class Bits(gym.Env):
    """The bit-flipping task of the paper."""

    observation_space = spaces.Dict({key: spaces.MultiBinary(9) for key in ("achieved_goal", "desired_goal")})
    action_space = spaces.Discrete(9)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.bits, self.goal), self.t = self.np_random.integers(2, size=(2, 9), dtype=np.int8), 0
        return {"achieved_goal": self.bits, "desired_goal": self.goal}, {}

    def step(self, action):
        self.bits, self.t = self.bits ^ (np.arange(9) == action), self.t + 1
        reward = self.compute_reward(self.bits, self.goal, {})
        return {"achieved_goal": self.bits, "desired_goal": self.goal}, reward, reward == 0, self.t == 9, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1) - 1.0

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1)


@pytest.mark.parametrize("goal_ends", [False, True])
@pytest.mark.parametrize(("n_step", "which"), [(1, "future"), (3, "future"), (2, "final")])
def test_a_relabelled_row_is_what_the_env_would_have_given_for_that_goal(build, goal_ends, n_step, which):
    settings = {
        "hindsight_ratio": 0.8,
        "hindsight_goal": which,
        "rollout_fragment_length": 3,
        "env_steps_per_update": 48,
    }
    algo = build(small(Line, "DQN", env_config={"goal_ends": goal_ends}, **settings))
    algo.train()
    (replay,), rng = algo.learner_group.foreach_learner(lambda own: own.replays[MODULE]), np.random.default_rng(0)
    rows = replay.transitions(replay.draw(4000, rng)[0], n_step, 0.5, rng=rng)
    places, goals = (rows["obs"][key][:, 0].astype(int) for key in ("achieved_goal", "desired_goal"))
    assert np.mean(goals != 99) == pytest.approx(0.8, abs=0.03)
    assert same(rows["obs"]["desired_goal"], rows["next"]["obs"]["desired_goal"])
    first = np.bincount(goals[(places == 0) & (goals != 99)], minlength=5)
    np.testing.assert_allclose(first / first.sum(), [0] + [0.25] * 4 if which == "future" else [0] * 4 + [1], atol=0.06)
    for place, goal, reward, discount in set(zip(places, goals, rows["rewards"], rows["discounts"])):
        visited = range(place + 1, min(place + n_step, goal if goal_ends else 4, 4) + 1)
        assert goal > place and reward == sum(-(0.5**k) * (own != goal) for k, own in enumerate(visited))
        assert discount == (0 if goal_ends and goal in visited else 0.5 ** len(visited))


def test_dqn_flips_bits_only_with_hindsight(build):
    def length(ratio):
        config = rl.DQNConfig().environment(Bits).debugging(seed=0).evaluation(evaluation_duration=50)
        config.training(
            hindsight_ratio=ratio, n_step=1, gamma=0.9, lr=3e-3, tau=0.05, epsilon=0.2, training_intensity=16
        )
        algo = build(config.reporting(min_sample_timesteps_per_iteration=6000).framework(compile=False))
        algo.train()
        return algo.evaluate()["env_runners"]["episode_len_mean"]

    assert length(0.8) < 5.5 and length(0) > 8  # The fewest flips are 4.5 on average, and an episode has 9 at most.


@pytest.mark.parametrize("algo", OFF_POLICY)
def test_a_restored_learner_relabels_as_the_saved_one_does(build, tmp_path, algo):
    config = small(suited(Line, algo), algo, hindsight_ratio=0.5, env_steps_per_update=30, training_intensity=8)
    saved, restored = (build(config.training(replay_buffer_config={"capacity": 50})) for _ in range(2))
    saved.train(), saved.train()
    restored.restore(saved.save(tmp_path))
    batch = saved.env_runner_group.sample(30)[MODULE]
    assert same(
        *(
            own.learner_group.update({MODULE: batch}, timesteps={"num_env_steps_sampled_lifetime": 90})
            for own in (saved, restored)
        )
    )


class NoRewardMethod(Line):
    compute_reward = None


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {}, "needs a Dict observation"),
        (Line, {"env_to_module_connector": rl.FlattenObservations()}, "drop any connector that flattens"),
        (NoRewardMethod, {}, "the method compute_reward"),
        (Line, {"env_config": {"bonus": 2}}, "gives -1 for a step that paid 1"),
        (Line, {"model_config": {"use_lstm": True}}, "recurrent state"),
        (Line, {"hindsight_ratio": 0, "hindsight_goal": "final"}, "no effect without a hindsight_ratio"),
    ],
)
def test_what_hindsight_cannot_relabel_is_refused(build, env, settings, message):
    with pytest.raises(ValueError, match=message):
        build(small(env, "DQN", **{"hindsight_ratio": 0.8, **settings})).train()
