"""Each library's way to run a workload. As a program, it does one `Job`, which it is given as JSON."""

import json
import math
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from benchmarks.jobs import MARK, Figures, Job, is_compiled
from benchmarks.workloads import WORKLOADS, ReplayWorkload, Workload

MOST_STEPS_TO_GOAL = 500_000


class Progress(NamedTuple):
    """What is known after an iteration."""

    steps: float  # The env steps trained on so far.
    mean_return: float
    compiled: bool = True  # A peer has no compilation ahead of it.


Iterations = Iterator[Progress]


def our_config(workload: Workload | ReplayWorkload, seed: int) -> Any:
    import rl

    config = rl.AlgorithmConfig(workload.algo).environment(workload.env).rl_module(model_config=workload.model())
    if isinstance(workload, ReplayWorkload):
        config.training(env_steps_per_update=workload.round_steps)
    elif workload.agents:
        config.environment(rl.make_multi_agent(workload.env), env_config={"num_agents": workload.agents})
    return _configured(config, workload, seed)


def ours(workload: Workload | ReplayWorkload, seed: int) -> Iterations:
    return _our_iterations(our_config(workload, seed), per_agent=bool(getattr(workload, "agents", 0)))


def our_defaults(workload: Workload | ReplayWorkload, seed: int) -> Iterations:
    """Of the workload, only the env is used."""
    import rl

    return _our_iterations(rl.AlgorithmConfig().environment(workload.env).debugging(seed=seed))


def our_eager_defaults(workload: Workload | ReplayWorkload, seed: int) -> Iterations:
    import rl

    return _our_iterations(rl.AlgorithmConfig().environment(workload.env).debugging(seed=seed).framework(compile=False))


def _our_iterations(config: Any, per_agent: bool = False) -> Iterations:
    with config.build() as algo:
        rows = 0
        while True:
            result = algo.train()
            rows += result["learners"]["default_policy"]["num_module_steps_trained"] if per_agent else 0
            steps = rows if per_agent else result["num_env_steps_sampled_lifetime"]
            yield Progress(steps, _mean_return(result), is_compiled(result))


def rllib(workload: Workload | ReplayWorkload, seed: int) -> Iterations:
    from ray import tune
    from ray.rllib.algorithms.appo import APPOConfig
    from ray.rllib.algorithms.dqn import DQNConfig
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    from rl.runtime import ray_session

    ray_session.connect()  # The same quiet, loopback-only Ray that we use.
    config = {"PPO": PPOConfig, "APPO": APPOConfig, "DQN": DQNConfig, "SAC": rllib_sac_config}[workload.algo]()
    if workload.algo == "APPO":
        config.reporting(min_time_s_per_iteration=1)
    config.environment("game" if workload.game else workload.env).learners(num_learners=0)
    config.rl_module(model_config=DefaultModelConfig(**workload.model()))
    if workload.game:
        import pyspiel
        from ray.rllib.env.wrappers.open_spiel import OpenSpielEnv

        tune.register_env("game", lambda _: OpenSpielEnv(pyspiel.load_game(workload.game)))
    # Its own `episode_return_mean` forgets earlier iterations, so it can be the mean of a lucky handful of episodes.
    returns: deque[float] = deque(maxlen=100)

    def note_return(episode: Any, prev_episode_chunks: Any, **_: Any) -> None:
        returns.append(sum(chunk.get_return() for chunk in [*(prev_episode_chunks or []), episode]))

    if workload.algo != "APPO" and not workload.game:  # APPO's episodes end in another process.
        config.callbacks(on_episode_end=note_return)
    algo = _configured(config, workload, seed).build_algo()
    try:
        while True:
            result = algo.train()
            steps = result["env_runners"].get("num_env_steps_sampled_lifetime", 0)
            if workload.algo == "APPO":  # It drops batches when its learner falls behind.
                everyone = result.get("learners", {}).get("__all_modules__", {})
                steps = min(steps, everyone.get("num_env_steps_trained_lifetime", 0))
            if steps:
                yield Progress(steps, fmean(returns) if returns else _mean_return(result))
    finally:
        algo.stop()
        ray_session.disconnect()


def rllib_sac_config() -> Any:
    """RLlib's critics have an encoder each for the observation and the action, and a third that joins those.

    Here each is one MLP over both, as ours and Stable-Baselines3's are.
    """
    import torch
    from ray.rllib.algorithms.sac import SACConfig
    from ray.rllib.algorithms.sac.torch.default_sac_torch_rl_module import DefaultSACTorchRLModule
    from ray.rllib.core.models.base import ENCODER_OUT
    from ray.rllib.core.rl_module.rl_module import RLModuleSpec

    from rl.core.rl_module.layers import mlp

    class Joint(torch.nn.Sequential):
        def forward(self, batch: Any) -> Any:
            return {ENCODER_OUT: super().forward(torch.cat([batch["obs"], batch["actions"]], -1))}

    class PlainCritics(DefaultSACTorchRLModule):
        def setup(self) -> None:
            super().setup()
            for name in "qf_encoder", "qf_twin_encoder":
                if hasattr(self, name) and self.action_space.shape:
                    inputs = self.observation_space.shape[0] + self.action_space.shape[0]
                    setattr(self, name, Joint(*mlp(inputs, self.model_config["fcnet_hiddens"], "relu")))

    return SACConfig().rl_module(rl_module_spec=RLModuleSpec(PlainCritics))


