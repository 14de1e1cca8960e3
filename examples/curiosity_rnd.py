"""A bonus for novelty (random network distillation, Burda et al. 2019), added to each batch that DQN draws.

The env pays only for twenty right moves in a row, which random actions make once in a million episodes.
"""

import argparse

import gymnasium as gym
import torch
from torch import nn

import rl

LENGTH = 20


class Lock(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(LENGTH + 1), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return self.place, {}

    def step(self, action):
        is_right = action == self.place.bit_count() % 2
        self.place += int(is_right)
        return self.place, float(self.place == LENGTH), not is_right or self.place == LENGTH, False, {}


class CuriousModule(rl.DQNModule):
    """As parts of the module, both networks are saved, and the predictor is trained by its optimiser."""

    capturable = True

    def setup(self):
        super().setup()
        self.fixed, self.predictor = (nn.Linear(LENGTH + 1, 16, bias=False) for _ in range(2))
        self.fixed.requires_grad_(False)

    def novelty(self, obs):
        seen = (obs[:, None] == torch.arange(LENGTH + 1)).float()
        return (self.predictor(seen) - self.fixed(seen)).square().sum(-1)


class CuriousLearner(rl.DQNLearner):
    capturable = True

    def prepare_draw(self, *, module_id, config, batch):
        """The bonus is computed anew for each draw, so it fades as a state becomes familiar."""
        with torch.no_grad():
            bonus = self.module[module_id].novelty(batch["next"]["obs"]) * (batch["discounts"] > 0)
        return {"rewards": batch["rewards"] + bonus}

    def compute_loss_for_module(self, *, module_id, config, batch, fwd_out):
        loss = super().compute_loss_for_module(module_id=module_id, config=config, batch=batch, fwd_out=fwd_out)
        return loss + self.module[module_id].novelty(batch["obs"]).mean()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--as-test", action="store_true", help="fail unless it opens the lock within 20,000 steps")
args = parser.parse_args()

config = rl.DQNConfig().environment(Lock).debugging(seed=0)
config.training(learner_class=CuriousLearner, n_step=1, epsilon=0.02, lr=2e-3, tau=0.1, training_intensity=16)
config.rl_module(rl_module_spec=rl.RLModuleSpec(CuriousModule), model_config={"fcnet_hiddens": [64]})
with config.build() as algo:
    for _ in range(20):
        played = algo.train()["env_runners"]
        print(f"{played['num_env_steps_sampled_lifetime']:6,} steps: opened {played['episode_return_mean']:.0%}")
        if played["episode_return_mean"] > 0.3:
            break

if args.as_test:
    assert played["episode_return_mean"] > 0.3
