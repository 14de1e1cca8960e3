"""The default module reads its shape from the spaces: a CNN for the image, and an MLP over that and the rest.

The agent must name the side that a dot is on or, when the flag is set, the other side. Neither input alone helps.
"""

import argparse

import gymnasium as gym
import numpy as np

import rl


class FindTheDot(gym.Env):
    observation_space = gym.spaces.Dict(
        image=gym.spaces.Box(0, 255, (16, 16, 3), np.uint8), flag=gym.spaces.Discrete(2)
    )
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        side, flag, row, column = self.np_random.integers([2, 2, 12, 4])
        image = np.zeros((16, 16, 3), np.uint8)
        image[row : row + 4, 8 * side + column :][:, :4] = 255
        self.obs, self.answer = {"image": image, "flag": flag}, side ^ flag
        return self.obs, {}

    def step(self, action):
        return self.obs, float(action == self.answer), True, False, {}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--as-test", action="store_true", help="fail unless it reaches 0.9")
args = parser.parse_args()

config = (
    rl.PPOConfig().environment(FindTheDot).training(train_batch_size_per_learner=512, minibatch_size=128, num_epochs=4)
)
with config.debugging(seed=0).build() as algo:
    print(algo.get_module())
    for _ in range(60):
        mean = algo.train()["env_runners"]["episode_return_mean"]
        if mean >= 0.9:
            break
print(f"Return {mean:.2f} after {algo.iteration} iterations.")
if args.as_test:
    assert mean >= 0.9
