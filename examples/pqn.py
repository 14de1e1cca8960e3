"""PQN (Gallici et al. 2025) is Q-learning on fresh batches: layer norms replace the replay and the target network."""

import argparse

import numpy as np
from torch import nn

import rl
from rl.ops.returns import backward_recurrence
from rl.ops.schedules import value_at
from rl.ops.values import of_actions

LAMBDA, EPSILON = 0.9, [[0, 1.0], [20_000, 0.02]]


class NormalizedQ(rl.DQNModule):
    capturable = True

    def setup(self):
        layers = [[nn.Linear(size, 64), nn.LayerNorm(64), nn.ReLU()] for size in (self.observation_space.shape[0], 64)]
        self.values = nn.Sequential(*layers[0], *layers[1], nn.Linear(64, self.action_head.size))

    def _forward(self, batch, **kwargs):
        return {"action_dist_inputs": self.values(batch["obs"])}

    def compute_values(self, batch, embeddings=None):
        return self.forward_train(batch)["action_dist_inputs"].amax(-1)


class PQNLearner(rl.Learner):
    capturable = True

    def prepare_batch(self, *, module_id, config, batch, data):
        """Q(λ) returns, which blend the next state's value with the next row's return."""
        module = self.module[module_id]
        following = (1 - LAMBDA) * np.roll(data.per_row(module.compute_values), -1)
        following[batch.ends] = data.bootstrap_values(module)
        steps = batch["rewards"] + config.gamma * following
        return {"returns": backward_recurrence(steps, config.gamma * LAMBDA, batch.ends)}

    def compute_loss_for_module(self, *, module_id, config, batch, fwd_out):
        errors = of_actions(fwd_out["action_dist_inputs"], batch["actions"]) - batch["returns"]
        return rl.masked_mean(errors.square(), batch.get("loss_mask"))

    def after_gradient_based_update(self, *, timesteps):
        for module_id in self.updated:
            self.module[module_id].epsilon.fill_(value_at(EPSILON, self.timestep))


class PQNConfig(rl.AlgorithmConfig):
    default_learner_class, default_module_class = PQNLearner, NormalizedQ
    train_batch_size_per_learner, minibatch_size, num_epochs = 512, 128, 4
    min_sample_timesteps_per_iteration = 5000


class PQN(rl.Algorithm):
    config_class = PQNConfig

    def training_step(self):
        self.learner_group.update(self.env_runner_group.sample(self.config.total_train_batch_size))
        self.learner_group.broadcast_weights(self.env_runner_group)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--as-test", action="store_true", help="fail unless it reaches 150 within 40 iterations")
args = parser.parse_args()

with PQNConfig(PQN).environment("CartPole-v1").training(lr=3e-3, grad_clip=10).debugging(seed=0).build() as algo:
    for _ in range(40):
        result = algo.train()
        mean = result["env_runners"]["episode_return_mean"]
        print(f"{result['num_env_steps_sampled_lifetime']:7,} steps: return {mean:.1f}")
        if mean >= 150:
            break

if args.as_test:
    assert mean >= 150
