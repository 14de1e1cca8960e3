"""A simulator that steps all of its copies as torch tensors, and an encoder of one's own for what it observes.

Each copy is a point that must move to the origin. Like Isaac Lab, it resets an ended copy within the same step.
"""

import argparse

import gymnasium as gym
import torch
from torch import nn

import rl


class Points:
    single_observation_space = gym.spaces.Box(-5, 5, (2,))
    single_action_space = gym.spaces.Box(-1, 1, (2,))

    def __init__(self, config):
        self.num_envs, self.random = config.num_envs, torch.Generator()

    def reset(self, seed=None):
        if seed is not None:
            self.random.manual_seed(seed)
        self.place, self.steps = self.starts(), torch.zeros(self.num_envs)
        return self.place, {}

    def step(self, actions):
        final, self.steps = self.place + 0.2 * actions, self.steps + 1
        truncated = self.steps == 16
        self.place, self.steps = torch.where(truncated[:, None], self.starts(), final), self.steps * ~truncated
        return self.place, -final.norm(dim=1), torch.zeros_like(truncated), truncated, {"final_obs": final}

    def starts(self):
        return 2 * torch.rand(self.num_envs, 2, generator=self.random) - 1


class WithDistance(nn.Module):
    def __init__(self, observation_space):
        super().__init__()
        self.layer = nn.Linear(observation_space.shape[0] + 1, 32)

    def forward(self, obs):
        return self.layer(torch.cat([obs, obs.norm(dim=1, keepdim=True)], 1)).tanh()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--as-test", action="store_true", help="fail unless it reaches -5")
args = parser.parse_args()

config = (
    rl.PPOConfig()
    .environment(Points, autoreset_mode="same_step")
    .env_runners(num_envs_per_env_runner=128)
    .rl_module(model_config={"encoder": WithDistance, "fcnet_hiddens": [32], "vf_fcnet_hiddens": [64, 64]})
    .training(gamma=0.9, num_epochs=4)
)
with config.debugging(seed=0).build() as algo:
    for _ in range(40):
        mean = algo.train()["env_runners"]["episode_return_mean"]
        if mean >= -5:
            break
print(f"Return {mean:.1f} after {algo.iteration} iterations.")
if args.as_test:
    assert mean >= -5
