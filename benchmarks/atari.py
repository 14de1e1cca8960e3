"""Atari: our rate against Stable-Baselines3's at its Zoo settings, and an hour of PPO on Breakout.

The peer needs OpenCV for its preprocessing: pip install opencv-python-headless.
"""

import argparse
import json
import math
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from benchmarks.jobs import verdict

GAME, RATE_TARGET, SCORE_TARGET, HOUR = "BreakoutNoFrameskip-v4", 1.5, 10, 3600
WARM_UP, REPLAY = 1024, 100_000


def ours(algo: str, steps: int, epsilon: float, mixed_precision: bool) -> None:
    import rl

    config = rl.preset(f"{algo}-atari").environment(GAME).framework(mixed_precision=mixed_precision)
    if algo == "dqn":  # As the Zoo's: one env, and a plain DQN's step after every four of its steps.
        plain = {"double_q": False, "dueling": False, "n_step": 1, "env_steps_per_update": 4, "epsilon": epsilon}
        config.training(**plain, num_steps_sampled_before_learning_starts=WARM_UP // 2)
        config.training(replay_buffer_config={"capacity": REPLAY}).env_runners(num_envs_per_env_runner=1)
        config.reporting(min_sample_timesteps_per_iteration=WARM_UP)
    with config.debugging(seed=0).build() as trained:
        trained.train()
        timed(steps, lambda: [trained.train() for _ in range(steps // WARM_UP)])


def peer(algo: str, steps: int, epsilon: float) -> None:
    import ale_py  # noqa: F401
    from stable_baselines3 import DQN, PPO
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    env = VecFrameStack(make_atari_env(GAME, n_envs=8 if algo == "ppo" else 1, seed=0), 4)
    if algo == "ppo":
        zoo = {"n_steps": 128, "n_epochs": 4, "batch_size": 256, "clip_range": 0.1, "ent_coef": 0.01}
        model = PPO("CnnPolicy", env, learning_rate=2.5e-4, **zoo)
    else:
        zoo = {"batch_size": 32, "train_freq": 4, "target_update_interval": 1000, "exploration_final_eps": 0.01}
        model = DQN("CnnPolicy", env, buffer_size=REPLAY, learning_starts=WARM_UP // 2, **zoo)
        model.exploration_schedule = lambda progress: epsilon
    model.learn(WARM_UP)
    timed(steps, lambda: model.learn(steps, reset_num_timesteps=False))


def timed(steps: int, work: object) -> None:
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    print(json.dumps({"wall": steps / (time.perf_counter() - wall), "cpu": steps / (time.process_time() - cpu)}))


def rate(algo: str, steps: int, rounds: int, epsilon: float, mixed_precision: bool) -> None:
    """Each side runs in a process of its own, in turns."""
    found: dict[str, list[dict[str, float]]] = {"rl": [], "sb3": []}
    for side in list(found) * rounds:
        command = [sys.executable, "-m", "benchmarks.atari", side, "--algo", algo, "--steps", str(steps)]
        command += [f"--epsilon={epsilon}", *["--mixed-precision"] * mixed_precision]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=HOUR).stdout
        found[side].append(json.loads(printed.splitlines()[-1]))
    for clock, name in ("wall", "second"), ("cpu", "CPU second"):
        own, theirs = (median(run[clock] for run in runs) for runs in found.values())
        target = verdict(own / theirs, at_least=RATE_TARGET if clock == "wall" else None)
        print(f"{algo.upper()} env steps per {name}: rl {own:.0f}, SB3 {theirs:.0f}, {own / theirs:.2f}×{target}")


def curve(folder: Path, seconds: float) -> None:
    """Started again, it goes on from the run's last checkpoint."""
    from rl.cli.main import main as command

    new = ["ALE/Breakout-v5", "--preset", "ppo-atari", "--seed", "0", "--out", str(folder)]
    start = ["--resume", str(folder)] if (folder / "checkpoints").is_dir() else new
    if status := command(["train", *start, "--stop-seconds", str(seconds), "--checkpoint-every", "20", "--keep", "2"]):
        sys.exit(status)
    results = [json.loads(line) for line in (folder / "result.jsonl").read_text().splitlines()]
    scores = [(own["env_runners"]["episode_return_mean"] or math.nan, own) for own in results]
    for score, own in [pair for pair in scores if pair[0] >= SCORE_TARGET][:1] + scores[-1:]:
        steps, minutes = own["num_env_steps_sampled_lifetime"], own["time_total_s"] / 60
        print(f"A mean score of {score:.1f} over 100 whole games, after {steps:,} steps and {minutes:.0f} minutes")
    command(["plot", str(folder), "--x", "seconds", "--out", str(folder / "breakout.png")])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.atari", description=__doc__)
    parser.add_argument("what", choices=["rate", "curve", "rl", "sb3"], help="rl and sb3 are one side of rate")
    parser.add_argument("--algo", choices=["ppo", "dqn"], default="ppo")
    parser.add_argument("--steps", type=int, default=4096, help=f"timed steps, a multiple of {WARM_UP} (default: 4096)")
    parser.add_argument("--rounds", type=int, default=3, help="default: 3")
    parser.add_argument(
        "--epsilon", type=float, default=0.01, help="DQN's; the Zoo's falls from 1 to 0.01 in a run's first tenth"
    )
    parser.add_argument("--mixed-precision", action="store_true", help="our side trains in bfloat16")
    parser.add_argument("--out", type=Path, default=Path("runs/breakout"), help="the curve's run folder")
    parser.add_argument("--seconds", type=float, default=HOUR, help="of training in all, for the curve")
    args = parser.parse_args()
    if args.steps < WARM_UP or args.steps % WARM_UP:
        parser.error(f"--steps must be a multiple of {WARM_UP}")
    if args.what == "rate":
        rate(args.algo, args.steps, args.rounds, args.epsilon, args.mixed_precision)
    elif args.what == "curve":
        curve(args.out, args.seconds)
    elif args.what == "rl":
        ours(args.algo, args.steps, args.epsilon, args.mixed_precision)
    else:
        peer(args.algo, args.steps, args.epsilon)


if __name__ == "__main__":
    main()
