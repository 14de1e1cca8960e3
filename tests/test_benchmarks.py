"""The benchmarks' machinery. Nothing here depends on a speed."""

import itertools
import math
from dataclasses import replace

import pytest

from benchmarks import breakdown, jobs, race, race_report, race_sides, sides
from benchmarks.jobs import Job
from benchmarks.race_workloads import RACES
from benchmarks.sides import Progress
from benchmarks.workloads import WORKLOADS
from tests.processes import run_forked


def test_a_benchmark_runs():
    options = "--no-peers", "--rounds=1", "--seconds=0", "--wait=0"
    printed = run_forked("-m", "benchmarks", "wide", *options, cwd=jobs.ROOT)
    name, side, rate, _, steps, *_ = printed.splitlines()[-1].split()
    assert (name, side, steps) == ("wide", "rl", "16,384") and int(rate.replace(",", "")) > 0


def test_a_job_with_a_goal_ends_when_it_is_reached_and_takes_forever_if_it_never_is(monkeypatch):
    monkeypatch.setattr(sides.time, "time", itertools.count().__next__)
    job = Job("rl", "small", goal=450)
    pairs = [(10, math.nan), (20, math.nan), (30, 449), (40, 450), (50, 500)]
    found = sides.measure((Progress(*pair) for pair in pairs), job)
    assert (found["steps"], found["return"]) == (40, 450) and found["first_s"] < found["last_s"] < math.inf
    assert sides.measure((Progress(steps, 20) for steps in itertools.count(0, 100_000)), job)["last_s"] == math.inf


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
print("FOUND", *[progress.mean_return for progress in itertools.islice(iterations, 4)])
iterations.close()
"""
    means = [float(word) for word in run_forked("-c", script, cwd=jobs.ROOT).split("FOUND")[1].splitlines()[0].split()]
    assert means == pytest.approx([20.5, 41, 71.5, 112.5])


def test_a_job_with_a_number_of_steps_ends_when_it_has_them(monkeypatch):
    monkeypatch.setattr(sides.time, "time", itertools.count().__next__)
    found = sides.measure((Progress(steps, 20) for steps in itertools.count(300, 300)), Job("rl", "small", steps=1000))
    assert found["steps"] == 1200


@pytest.mark.parametrize(("compiles_after", "warm_up", "compiled"), [(0, 3, 1), (7, 7, 1), (math.inf, 23, 0)])
def test_a_race_is_timed_once_it_has_compiled_or_the_wait_is_over(monkeypatch, compiles_after, warm_up, compiled):
    """An iteration has ten steps, and takes a second."""
    iterations = []
    monkeypatch.setattr(race_sides.time, "time", lambda: len(iterations))

    def advance():
        iterations.append(None)
        return 10 * len(iterations)

    training = race_sides.Training(advance, lambda: 5, lambda: len(iterations) >= compiles_after)
    found = race_sides.measure(training, Job("rl", "ppo", seconds=2, wait_s=20))
    assert (found["first_s"], found["last_s"], found["compiled"]) == (warm_up, warm_up + 2, compiled)
    assert (found["rate"], found["return"]) == (10, 5)


@pytest.mark.parametrize("name", ["dqn", "sac_small", "sac"])
def test_our_side_of_a_race_trains_on_as_many_rows_as_its_workload_says(build, name):
    workload = replace(RACES[name], batch=8, width=4)
    result = build(race_sides.our_config(workload, seed=0)).train()
    assert result["num_env_steps_sampled_lifetime"] == workload.iteration_steps
    rounds = (workload.iteration_steps - workload.warm_up) / workload.round_steps
    assert result["learners"]["default_policy"]["num_module_steps_trained"] == rounds * workload.gradient_steps * 8


def test_a_race_takes_changes_that_every_side_can_follow():
    assert race.parse_changes(RACES["sac"], ["env=Hopper-v5", "width=32", "lr=1e-4"]) == {
        "env": "Hopper-v5",
        "width": 32,
        "lr": 1e-4,
    }
    with pytest.raises(ValueError, match="no 'epochs'; choose from"):
        race.parse_changes(RACES["sac"], ["epochs=3"])
    with pytest.raises(ValueError, match="both divide"):
        replace(RACES["ppo"], minibatch=100)


@pytest.mark.parametrize(
    ("name", "env", "left_out"),
    [
        ("ppo", "CartPole-v1", ["rltools"]),
        ("ppo", "FrozenLake-v1", ["rejax", "rltools"]),
        ("sac", "Pendulum-v1", []),
        ("sac", "CartPole-v1", ["sbx", "rltools"]),
    ],
)
def test_a_peer_sits_out_a_race_that_it_cannot_run(name, env, left_out):
    assert [side for side in race_sides.SIDES if race.obstacle(side, replace(RACES[name], env=env))] == left_out


@pytest.mark.parametrize(
    ("compiles_after", "wait", "warm_up", "compiled"), [(0, 9, 1, 1), (4, 9, 4, 1), (math.inf, 9, 10, 0), (4, 0, 1, 0)]
)
def test_a_throughput_is_timed_once_it_has_compiled_or_the_wait_is_over(
    monkeypatch, compiles_after, wait, warm_up, compiled
):
    """An iteration has ten steps, and takes a second."""
    done = []
    monkeypatch.setattr(sides.time, "time", lambda: len(done))

    def iterations():
        while True:
            done.append(None)
            yield Progress(10 * len(done), 5, len(done) >= compiles_after)

    found = sides.measure(iterations(), Job("rl", "small", seconds=2, wait_s=wait))
    assert (found["first_s"], found["last_s"], found["compiled"], found["rate"]) == (warm_up, warm_up + 2, compiled, 10)


def test_our_side_of_a_race_runs_without_the_peers_and_is_not_saved(tmp_path):
    options = "--sides=rl", "--rounds=1", "--seconds=0", "--wait=0", f"--results={tmp_path}"
    printed = run_forked("-m", "benchmarks.race", "dqn", *options, cwd=jobs.ROOT)
    name, side, rate, _, steps, *_ = printed.splitlines()[-1].split()
    assert (name, side, steps) == ("dqn", "rl", "1,280") and int(rate.replace(",", "")) > 0
    assert not list(tmp_path.iterdir())


def test_a_saved_race_becomes_a_table_of_medians_and_first_starts(tmp_path):
    def rounds(*rates, compiled=1):
        same = {"return": -150, "steps": 1, "compiled": compiled}
        return [{"rate": rate, "first_s": first} | same for rate, first in zip(rates, [12, 3, 3])]

    runs = {"rl": rounds(9000, 1000, 3000, compiled=0), "sbx": rounds(10, 20, 30), "rejax": rounds(4000, 4000, 1)}
    race_report.save(tmp_path, "dqn", runs)
    assert race_report.table(tmp_path, ["dqn"]).splitlines() == [
        "| Workload | rl | SBX | Rejax | RLtools | rl over the best |",
        "|---|---|---|---|---|---|",
        "| `dqn` | 3,000 (−150; 12 s)  (not compiled when the timing began) "
        "| 20 (−150; 12 s) | 4,000 (−150; 12 s) |  | **0.75** |",
    ]
    assert "MISSED" in race_report.line(runs, "rejax") and "target" not in race_report.line(runs, "sbx")
    with pytest.raises(SystemExit, match=r"python -m benchmarks\.race sac"):
        race_report.table(tmp_path, ["sac"])
