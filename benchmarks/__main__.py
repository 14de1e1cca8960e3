"""Env steps per second through `train()`: this library, RLlib and Stable-Baselines3, side by side.

Each measurement is a process of its own. The sides alternate, and the median of the rounds counts.
A rate leaves out start-up and our one-off compilation: we run with the default compile="auto", and the warm-up lasts
until the results say `compiled`. `timed from` is the time from the process's start until the warm-up's end.

With --gpu, every side learns on a GPU, in one round of two workloads. Unless workloads are named, a second table then
sets each of our ways to use a GPU beside the CPU.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.jobs import NAMES, WAIT_HELP, WAIT_S, Job, eager_note, medians, verdict
from benchmarks.workloads import WORKLOADS

GPU_WORKLOADS = ["wide", "sac"]  # Small minibatches would only measure how fast kernels are launched.
STEPS, TOKENS = "steps/s", "tokens/s"


def device_cases(gpus: int) -> Iterator[tuple[str, str, Any, dict[str, dict[str, Any]]]]:
    """A name, a unit, a config for the CPU, and the settings of each way to use a GPU."""
    import rl
    from benchmarks.sides import our_config
    from rl.llm.toy_rewards import letters

    learner = {"num_gpus_per_learner": gpus}
    ways = {
        "learner": learner,
        "learner, CUDA graph": learner | {"compile": True},
        "learner, bfloat16": learner | {"mixed_precision": True},
        "learner and runner": learner | {"num_gpus_per_env_runner": gpus},
    }
    for name in GPU_WORKLOADS:
        yield name, STEPS, our_config(WORKLOADS[name], seed=0).framework(compile=False), ways
    task = rl.llm.Task("letters", ["Say something.", "Write a word."], reward_funcs=letters)
    config = rl.GRPOConfig().rl_module(model="tiny").environment(tasks=task).training(prompts_per_batch=4)
    config.env_runners(max_new_tokens=32, max_lag=0, filters={"zero_advantage": "monitor"}).reporting(console=False)
    ways = {"float32": {}, "bfloat16": {"dtype": "bfloat16"}, "LoRA": {"lora_rank": 8}}
    yield "tiny GRPO", TOKENS, config, {way: own | {"num_gpus": gpus} for way, own in ways.items()}


def rate_of(train: Callable[[], dict[str, Any]], unit: str, seconds: float) -> float:
    """Over whole iterations, after one that warms up."""
    first, start, tokens = train(), time.perf_counter(), 0
    while True:
        result = train()
        tokens += result["env_runners"].get("num_tokens_sampled", 0)
        if (took := time.perf_counter() - start) >= seconds:
            key = "num_env_steps_sampled_lifetime"
            return (tokens if unit == TOKENS else result[key] - first[key]) / took


def compare_devices(seconds: float, gpus: int = 1) -> None:
    """All in this process, so that CUDA starts only once."""
    print(f"\n{'workload':14}{'on the GPU':24}{'rate':>9}{'':10}{'of the CPU':>10}")
    for name, unit, config, ways in device_cases(gpus):
        rates = []
        for way, settings in {"nothing, not compiled": {}, **ways}.items():
            with config.copy().update_from_dict(settings).build() as algo:
                rates.append(rate_of(algo.train, unit, seconds))
            print(f"{name:14}{way:24}{rates[-1]:9,.0f} {unit:9}{rates[-1] / rates[0]:9.2f}×", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"default: all of {', '.join(WORKLOADS)}")
    parser.add_argument("--seconds", type=float, default=6, help="timed per measurement (default: 6)")
    parser.add_argument("--wait", type=float, default=WAIT_S, metavar="SECONDS", help=WAIT_HELP)
    parser.add_argument("--rounds", type=int, help="default: 3, or 1 with --gpu")
    parser.add_argument("--no-peers", action="store_true", help="only this library, for profiling")
    parser.add_argument("--gpu", action="store_true", help="every side learns on a GPU")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"no workload {', '.join(unknown)}; choose from {', '.join(WORKLOADS)}")
    if args.gpu:
        import torch

        if not torch.cuda.is_available():
            parser.error(f"--gpu needs a CUDA device, and torch {torch.__version__} finds none")
        args.wait = 0  # On a GPU, compile="auto" never compiles.

    print(f"{'workload':14}{'library':9}{'steps/s':>9}{'return':>9}{'after steps':>13}{'timed from':>12}{'rl is':>9}")
    for name in args.workloads or (GPU_WORKLOADS if args.gpu else WORKLOADS):
        workload = WORKLOADS[name]
        sides = ["rl", *([] if args.no_peers else workload.peers)]
        jobs = {side: Job(side, name, args.seconds, changes={"gpu": args.gpu}, wait_s=args.wait) for side in sides}
        found = medians(jobs, args.rounds or (1 if args.gpu else 3))
        for side, figures in found.items():
            ratio = found["rl"]["rate"] / figures["rate"]
            target = {"rllib": workload.target, "sb3": workload.sb3_target}.get(side)
            print(
                f"{name:14}{NAMES[side]:9}{figures['rate']:9,.0f}{figures['return']:9.2f}{figures['steps']:13,.0f}"
                f"{figures['first_s']:10.1f} s{f'{ratio:8.2f}×' if side != 'rl' else eager_note(figures)}"
                f"{verdict(ratio, at_least=target)}",
                flush=True,
            )
    if args.gpu and not args.workloads:
        compare_devices(args.seconds)


if __name__ == "__main__":
    main()
