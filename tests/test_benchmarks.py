"""The benchmarks' machinery. Nothing here depends on a speed."""

import itertools
import math
from dataclasses import replace

import pytest

from benchmarks import breakdown, jobs, sides
from benchmarks.jobs import Job
from benchmarks.workloads import WORKLOADS
from tests.processes import run_forked


def test_a_benchmark_runs():
    printed = run_forked("-m", "benchmarks", "wide", "--no-peers", "--rounds=1", "--seconds=0", cwd=jobs.ROOT)
    name, side, rate, _, steps = printed.splitlines()[-1].split()
    assert (name, side, steps) == ("wide", "rl", "16,384") and int(rate.replace(",", "")) > 0


def test_a_job_with_a_goal_ends_when_it_is_reached_and_takes_forever_if_it_never_is(monkeypatch):
    monkeypatch.setattr(sides.time, "time", itertools.count().__next__)
    job = Job("rl", "small", goal=450)
    found = sides.measure((pair for pair in [(10, math.nan), (20, math.nan), (30, 449), (40, 450), (50, 500)]), job)
    assert (found["steps"], found["return"]) == (40, 450) and found["first_s"] < found["last_s"] < math.inf
    assert sides.measure(((steps, 20) for steps in itertools.count(0, 100_000)), job)["last_s"] == math.inf


def test_jobs_take_turns_and_the_median_counts():
    order = []

    def runner(job):
        order.append((job.side, job.seed))
        return {"rate": [5, 1, 30][job.seed] * len(job.side)}

    found = jobs.medians({side: Job(side, "small") for side in ("rl", "sb3")}, 3, runner)
    assert found == {"rl": {"rate": 10}, "sb3": {"rate": 15}}
    assert order == [(side, seed) for seed in range(3) for side in ("rl", "sb3")]


def test_a_miss_is_marked():
    assert "MISSED" in jobs.verdict(7.9, at_least=8) and "MISSED" not in jobs.verdict(8, at_least=8)
    assert "MISSED" in jobs.verdict(1.4, at_most=1.3) and "MISSED" not in jobs.verdict(1.3, at_most=1.3)


def test_the_counted_arithmetic_is_six_operations_per_weight_and_row(build):
    algo = build(sides.our_config(replace(WORKLOADS["big_net"], batch=256, epochs=4), seed=0))
    # Two networks in each of four epochs, and one forward pass of each before them.
    assert breakdown.flops_per_step(algo) == pytest.approx(256 * 256 * 2 * (4 * 6 + 2), rel=0.05)


@pytest.mark.parametrize("side", ["rl", "rllib", "sb3"])
def test_every_side_reports_the_mean_of_its_last_100_episodes(side):
    """The env's nth episode has eight steps and the return n. An iteration holds 40 and a half of them."""
    script = f"""
import dataclasses, itertools, gymnasium as gym
from benchmarks import sides, workloads

class Counting(gym.Env):
    observation_space, action_space, steps = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2), 0
    def reset(self, **_):
        return self.observation_space.low, {{}}
    def step(self, action):
        self.steps += 1
        return self.observation_space.low, (self.steps + 7) // 8 / 8, self.steps % 8 == 0, False, {{}}

gym.register("Counting-v0", Counting)
workload = dataclasses.replace(workloads.WORKLOADS["small"], env="Counting-v0", batch=324, minibatch=324, epochs=1)
iterations = sides.SIDES["{side}"](workload, 0)
print("FOUND", *[mean for _, mean in itertools.islice(iterations, 4)])
iterations.close()
"""
    means = [float(word) for word in run_forked("-c", script, cwd=jobs.ROOT).split("FOUND")[1].splitlines()[0].split()]
    assert means == pytest.approx([20.5, 41, 71.5, 112.5])
