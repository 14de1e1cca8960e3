"""Each connector, and the LSTM, on a small task that the same PPO does not learn without it.

In every task the agent picks 0 or 1, and returns are scaled so that guessing scores 0.5 and knowing scores 1.
"""

import argparse

import gymnasium as gym
import numpy as np

import rl


class Guess(gym.Env):
    """Name a hidden bit. Subclasses choose how it shows."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)
    steps, scale = 1, 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit, self.t = int(self.np_random.integers(2)), 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        return self.observe(), self.scale * self.pay(action), self.t == self.steps, False, {}

    def observe(self):
        return np.float32([self.bit])

    def pay(self, action):
        return float(action == self.bit and self.t == self.steps)


class FarFromZero(Guess):
    def observe(self):
        return np.float32([10_000 + self.bit])


class TinyRewards(Guess):
    scale = 1e-12


class ShownOnce(Guess):
    steps = 3

    def observe(self):
        return np.float32([2 * self.bit - 1 if self.t == 0 else 0])


class OnlyRewardsTell(Guess):
    """Nothing is observed, and every pull pays if it is right. Only the first need be a guess."""

    steps, scale = 10, 10.0

    def observe(self):
        return np.float32([0])

    def pay(self, action):
        return float(action == self.bit) / self.steps


class InADict(Guess):
    observation_space = gym.spaces.Dict(bit=gym.spaces.Discrete(2), noise=gym.spaces.Box(0, 1, (2,)))

    def observe(self):
        return {"bit": self.bit, "noise": self.np_random.random(2, np.float32)}


class InTheLastDigit(Guess):
    def observe(self):
        return np.float32([2 * self.np_random.integers(10_000) + self.bit])


class Parity(rl.Connector):
    def transform(self, obs, step):
        return obs % 2


# By feature: the task, and the settings that make it learnable.
FEATURES = {
    "mean-std": (FarFromZero, {"env_to_module_connector": rl.MeanStdFilter()}),
    "reward-scaling": (TinyRewards, {"env_to_module_connector": rl.RewardScaling()}),
    "frame-stacking": (ShownOnce, {"env_to_module_connector": rl.FrameStacking(3)}),
    "lstm": (ShownOnce, {"model_config": {"use_lstm": True}}),
    "prev-action-reward": (OnlyRewardsTell, {"env_to_module_connector": rl.PrevActionsPrevRewards()}),
    "flatten": (InADict, {"env_to_module_connector": [rl.FlattenObservations(), rl.MeanStdFilter()]}),
    "own": (InTheLastDigit, {"env_to_module_connector": Parity()}),
}


def score(env, settings):
    config = rl.AlgorithmConfig(args.algo).environment(env).evaluation(evaluation_duration=400).debugging(seed=0)
    config.training(train_batch_size_per_learner=512, lr=5e-3, gamma=0.5).update_from_dict(settings)
    with config.build() as algo:
        for _ in range(10):
            algo.train()
        return algo.evaluate()["env_runners"]["episode_return_mean"] / env.scale


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("features", nargs="*", default=list(FEATURES), help=f"any of {', '.join(FEATURES)}")
parser.add_argument("--algo", default="PPO")
parser.add_argument("--as-test", action="store_true", help="fail unless each scores 0.9 with it and under 0.65 without")
args = parser.parse_args()

for feature in args.features:
    env, settings = FEATURES[feature]
    with_it = score(env, settings)
    # The default module flattens by itself; FlattenObservations serves the connectors and modules that do not.
    without = score(env, {}) if feature != "flatten" else None
    print(f"{feature}: {with_it:.2f} with it" + ("" if without is None else f", {without:.2f} without"))
    if args.as_test:
        assert with_it >= 0.9 and (without is None or without < 0.65)
