"""Train with the shipped presets on seeds 0, 1 and 2, and write the table and plots of docs/learning.md.

Each run leaves one file in the results folder, and is skipped while that file matches its preset.
"""

import argparse
import json
import math
import re
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from rl.presets import PRESETS

ROOT = Path(__file__).parent.parent
RESULTS, PAGE, PLOTS = ROOT / "benchmarks/results", ROOT / "docs/learning.md", ROOT / "docs/learning.png"
SEEDS, CURVE_POINTS, GREEDY_EPISODES = (0, 1, 2), 50, 20
HEAD = """| Preset | Env | Steps | Return | By seed | Target | Published | CPU time |
|---|---|---|---|---|---|---|---|
"""


@dataclass(frozen=True)
class Row:
    preset: str
    env: str
    target: float
    published: str = ""
    published_curve: tuple[tuple[int, float], ...] = ()


ROWS = {
    "ppo-hopper": Row("ppo-mujoco", "Hopper-v5", 2400, "2,383 ± 272 (CleanRL, v4)"),
    "ppo-walker": Row("ppo-mujoco", "Walker2d-v5", 2500, "2,288 ± 572 (CleanRL, v4)"),
    "ppo-halfcheetah": Row("ppo-mujoco", "HalfCheetah-v5", 2500, "1,443 ± 46 (CleanRL, v4)"),
    "ppo-catch": Row("ppo-pixels", "benchmarks.catch:Catch-v0", 0.95),
    "sac-pendulum": Row("sac-pendulum", "Pendulum-v1", -200, "−157 (Zoo)"),
    "sac-halfcheetah": Row("sac-mujoco", "HalfCheetah-v5", 5000, "9,535 after 1,000,000 steps (Zoo, v3)"),
    "dqn-cartpole": Row("dqn-cartpole", "CartPole-v1", 450, "500 after 50,000 steps (Zoo)"),
    "dqn-lunarlander": Row("dqn-lunarlander", "LunarLander-v3", 200, "154 after 100,000 steps (Zoo, v2)"),
    "sac-efficient-halfcheetah": Row("sac-efficient-endless", "HalfCheetah-v5", 7500, "SAC 6,156; CrossQ 8,112"),
    "sac-efficient-hopper": Row("sac-efficient", "Hopper-v5", 2300, "SAC 1,103; CrossQ 2,764"),
    "sac-efficient-walker": Row("sac-efficient", "Walker2d-v5", 3000, "SAC 690; CrossQ 3,914"),
    # The curve is read off the plot in MinAtar's README, and is of training episodes.
    "dqn-minatar": Row(
        "dqn-minatar",
        "MinAtar/Breakout-v1",
        8.5,
        "About 8.5 (MinAtar's DQN, v0)",
        ((0, 0.5), (100_000, 4.5), (250_000, 7), (500_000, 8.5)),
    ),
}
Runs = dict[str, dict[int, dict[str, Any]]]  # By row and seed.


def settings_of(row: Row) -> dict[str, Any]:
    return {"env": row.env, **PRESETS[row.preset].document}


def train(row: Row, seed: int) -> dict[str, Any]:
    """PPO's return is the mean of its last 100 training episodes, and the others' that of greedy ones at the end."""
    config, steps = PRESETS[row.preset].config().environment(row.env), PRESETS[row.preset].steps
    settings, curve = settings_of(row), []
    cpu = time.process_time()
    with config.debugging(seed=seed).evaluation(evaluation_duration=GREEDY_EPISODES).build() as algo:
        done = 0
        while done < steps:
            result = algo.train()
            done, score = result["num_env_steps_sampled_lifetime"], result["env_runners"]["episode_return_mean"]
            if not math.isnan(score) and (not curve or done - curve[-1][0] >= steps / CURVE_POINTS or done >= steps):
                curve.append([done, round(score, 2)])
                print(f"  {done:9,} steps {score:9.1f} {time.process_time() - cpu:6.0f} s", flush=True)
        cpu = time.process_time() - cpu
        if config.default_algo != "PPO":
            score = algo.evaluate()["env_runners"]["episode_return_mean"]
    return {
        "settings": settings,
        "return": round(score, 2),
        "steps": done,
        "cpu_s": round(cpu, 1),
        "curve": curve,
    }


def saved_run(folder: Path, name: str, seed: int) -> dict[str, Any] | None:
    """The run's file, unless its preset has changed since."""
    path, row = folder / f"{name}-{seed}.json", ROWS[name]
    run = json.loads(path.read_text()) if path.exists() else None
    return run if run and run["settings"] == settings_of(row) else None


def table(runs: Runs) -> str:
    return HEAD + "".join(f"| {' | '.join(_cells(ROWS[name], own))} |\n" for name, own in runs.items())


def _cells(row: Row, runs: dict[int, dict[str, Any]]) -> list[str]:
    def shown(value: float) -> str:
        return f"{value:,.{2 if abs(row.target) < 10 else 0}f}".replace("-", "−")

    returns = [run["return"] for run in runs.values()]
    mean, verdict = f"{len(runs)} of {len(SEEDS)} seeds run", ""
    if len(runs) == len(SEEDS):
        mean, verdict = (
            f"**{shown(fmean(returns))}** ± {shown(stdev(returns))}",
            ", missed" * (fmean(returns) < row.target),
        )
    start = [f"`{row.preset}`", row.env.rpartition(":")[2], f"{PRESETS[row.preset].steps:,}", mean]
    by_seed = "; ".join(map(shown, returns))
    minutes = f"{fmean(run['cpu_s'] for run in runs.values()) / 60:.1f} min" if runs else ""
    return [*start, by_seed, shown(row.target) + verdict, row.published, minutes]


def plot(runs: Runs) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    runs = {name: own for name, own in runs.items() if own}
    lines = -(-len(runs) // 4)
    figure = Figure((13, 3 * lines), layout="constrained")
    for place, (name, own) in enumerate(runs.items(), 1):
        axes = figure.add_subplot(lines, 4, place)
        row, preset = ROWS[name], PRESETS[ROWS[name].preset]
        for seed, run in own.items():
            axes.plot(*zip(*run["curve"]), color=f"C{seed}", label=f"seed {seed}")
            if preset.algo != "PPO":
                axes.plot(run["steps"], run["return"], "o", color=f"C{seed}")
        if row.published_curve:
            axes.plot(*zip(*row.published_curve), color="black", linestyle=":", label="published")
        axes.axhline(row.target, color="grey", linestyle="--", label="target")
        axes.set_title(f"{row.preset}, {row.env.rpartition(':')[2]}")
        axes.set_xlim(0, 1.03 * preset.steps)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
    legend = {line.get_label(): line for axes in figure.axes for line in axes.get_legend_handles_labels()[0]}
    figure.legend([legend[label] for label in sorted(legend)], sorted(legend), loc="outside upper right", ncols=5)
    figure.supxlabel("Env steps")
    figure.supylabel("Return")
    figure.savefig(PLOTS, dpi=80)


def saved_runs(folder: Path) -> Runs:
    return {name: {seed: run for seed in SEEDS if (run := saved_run(folder, name, seed))} for name in ROWS}


def report(folder: Path) -> None:
    runs = saved_runs(folder)
    before, _, rest = PAGE.read_text(encoding="utf-8").partition(HEAD)
    PAGE.write_text(before + table(runs) + rest[re.search(r"^(?!\|)", rest, re.MULTILINE).start() :], encoding="utf-8")
    plot(runs)
    print(table(runs), end="")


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
    if args.only != "train":
        report(args.results)


if __name__ == "__main__":
    main()
