"""A curriculum: `call_envs` makes every copy of the env harder whenever the policy has mastered it.

Only the far end of the corridor pays, and a random walk would hardly ever get there within the time limit.
"""

import argparse

import gymnasium as gym
import numpy as np

import rl

LONGEST = 24


class Corridor(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)
    length = 2

    def set_length(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.place, self.goal = 0, self.length
        return np.float32([0]), {}

    def step(self, action):
        self.place = max(0, self.place + (1 if action else -1))
        arrived = self.place == self.goal
        return np.float32([self.place / LONGEST]), float(arrived), arrived, False, {"is_success": arrived}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--as-test", action="store_true", help="fail unless it masters the longest corridor")
args = parser.parse_args()

config = rl.PPOConfig().environment(Corridor, max_episode_steps=LONGEST + 6).debugging(seed=0)
with config.training(gamma=0.9).build() as algo:
    length = 2
    for _ in range(40):
        # Calling it in every iteration also brings a restarted runner, or a restored run, to this level.
        algo.env_runner_group.call_envs("set_length", length)
        success = algo.train()["env_runners"]["episode_success_rate"]
        print(f"length {length:2}: {success:.0%} of the episodes succeed")
        if success > 0.9 and length == LONGEST:
            break
        length = min(length + 4, LONGEST) if success > 0.9 else length
if args.as_test:
    assert length == LONGEST and success > 0.9
