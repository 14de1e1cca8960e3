"""A network of your own, and a term added to PPO's loss: a penalty that keeps the weights small."""

import argparse

from torch import nn

import rl


class TwoTowers(rl.RLModule):
    def setup(self):
        inputs, width = self.observation_space.shape[0], self.model_config["width"]
        self.policy = nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, self.action_head.size))
        self.critic = nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, 1))

    def _forward(self, batch, **kwargs):
        return {"action_dist_inputs": self.policy(batch["obs"])}

    def compute_values(self, batch, embeddings=None):
        return self.critic(batch["obs"]).squeeze(-1)


class PenalisedPPOLearner(rl.PPOLearner):
    def compute_loss_for_module(self, *, module_id, config, batch, fwd_out):
        loss = super().compute_loss_for_module(module_id=module_id, config=config, batch=batch, fwd_out=fwd_out)
        size = sum(weight.square().sum() for weight in self.module[module_id].policy.parameters())
        self.metrics.log_value((module_id, "weight_size"), size, window=1)
        return loss + config.learner_config_dict["penalty"] * size


def train(penalty):
    config = (
        rl.PPOConfig()
        .environment("CartPole-v1")
        .rl_module(rl_module_spec=rl.RLModuleSpec(TwoTowers, model_config={"width": 64}))
        .training(lr=3e-3, learner_class=PenalisedPPOLearner, learner_config_dict={"penalty": penalty})
        .debugging(seed=0)
    )
    with config.build() as algo:
        for _ in range(12):
            result = algo.train()
    mean, size = (
        result["env_runners"]["episode_return_mean"],
        result["learners"]["default_policy"]["weight_size"],
    )
    print(f"penalty {penalty}: return {mean:.1f}, squared weights {size:.1f}")
    return mean, size


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--as-test", action="store_true", help="fail unless both learn and the penalty halves the weights")
args = parser.parse_args()

(plain_return, plain_size), (penalised_return, penalised_size) = train(0.0), train(1e-3)
if args.as_test:
    assert min(plain_return, penalised_return) >= 100
    assert penalised_size < plain_size / 2
