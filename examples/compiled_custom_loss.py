"""A loss of your own that runs in the compiled step: PPO with a penalty on large logits, whose weight fades."""

import argparse

import rl


class CalmPPOLearner(rl.PPOLearner):
    capturable = True  # The promise that the loss only computes with tensors.

    def compute_loss_for_module(self, *, module_id, config, batch, fwd_out):
        loss = super().compute_loss_for_module(module_id=module_id, config=config, batch=batch, fwd_out=fwd_out)
        weight = rl.changing(lambda: 0.1 * max(0.0, 1 - self.timestep / 16_000))
        size = rl.masked_mean(fwd_out["action_dist_inputs"].square().sum(-1), batch.get("loss_mask"))
        if self.is_last_minibatch:
            self.metrics.log_dict({"logit_size": size, "logit_weight": weight}, key=module_id, window=1)
        return loss + weight * size


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--as-test", action="store_true", help="fail unless it is compiled, learns, and the weight fades")
args = parser.parse_args()

config = rl.PPOConfig().environment("CartPole-v1").training(learner_class=CalmPPOLearner).debugging(seed=0)
reports = []
with config.framework(compile=True).build() as algo:
    for _ in range(16):
        result = algo.train()
        mean, report = result["env_runners"]["episode_return_mean"], result["learners"]["default_policy"]
        print(f"return {mean:6.1f}, weight {report['logit_weight']:.3f}, squared logits {report['logit_size']:.2f}")
        reports.append(report)

if args.as_test:
    assert all(report["compiled"] for report in reports) and mean >= 150
    assert reports[0]["logit_weight"] > 0.05 and reports[-1]["logit_weight"] == 0
