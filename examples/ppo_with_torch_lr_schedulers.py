"""A chain of two torch schedulers, stepped after each epoch, beside the same chain in plain torch."""

import argparse
from functools import partial

import torch
from torch.optim.lr_scheduler import ConstantLR, ExponentialLR

import rl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--as-test", action="store_true", help="fail unless the rates agree and it reaches 450")
args = parser.parse_args()

chain = [partial(ConstantLR, factor=0.1, total_iters=25), partial(ExponentialLR, gamma=0.998)]
config = rl.PPOConfig().environment("CartPole-v1").training(lr=1e-3, lr_schedulers=chain).debugging(seed=0)

reference = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=config.lr)
reference_schedulers = [make(reference) for make in chain]

with config.build() as algo:
    mean, steps = 0.0, 0
    while not mean >= 450 and steps + config.total_train_batch_size <= 200_000:
        result = algo.train()
        mean, steps = result["env_runners"]["episode_return_mean"], result["num_env_steps_sampled_lifetime"]
        for _ in range(config.num_epochs):
            reference.step()
            for scheduler in reference_schedulers:
                scheduler.step()

        expected = reference.param_groups[0]["lr"]
        reported = result["learners"]["default_policy"]["default_optimizer_learning_rate"]
        (real,) = algo.learner_group.foreach_learner(lambda learner: learner.get_optimizer().param_groups[0]["lr"])
        print(f"{steps:7,} steps: return {mean:5.1f}, rate {reported:.3e}, plain torch {expected:.3e}")
        if args.as_test:
            assert real == reported == expected

if args.as_test:
    assert mean >= 450
