"""Env steps per second with 50 snapshots in the league, over those with one. The target is at least a half."""

import argparse
import time
from statistics import median

import rl
from benchmarks.jobs import warm_up
from benchmarks.workloads import WORKLOADS


def rate(snapshots: int, seconds: float) -> float:
    workload = WORKLOADS["connect_four"]
    config = rl.PPOConfig().environment(workload.env).rl_module(model_config=workload.model()).debugging(seed=0)
    config.env_runners(**workload.env_runners()).training(**workload.training())
    # Every game is against a snapshot, and all are equally likely: the most modules that can be in play.
    config.self_play(
        self_play_ratio=0.0, opponent_sampling="uniform", max_league_size=snapshots, snapshot_win_rate=None
    )
    with config.build() as algo:
        for _ in range(snapshots):
            algo.league.take_snapshot()
        first, started = warm_up(algo), time.perf_counter()
        while time.perf_counter() - started < seconds:
            last = algo.train()
        assert last["league"]["size"] == snapshots and "random" not in last["league"]["players"]
        steps = last["num_env_steps_sampled_lifetime"] - first["num_env_steps_sampled_lifetime"]
        return steps / (time.perf_counter() - started)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.league", description=__doc__)
    parser.add_argument("--seconds", type=float, default=4, help="timed per measurement (default: 4)")
    seconds = parser.parse_args().seconds
    one, fifty = map(median, zip(*[(rate(1, seconds), rate(50, seconds)) for _ in range(3)]))
    print(f"1 snapshot {one:,.0f} steps/s, 50 snapshots {fifty:,.0f} steps/s: {fifty / one:.2f}×")