def sb3(workload: Workload | ReplayWorkload, seed: int) -> Iterations:
    model, steps = _sb3_ppo(workload, seed) if isinstance(workload, Workload) else _sb3_off_policy(workload, seed)
    while True:
        model.learn(steps, reset_num_timesteps=False)
        yield Progress(model.num_timesteps, _sb3_return(model))


def sb3_zoo(workload: Workload | ReplayWorkload, seed: int) -> Iterations:
    """PPO with RL Baselines3 Zoo's settings for CartPole-v1."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    copies, fragment, budget = 8, 32, 100_000

    def falling(first: float) -> Callable[[float], float]:
        # Its own measure of progress starts anew with each call of learn().
        return lambda _: first * max(0, 1 - (models[0].num_timesteps if models else 0) / budget)

    models: list[Any] = []
    options: dict[str, Any] = {"n_steps": fragment, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
    options |= {"learning_rate": falling(1e-3), "clip_range": falling(0.2), "seed": seed, "device": "cpu"}
    models.append(model := PPO("MlpPolicy", make_vec_env(workload.env, copies), **options))
    while True:
        model.learn(copies * fragment, reset_num_timesteps=False)
        yield Progress(model.num_timesteps, _sb3_return(model))


def _sb3_return(model: Any) -> float:
    return fmean(info["r"] for info in model.ep_info_buffer) if model.ep_info_buffer else math.nan


def _sb3_off_policy(workload: ReplayWorkload, seed: int) -> tuple[Any, int]:
    from stable_baselines3 import DQN, SAC

    common = {
        "learning_rate": workload.lr,
        "buffer_size": workload.capacity,
        "learning_starts": workload.warm_up,
        "batch_size": workload.batch,
        "train_freq": workload.round_steps,
        "gradient_steps": workload.gradient_steps,
        "policy_kwargs": {"net_arch": list(workload.hiddens)},
        "seed": seed,
        "device": "cuda" if workload.gpu else "cpu",
    }
    if workload.algo == "SAC":
        return SAC("MlpPolicy", workload.env, tau=workload.tau, **common), _iteration_steps(workload)
    model: Any = DQN("MlpPolicy", workload.env, target_update_interval=workload.target_period, **common)
    # Its own schedule starts anew with each call of learn().
    model.exploration_schedule = lambda _: float(np.interp(model.num_timesteps, *zip(*workload.epsilon)))
    return model, _iteration_steps(workload)


def _iteration_steps(workload: ReplayWorkload) -> int:
    """The first iteration, which is not timed, holds the warm-up and some training."""
    return workload.warm_up + 4 * workload.round_steps


def _sb3_ppo(workload: Workload, seed: int) -> tuple[Any, int]:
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
        device="cuda" if workload.gpu else "cpu",
    )
    return model, workload.batch


def _configured(config: Any, workload: Any, seed: int) -> Any:
    if isinstance(workload, ReplayWorkload):
        config.reporting(min_sample_timesteps_per_iteration=_iteration_steps(workload), min_time_s_per_iteration=0)
    config.env_runners(**workload.env_runners()).training(**workload.training()).debugging(seed=seed)
    config.learners(num_gpus_per_learner=int(workload.gpu))
    return config.multi_agent(**workload.multi_agent()) if workload.game else config


def _mean_return(result: dict[str, Any]) -> float:
    metrics = result["env_runners"]
    return float(
        metrics.get("module_episode_returns_mean", {}).get("trained", metrics.get("episode_return_mean", math.nan))
    )


def measure(iterations: Any, job: Job) -> Figures:
    """The rate over whole iterations after the warm-up, and the clock's time at their start and end."""
    with closing(iterations):
        start, first = next(iterations), time.time()
        deadline = first + job.wait_s
        while not start.compiled and first < deadline:
            start, first = next(iterations), time.time()
        for steps, mean_return, _ in iterations:
            now = time.time()
            if job.goal is not None and steps > MOST_STEPS_TO_GOAL:
                now = math.inf
            elif now - first < job.seconds or steps < job.steps or not (job.goal is None or mean_return >= job.goal):
                continue
            figures = {"rate": (steps - start.steps) / (now - first), "return": mean_return, "steps": float(steps)}
            return figures | {"first_s": first, "last_s": now, "compiled": float(start.compiled)}
    raise AssertionError("The iterations never end.")


SIDES = {"rl": ours, "defaults": our_defaults, "eager": our_eager_defaults}
SIDES |= {"rllib": rllib, "sb3": sb3, "zoo": sb3_zoo}

if __name__ == "__main__":
    job = Job(**json.loads(sys.argv[1]))
    iterations = SIDES[job.side](replace(WORKLOADS[job.workload], **job.changes), job.seed)
    print(MARK + json.dumps(measure(iterations, job)))
