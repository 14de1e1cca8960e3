"""Trains with `fit`, which logs and saves as `rl train` does, and goes on from the checkpoint in a new algorithm."""

import argparse
import tempfile

import rl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", help="the run's folder (default: a temporary one)")
parser.add_argument("--as-test", action="store_true", help="fail unless the run went on where it had stopped")
args = parser.parse_args()

config = rl.PPOConfig().environment("CartPole-v1").evaluation(evaluation_interval=2).debugging(seed=0)
with tempfile.TemporaryDirectory() as scratch:
    out = args.out or scratch
    with config.build() as algo:
        algo.fit(stop={"iterations": 2}, out=out)
    with config.build() as algo:
        results = algo.fit(stop={"iterations": 4}, out=out)
    policy = rl.load_policy(f"{out}/best")  # That of the best evaluation.

print(f"With the pole leaning right, the best policy takes action {policy.act([0, 0, 0.1, 0])}.")
if args.as_test:
    assert [result["training_iteration"] for result in results] == [3, 4]
