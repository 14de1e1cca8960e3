"""An algorithm of your own is a learner, a config and a step. This one is REINFORCE, and it learns CartPole."""

import argparse

import rl
from rl.config import Setting, section, setter
from rl.config.sections import Training
from rl.config.types import NonNegativeFloat
from rl.ops.returns import backward_recurrence


class ReinforceLearner(rl.Learner):
    standardized_columns = ["returns"]

    def prepare_batch(self, *, module_id, config, batch, data):
        return {"returns": backward_recurrence(batch["rewards"], config.gamma, batch.ends)}

    def compute_loss_for_module(self, *, module_id, config, batch, fwd_out):
        policy = self.module[module_id].get_train_action_dist_cls().from_logits(fwd_out["action_dist_inputs"])
        return -(policy.logp(batch["actions"]) * batch["returns"] + config.bonus * policy.entropy()).mean()


@section("training")
class ReinforceTraining(Training):
    bonus: Setting[NonNegativeFloat] = Setting(0.01, "The weight of the entropy.")


class ReinforceConfig(rl.AlgorithmConfig):
    default_learner_class = ReinforceLearner
    batch_mode = "complete_episodes"  # Without a critic, only a whole episode has a return.
    training = setter(ReinforceTraining)


class Reinforce(rl.Algorithm):
    config_class = ReinforceConfig

    def training_step(self):
        self.learner_group.update(self.env_runner_group.sample(self.config.total_train_batch_size))
        self.learner_group.broadcast_weights(self.env_runner_group)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--as-test", action="store_true", help="fail unless it reaches 150 within 50 iterations")
args = parser.parse_args()

config = ReinforceConfig(Reinforce).environment("CartPole-v1").training(lr=0.01, bonus=0.005).debugging(seed=0)
with config.build() as algo:
    for _ in range(50):
        result = algo.train()
        mean = result["env_runners"]["episode_return_mean"]
        print(f"{result['num_env_steps_sampled_lifetime']:7,} steps: return {mean:.1f}")
        if mean >= 150:
            break

if args.as_test:
    assert mean >= 150
