"""IQL against BC and against d3rlpy's IQL, on Hopper episodes of mixed quality.

The data is every episode of a SAC run, from its first random steps on. Both IQLs have the paper's settings: two
layers of 256, batches of 256, learning rates of 3e-4, an expectile of 0.7, a beta of 3, standardised observations,
and rewards scaled so that the episodes' returns span 1,000. A rate is gradient steps per CPU second, start-up included.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium as gym
import numpy as np
import torch

import rl
from rl.offline import Episode, EpisodeWriter, read_episodes

ENV, BATCH, EPISODES = "Hopper-v5", 256, 10
Act = Callable[[np.ndarray], np.ndarray]


def record(folder: Path, steps: int) -> None:
    config = rl.preset("sac-efficient").environment(ENV).offline_data(output=folder).debugging(seed=2)
    with config.build() as algo:
        while algo.train()["num_env_steps_sampled_lifetime"] < steps:
            pass


def ours(name: str, episodes: list[Episode], steps: int, seed: int) -> tuple[Act, float]:
    env = gym.make(ENV)
    with TemporaryDirectory() as folder:
        with EpisodeWriter(f"{folder}/data", env.observation_space, env.action_space) as writer:
            for episode in episodes:
                writer.add(episode)
        config = rl.AlgorithmConfig(name).environment(ENV).offline_data(input_=f"{folder}/data").debugging(seed=seed)
        config.rl_module(model_config={"fcnet_hiddens": [256, 256], "fcnet_activation": "relu"})
        if name == "BC":
            config.env_runners(env_to_module_connector=rl.MeanStdFilter())
        else:
            config.training(standardize_observations=True)
        started, rows = time.process_time(), 0
        with config.build() as algo:
            while rows < steps * BATCH:
                rows += algo.train()["learners"][rl.DEFAULT_MODULE_ID]["num_module_steps_trained"]
            rate = rows / BATCH / (time.process_time() - started)
            return rl.load_policy(algo.save(f"{folder}/saved")).act, rate


def theirs(name: str, episodes: list[Episode], steps: int, seed: int) -> tuple[Act, float]:
    import d3rlpy

    d3rlpy.seed(seed)
    own = [d3rlpy.dataset.Episode(e.obs[:-1], e.actions, e.rewards[:, None], e.terminated) for e in episodes]
    data = d3rlpy.dataset.create_infinite_replay_buffer(own)
    algo = d3rlpy.algos.IQLConfig(observation_scaler=d3rlpy.preprocessing.StandardObservationScaler()).create()
    quiet: dict[str, Any] = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    started = time.process_time()
    algo.fit(data, n_steps=steps, n_steps_per_epoch=steps, **quiet)
    return lambda obs: algo.predict(obs[None])[0], steps / (time.process_time() - started)


def mean_return(act: Act) -> float:
    env, total = gym.make(ENV), 0.0
    for seed in range(EPISODES):
        (obs, _), over = env.reset(seed=seed), False
        while not over:
            obs, reward, terminated, truncated, _ = env.step(act(obs))
            total, over = total + float(reward), terminated or truncated
    return total / EPISODES


SIDES = {"BC": ours, "IQL": ours, "CQL": ours, "TD3BC": ours, "d3rlpy": theirs}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.offline", description=__doc__)
    parser.add_argument("data", type=Path, help="the episodes' folder; they are recorded if it does not exist")
    parser.add_argument("--sides", nargs="*", choices=SIDES, default=["BC", "IQL", "d3rlpy"])
    parser.add_argument("--record-steps", type=int, default=100_000, metavar="N")
    parser.add_argument("--steps", type=int, default=20_000, metavar="N", help="gradient steps")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    args = parser.parse_args()
    torch.set_num_threads(1)
    if not args.data.exists():
        record(args.data, args.record_steps)
    episodes = list(read_episodes(args.data))
    returns, lengths = np.array([[episode.rewards.sum(), len(episode)] for episode in episodes]).T
    mean = np.average(returns, weights=lengths)
    print(
        f"{lengths.sum():,.0f} steps; a step's episode returns {mean:.0f} on average, and {returns.max():.0f} at best"
    )
    episodes = [replace(own, rewards=own.rewards * np.float32(1000 / np.ptp(returns))) for own in episodes]
    for seed in args.seeds:
        for name in args.sides:
            act, rate = SIDES[name](name, episodes, args.steps, seed)
            print(f"seed {seed}  {name:7} return {mean_return(act):6.0f}  {rate:6.0f} gradient steps/s", flush=True)


if __name__ == "__main__":
    main()
