"""An RL loop of your own around `rl.WeightStore`, with a learner and generators as Ray actors.

It shows that generation overlaps learning by one step, that samples go straight from the generators to the
learner, and that each generator holds exactly the version it reports. The task is to repeat a token.
"""

import argparse
import hashlib

import ray
import torch
from torch import nn
from torch.distributions import Categorical

import rl
from rl.weights import RayTransport

TOKENS = 8
TIMEOUT_S = 120


def make_policy():
    return nn.Sequential(nn.Embedding(TOKENS, 32), nn.Linear(32, TOKENS))


def fingerprint(policy):
    return hashlib.sha256(b"".join(t.numpy().tobytes() for t in policy.state_dict().values())).hexdigest()


@ray.remote
class Generator:
    def __init__(self, store, seed):
        torch.manual_seed(seed)
        self.store, self.policy = store, make_policy()

    @torch.no_grad()
    def generate(self, version):
        self.store.wait_for_version("policy", version, timeout=TIMEOUT_S)
        self.store.get_state_dict("policy", into=self.policy, version=version)
        prompts = torch.randint(TOKENS, (128,))
        distribution = Categorical(logits=self.policy(prompts))
        answers = distribution.sample()
        samples = prompts, answers, distribution.log_prob(answers), (answers == prompts).float()
        return {"version": version, "fingerprint": fingerprint(self.policy), "samples": samples}


@ray.remote
class Learner:
    def __init__(self, store):
        torch.manual_seed(0)
        self.store, self.policy = store, make_policy()
        self.optimizer = torch.optim.Adam(self.policy.parameters(), lr=0.02)
        self.fingerprints = {}
        self.publish()

    def publish(self):
        self.version = self.store.put_state_dict("policy", self.policy.state_dict())
        self.fingerprints[self.version] = fingerprint(self.policy)

    def learn(self, *batches):
        for batch in batches:
            assert batch["fingerprint"] == self.fingerprints[batch["version"]], "A generator has other weights."
        lag = self.version - min(batch["version"] for batch in batches)
        prompts, answers, old_log_probs, rewards = map(torch.cat, zip(*(b["samples"] for b in batches)))
        # The samples are one version old, so they are weighted by a truncated importance ratio.
        log_probs = Categorical(logits=self.policy(prompts)).log_prob(answers)
        ratio = (log_probs.detach() - old_log_probs).exp().clamp(max=2)
        self.optimizer.zero_grad()
        (-ratio * (rewards - rewards.mean()) * log_probs).mean().backward()
        self.optimizer.step()
        self.publish()
        return rewards.mean().item(), lag


def train(store, steps, num_generators):
    learner = Learner.remote(store)
    generators = [Generator.remote(store, seed) for seed in range(1, num_generators + 1)]
    batches = [generator.generate.remote(1) for generator in generators]
    history = []
    for step in range(1, steps + 1):
        # The driver passes references only. While the learner turns version `step` into the next one,
        # the generators sample the next batches from it.
        update = learner.learn.remote(*batches)
        batches = [generator.generate.remote(step) for generator in generators]
        reward, lag = ray.get(update, timeout=TIMEOUT_S)
        history.append((reward, lag))
        print(f"step {step:3}  mean reward {reward:.2f}  lag {lag}")
    ray.wait(batches, num_returns=len(batches), timeout=TIMEOUT_S, fetch_local=False)
    return history


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--generators", type=int, default=2)
    parser.add_argument("--as-test", action="store_true", help="also assert the lag, and that it learns")
    args = parser.parse_args(argv)

    # The transport starts Ray, or joins the cluster in RAY_ADDRESS, and leaves it when the store closes.
    with rl.WeightStore(RayTransport(), keep=2) as store:
        rewards, lags = zip(*train(store, args.steps, args.generators))
    if args.as_test:
        assert lags == (0,) + (1,) * (args.steps - 1), lags
        assert rewards[-1] > 0.9, rewards


if __name__ == "__main__":
    main()
