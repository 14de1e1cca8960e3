"""Where each workload's time goes, and how far it is from the env's own rate and from the arithmetic limit.

Our one-off compilation is left out. The arithmetic limit is the rate if the updates' matrix products were all the work,
at the machine's best speed. Run it inside tools/loopback, since `appo` starts Ray.
"""

import argparse
import time
import timeit
from collections import Counter
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import pyspiel
import torch
from open_spiel.python.observation import make_observation
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.jobs import warm_up
from benchmarks.sides import our_config
from benchmarks.workloads import WORKLOADS

STEPS = "num_env_steps_sampled_lifetime"


def best_flops() -> float:
    """Per second, on all cores, by the faster of NumPy's BLAS and torch's."""
    size = 2048
    square = np.random.default_rng(0).random((size, size), np.float32)
    seconds = [min(timeit.repeat(lambda x=x: x @ x, number=1, repeat=8)) for x in (square, torch.from_numpy(square))]
    return 2 * size**3 / min(seconds)


def env_rate(workload: Any, steps: int = 50_000) -> float:
    """Steps per second with actions that are drawn beforehand, and nothing recorded."""
    rng = np.random.default_rng(0)
    if workload.game:
        game = pyspiel.load_game(workload.game)
        state, observation, draws = game.new_initial_state(), make_observation(game), rng.random(steps).tolist()
        started = time.perf_counter()
        for draw in draws:
            observation.set_from(state, state.current_player())
            legal = state.legal_actions()
            state.apply_action(legal[int(draw * len(legal))])
            state = game.new_initial_state() if state.is_terminal() else state
        return steps / (time.perf_counter() - started)
    is_vector = getattr(workload, "vector_env", False)
    env: Any = gym.make_vec(workload.env, workload.copies) if is_vector else gym.make(workload.env)
    per_call = workload.copies if is_vector else 1
    actions = [env.action_space.sample() for _ in range(steps // per_call)]
    env.reset(seed=0)
    started = time.perf_counter()
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if not is_vector and (terminated or truncated):
            env.reset()
    return len(actions) * per_call / (time.perf_counter() - started)


def flops_per_step(algo: Any) -> float:
    """Counted over one iteration, with oneDNN off: the counter does not know its kernels."""
    before = algo.env_runner_group.env_steps_lifetime
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None), FlopCounterMode(display=False) as counter:
        steps = algo.train()[STEPS] - before
    return float(counter.get_total_flops() / steps)


def rate_and_shares(algo: Any, seconds: float) -> tuple[float, float, float]:
    """Steps per second, and the shares of the time in `sample` and in `update`."""
    spent: Counter[str] = Counter()

    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            started = time.perf_counter_ns()
            result = method(*args, **kwargs)
            spent[method.__name__] += time.perf_counter_ns() - started
            return result

        return call

    algo.env_runner_group.sample = timed(algo.env_runner_group.sample)
    algo.learner_group.update = timed(algo.learner_group.update)
    before, started = algo.env_runner_group.env_steps_lifetime, time.perf_counter()
    while True:
        steps = algo.train()[STEPS] - before
        if (elapsed := time.perf_counter() - started) >= seconds:
            return steps / elapsed, spent["sample"] / 1e9 / elapsed, spent["update"] / 1e9 / elapsed


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.breakdown", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"default: all of {', '.join(WORKLOADS)}")
    parser.add_argument("--seconds", type=float, default=6, help="timed per workload (default: 6)")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"no workload {', '.join(unknown)}; choose from {', '.join(WORKLOADS)}")

    flops = best_flops()
    print(f"Matrix products run at up to {flops / 1e9:.0f} GFLOP/s.")
    print(f"{'workload':14}{'steps/s':>9}{'sample':>8}{'update':>8}{'env alone':>19}{'arithmetic':>22}")
    for name in args.workloads or WORKLOADS:
        with our_config(WORKLOADS[name], seed=0).build() as algo:
            warm_up(algo)
            rate, sample, update = rate_and_shares(algo, args.seconds)
        # The counter sees only torch's own calls.
        with our_config(WORKLOADS[name], seed=0).framework(compile=False).build() as algo:
            algo.train()
            limit = flops / flops_per_step(algo)
        alone = env_rate(WORKLOADS[name])
        print(
            f"{name:14}{rate:9,.0f}{sample:8.0%}{update:8.0%}"
            f"{alone:11,.0f} ({rate / alone:5.1%}){limit:13,.0f} ({rate / limit:6.2%})",
            flush=True,
        )


if __name__ == "__main__":
    main()
