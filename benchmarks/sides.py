"""One library on one workload, in a process of its own: `python -m benchmarks.sides SIDE WORKLOAD SECONDS SEED`."""

import json
import math
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from statistics import fmean
from typing import Any

from benchmarks.workloads import WORKLOADS, Workload

# After each iteration: the env steps trained on so far, and the mean return.
Iterations = Iterator[tuple[float, float]]


def ours(workload: Workload, seed: int) -> Iterations:
    import rl

    config = rl.AlgorithmConfig(workload.algo).environment(workload.env).rl_module(model_config=workload.model())
    with _configured(config, workload, seed).build() as algo:
        while True:
            result = algo.train()
            yield result["num_env_steps_sampled_lifetime"], _mean_return(result)


def rllib(workload: Workload, seed: int) -> Iterations:
    from ray import tune
    from ray.rllib.algorithms.appo import APPOConfig
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    from rl.runtime import ray_session

    ray_session.connect()  # The same quiet, loopback-only Ray that we use.
    config = APPOConfig().reporting(min_time_s_per_iteration=1) if workload.algo == "APPO" else PPOConfig()
    config.environment("game" if workload.game else workload.env).learners(num_learners=0)
    config.rl_module(model_config=DefaultModelConfig(**workload.model()))
    if workload.game:
        import pyspiel
        from ray.rllib.env.wrappers.open_spiel import OpenSpielEnv

        tune.register_env("game", lambda _: OpenSpielEnv(pyspiel.load_game(workload.game)))
    algo = _configured(config, workload, seed).build_algo()
    try:
        while True:
            result = algo.train()
            steps = result["env_runners"].get("num_env_steps_sampled_lifetime", 0)
            if workload.algo == "APPO":  # It drops batches when its learner falls behind.
                everyone = result.get("learners", {}).get("__all_modules__", {})
                steps = min(steps, everyone.get("num_env_steps_trained_lifetime", 0))
            if steps:
                yield steps, _mean_return(result)
    finally:
        algo.stop()
        ray_session.disconnect()


def sb3(workload: Workload, seed: int) -> Iterations:
    """It has no KL term and no clamp on the value loss, which is in its favour."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, create_mlp
    from torch import nn

    class Trunk(BaseFeaturesExtractor):
        def __init__(self, space: Any) -> None:
            super().__init__(space, workload.hiddens[-1])
            self.layers = nn.Sequential(*create_mlp(space.shape[0], -1, list(workload.hiddens), nn.Tanh))

        def forward(self, obs: Any) -> Any:
            return self.layers(obs)

    network = (
        {"net_arch": [], "features_extractor_class": Trunk} if workload.shared else {"net_arch": list(workload.hiddens)}
    )
    model = PPO(
        "MlpPolicy",
        make_vec_env(workload.env, workload.copies),
        learning_rate=workload.lr,
        n_steps=workload.batch // workload.copies,
        batch_size=workload.minibatch,
        n_epochs=workload.epochs,
        gae_lambda=1.0,
        clip_range=0.3,
        vf_coef=0.01,
        max_grad_norm=math.inf,
        policy_kwargs=network,
        seed=seed,
        device="cpu",
    )
    while True:
        model.learn(workload.batch, reset_num_timesteps=False)
        yield model.num_timesteps, fmean(info["r"] for info in model.ep_info_buffer)


def _configured(config: Any, workload: Workload, seed: int) -> Any:
    config.env_runners(**workload.env_runners()).training(**workload.training()).debugging(seed=seed)
    return config.multi_agent(**workload.multi_agent()) if workload.game else config


def _mean_return(result: dict[str, Any]) -> float:
    metrics = result["env_runners"]
    return float(
        metrics.get("module_episode_returns_mean", {}).get("trained", metrics.get("episode_return_mean", math.nan))
    )


def measure(iterations: Any, seconds: float) -> dict[str, float]:
    """The rate after the first result, over whole iterations that last at least `seconds`."""
    with closing(iterations):
        first_steps, _ = next(iterations)
        started = time.perf_counter()
        for steps, mean_return in iterations:
            if (elapsed := time.perf_counter() - started) >= seconds:
                return {"rate": (steps - first_steps) / elapsed, "return": mean_return, "steps": float(steps)}
    raise AssertionError("The iterations never end.")


if __name__ == "__main__":
    side, name, seconds, seed = sys.argv[1:]
    iterations = {"rl": ours, "rllib": rllib, "sb3": sb3}[side](WORKLOADS[name], int(seed))
    print("\nRESULT", json.dumps(measure(iterations, float(seconds))))
