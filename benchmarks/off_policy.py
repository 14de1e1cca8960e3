"""Checks of the algorithms with a replay that are too long for the tests. Each exits with 1 if it misses its target."""

import argparse
import resource
import sys
import time

import numpy as np

import rl

FETCH, FETCH_STEPS = "gymnasium_robotics:FetchReach-v4", 4000


def cartpole(seeds: list[int]) -> bool:
    """DQN's defaults reach a mean return of 450 within 150,000 steps, on every seed."""
    reached = []
    for seed in seeds or range(101, 111):
        with rl.DQNConfig().environment("CartPole-v1").debugging(seed=seed).build() as algo:
            steps = mean = 0
            while steps < 150_000 and not mean >= 450:
                result = algo.train()
                steps, mean = result["num_env_steps_sampled_lifetime"], result["env_runners"]["episode_return_mean"]
        reached.append(mean >= 450)
        print(f"seed {seed}: {mean:.0f} after {steps:,} steps", flush=True)
    print(f"{sum(reached)} of {len(reached)} seeds reached 450")
    return all(reached)


def fetch(seeds: list[int]) -> bool:
    """After 4,000 steps, sac-goals solves 95 of 100 greedy FetchReach episodes, and under half without hindsight."""
    met = True
    for seed in seeds or range(3):
        rates = [_successes(seed, ratio) for ratio in (0.8, 0.0)]
        print(f"seed {seed}: {rates[0]:.0%} with hindsight, {rates[1]:.0%} without", flush=True)
        met &= rates[0] >= 0.95 and rates[1] < 0.5
    return met


def _successes(seed: int, ratio: float) -> float:
    ends = []
    config = rl.preset("sac-goals", steps=FETCH_STEPS).environment(FETCH).training(hindsight_ratio=ratio)
    config.debugging(seed=seed)
    config.callbacks(on_episode_end=lambda episode, **_: ends.append(episode.get_infos(-1)["is_success"]))
    with config.evaluation(evaluation_duration=100).build() as algo:
        while algo.train()["num_env_steps_sampled_lifetime"] < FETCH_STEPS:
            pass
        ends.clear()
        algo.evaluate()
    return float(np.mean(ends))


def atari_memory(steps: int) -> bool:
    """A replay of a million steps of Breakout, played at random, takes under 8 GB. Fewer steps are scaled up."""
    config = rl.preset("dqn-atari").environment("ALE/Breakout-v5").debugging(seed=0)
    config.training(replay_buffer_config={"capacity": 1_000_000}, num_steps_sampled_before_learning_starts=10**9)
    with config.training(epsilon=1.0).reporting(min_sample_timesteps_per_iteration=2000).build() as algo:
        first, before = algo.train()["num_env_steps_sampled_lifetime"], _peak_bytes()
        while (done := algo.train()["num_env_steps_sampled_lifetime"]) < steps:
            pass
        size = (_peak_bytes() - before) / (done - first) * 1e6
    print(f"{size / 1e9:.2f} GB for a million steps, by the growth of the process over {done - first:,}")
    return size < 8e9


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.off_policy", description=__doc__)
    checks = parser.add_subparsers(required=True)
    for check in cartpole, fetch, atari_memory:
        own = checks.add_parser(check.__name__.replace("_", "-"), help=check.__doc__)
        own.set_defaults(check=check)
        if check is atari_memory:
            own.add_argument("--steps", dest="option", metavar="N", type=int, default=1_000_000)
        else:
            own.add_argument("--seeds", dest="option", metavar="SEED", nargs="+", type=int)
    args = parser.parse_args()
    met = args.check(args.option)
    print(f"target {'met' if met else 'missed'}, in {time.process_time():.0f} CPU seconds")
    return not met


if __name__ == "__main__":
    sys.exit(main())
