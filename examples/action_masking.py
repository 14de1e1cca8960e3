"""Action masks need no custom module. Here 2 of 500 actions are legal, and the env raises on any other."""

import argparse

import gymnasium as gym
import numpy as np

import rl


class PickTheLower(gym.Env):
    action_space = gym.spaces.Discrete(500)

    def __init__(self, config):
        self.in_info, nothing = config["mask_in"] == "info", gym.spaces.Discrete(1)
        with_mask = gym.spaces.Dict(observation=nothing, action_mask=gym.spaces.MultiBinary(500))
        self.observation_space = nothing if self.in_info else with_mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.legal = self.np_random.integers([0, 250], [250, 500])
        return self.observe()

    def step(self, action):
        if action not in self.legal:
            raise RuntimeError(f"{action} is illegal")
        obs, info = self.observe()
        return obs, float(action == self.legal[0]), True, False, info

    def observe(self):
        mask = np.zeros(500, np.int8)
        mask[self.legal] = 1
        return (0, {"action_mask": mask}) if self.in_info else ({"observation": 0, "action_mask": mask}, {})


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--as-test", action="store_true", help="fail unless both ways of giving the mask reach 0.9")
args = parser.parse_args()

for place in ("observation", "info"):
    config = rl.PPOConfig().environment(PickTheLower, env_config={"mask_in": place}).debugging(seed=0)
    with config.training(num_epochs=3).evaluation(evaluation_duration=200).build() as algo:
        for _ in range(3):
            algo.train()
        score = algo.evaluate()["env_runners"]["episode_return_mean"]
    print(f"With the mask in the {place}: {score:.2f}")
    if args.as_test:
        assert score >= 0.9
