"""Train with the shipped presets on seeds 0, 1 and 2, and write the table and plots of docs/learning.md.

Each run leaves one file in the results folder, and is skipped while that file matches its preset.
"""

import argparse
import json
import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rl.cli.tuned import preset_config

RESULTS = Path(__file__).parent / "results"
SEEDS, CURVE_POINTS, GREEDY_EPISODES = (0, 1, 2), 50, 20


@dataclass(frozen=True)
class Row:
    preset: str
    env: str
    target: float
    published: str = ""


ROWS = {
    "ppo-halfcheetah": Row("ppo-mujoco", "HalfCheetah-v5", 2500),
    "ppo-hopper": Row("ppo-hopper", "Hopper-v5", 2400),
    "ppo-walker": Row("ppo-mujoco", "Walker2d-v5", 2500),
    "ppo-catch": Row("ppo-pixels", "benchmarks.catch:Catch-v0", 0.95),
    "sac-pendulum": Row("sac-pendulum", "Pendulum-v1", -200),
    "sac-halfcheetah": Row("sac-mujoco", "HalfCheetah-v5", 5000),
    "dqn-cartpole": Row("dqn-cartpole", "CartPole-v1", 450),
    "dqn-lunarlander": Row("dqn-lunarlander", "LunarLander-v3", 200),
}


def train(row: Row, seed: int) -> dict[str, Any]:
    """PPO's return is the mean of its last 100 training episodes, and the others' that of greedy ones at the end."""
    config, steps = preset_config(row.preset, row.env)
    settings, curve = repr(config), []
    wall, cpu = time.perf_counter(), time.process_time()
    with config.debugging(seed=seed).evaluation(evaluation_duration=GREEDY_EPISODES).build() as algo:
        done = 0
        while done < steps:
            result = algo.train()
            done, score = result["num_env_steps_sampled_lifetime"], result["env_runners"]["episode_return_mean"]
            if not math.isnan(score) and (not curve or done - curve[-1][0] >= steps / CURVE_POINTS or done >= steps):
                curve.append([done, round(score, 2)])
                print(f"  {done:9,} steps {score:9.1f} {time.process_time() - cpu:6.0f} s", flush=True)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        if config.default_algo != "PPO":
            score = algo.evaluate()["env_runners"]["episode_return_mean"]
    return {
        "settings": settings,
        "return": round(score, 2),
        "steps": done,
        "wall_s": round(wall, 1),
        "cpu_s": round(cpu, 1),
        "curve": curve,
    }


def saved_run(folder: Path, name: str, seed: int) -> dict[str, Any] | None:
    path, row = folder / f"{name}-{seed}.json", ROWS[name]
    run = json.loads(path.read_text()) if path.exists() else None
    return run if run and run["settings"] == repr(preset_config(row.preset, row.env)[0]) else None


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.learning", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"default: all of {', '.join(ROWS)}")
    parser.add_argument("--seeds", nargs="+", type=int, choices=SEEDS, default=SEEDS, help="to share out the work")
    parser.add_argument("--results", type=Path, default=RESULTS, metavar="DIR", help="default: benchmarks/results")
    parser.add_argument("--only", choices=["train", "report"], help="default: both")
    args = parser.parse_args()
    if unknown := set(args.rows) - set(ROWS):
        parser.error(f"no row {', '.join(unknown)}; choose from {', '.join(ROWS)}")

    args.results.mkdir(parents=True, exist_ok=True)
    for seed in args.seeds if args.only != "report" else ():
        for name in args.rows or ROWS:
            if not saved_run(args.results, name, seed):
                print(f"{name}, seed {seed}", flush=True)
                (args.results / f"{name}-{seed}.json").write_text(json.dumps(train(ROWS[name], seed)) + "\n")


if __name__ == "__main__":
    main()
