"""The CPU time that the driver spends per update and per fragment, and from it an estimate for many runners."""

import argparse
import time
from statistics import median

import rl

UPDATES, RUNNERS, FEW, MANY = 30, 2, 2, 32


def cpu_per_update(algo: rl.Algorithm, fragments: int) -> float:
    """Fragments are one step long here, since the driver never sees what is in them."""
    started = time.process_time()
    for _ in range(UPDATES):
        algo.learner_group.update(algo.env_runner_group.sample(fragments))
        algo.learner_group.broadcast_weights(algo.env_runner_group)
    return (time.process_time() - started) / UPDATES


def cpu_per_broadcast(algo: rl.Algorithm) -> float:
    total, weights = 0.0, algo.get_weights()
    for _ in range(UPDATES):
        algo.learner_group.set_weights(weights)
        started = time.process_time()
        algo.learner_group.broadcast_weights(algo.env_runner_group)
        total += time.process_time() - started
    return total / UPDATES


def main() -> None:
    argparse.ArgumentParser(prog="python -m benchmarks.driver", description=__doc__).parse_args()
    config = rl.IMPALAConfig().environment("CartPole-v1").learners(num_learners=1)
    config.env_runners(num_env_runners=RUNNERS, num_envs_per_env_runner=1, rollout_fragment_length=1, max_lag=0)
    with config.build() as algo:
        cpu_per_update(algo, FEW)
        rounds = [(cpu_per_update(algo, FEW), cpu_per_update(algo, MANY), cpu_per_broadcast(algo)) for _ in range(3)]
    few, many, broadcast = map(median, zip(*rounds))
    per_fragment, per_runner = (many - few) / (MANY - FEW), broadcast / RUNNERS
    per_update = few - FEW * per_fragment - broadcast
    print(f"Measured: {per_update * 1e3:.1f} ms per update, {per_fragment * 1e3:.1f} ms per fragment, ", end="")
    print(f"{per_runner * 1e3:.1f} ms per runner that is sent weights")
    for runners in (10, 100, 1000):
        cost = per_update + runners * (per_fragment + per_runner)
        print(f"Estimate for {runners:4} runners, one fragment each: {cost * 1e3:6.0f} ms of driver time per update")


if __name__ == "__main__":
    main()
