"""MAPPO: each policy sees its own observation, and its critic sees both agents'.

Each agent must repeat its own bit for 1 point, while the other's bit swings its reward by 100. A critic that
sees only its own agent cannot explain that swing, and the policy gradient drowns in it.
"""

import argparse

import gymnasium as gym
import torch

import rl


class NoisyPartners(rl.MultiAgentEnv):
    possible_agents = [0, 1]
    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits = self.np_random.integers(2, size=2).tolist()
        return dict(enumerate(self.bits)), {}

    def step(self, actions):
        rewards = {me: (actions[me] == self.bits[me]) + 200 * (self.bits[1 - me] - 0.5) for me in (0, 1)}
        return {}, rewards, {"__all__": True}, {"__all__": False}, {}


def train(centralized):
    config = (
        rl.PPOConfig()
        .environment(NoisyPartners)
        .rl_module(model_config={"centralized_critic": centralized, "fcnet_activation": "relu"})
        .training(train_batch_size_per_learner=128, minibatch_size=64, num_epochs=5, lr=3e-3)
        .debugging(seed=0)
    )
    with config.build() as algo:
        for _ in range(30):
            result = algo.train()
        logits = algo.get_module().forward_inference({"obs": torch.arange(2)})["action_dist_inputs"]
    right, explained = (
        logits.softmax(-1).diagonal().mean().item(),
        result["learners"]["default_policy"]["vf_explained_var"],
    )
    print(f"centralized_critic={centralized}: right with probability {right:.2f}, variance explained {explained:.2f}")
    return right, explained


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--as-test", action="store_true", help="fail unless only the centralised critic learns it")
args = parser.parse_args()

(right, explained), (right_alone, explained_alone) = train(True), train(False)
if args.as_test:
    assert right > 0.95 and explained > 0.95
    assert right_alone < 0.9 and explained_alone < 0.2
