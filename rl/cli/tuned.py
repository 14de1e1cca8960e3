"""Settings that have been tuned for an env, by name: `rl train ENV --preset NAME`. docs/learning.md has the results."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from rl.algorithms.algorithm_config import AlgorithmConfig
from rl.connectors import MeanStdFilter, RewardScaling
from rl.errors import suggest


@dataclass(frozen=True)
class Preset:
    algo: str
    steps: int  # The length of a run, over which its schedules are stretched.
    apply: Callable[[AlgorithmConfig, int], None]


def _ppo_mujoco(config: AlgorithmConfig, steps: int) -> None:
    config.env_runners(env_to_module_connector=[MeanStdFilter(), RewardScaling()])
    config.rl_module(model_config={"initial_log_std": -0.7})
    config.training(
        train_batch_size_per_learner=2000,
        minibatch_size=250,
        lr=[[0, 7e-4], [steps, 0]],
        entropy_coeff=0.0,
        vf_loss_coeff=0.5,
        use_kl_loss=False,
        grad_clip=0.5,
    )


def _ppo_pixels(config: AlgorithmConfig, steps: int) -> None:
    config.rl_module(model_config={"fcnet_hiddens": [128], "fcnet_activation": "relu"})
    config.training(
        train_batch_size_per_learner=1000,
        minibatch_size=125,
        num_epochs=3,
        lambda_=0.8,
        lr=[[0, 2e-3], [steps, 0]],
        entropy_coeff=[[0, 0.02], [steps, 0]],
        use_kl_loss=False,
        grad_clip=0.5,
    )


def _sac(config: AlgorithmConfig, steps: int, width: int, **others: Any) -> None:
    """Small networks and few, large gradient steps: a fraction of the arithmetic of the paper's settings."""
    lr = [[0, 1.5e-3], [0.6 * steps, 1.5e-3], [steps, 1e-4]]
    config.rl_module(model_config={"fcnet_hiddens": [width, width]})
    config.training(actor_lr=lr, critic_lr=lr, gamma=0.98, tau=0.02, initial_alpha=0.3, **others)


def _dqn(config: AlgorithmConfig, steps: int, lr: Any, **others: Any) -> None:
    epsilon = [[0, 1.0], [steps / 15, 0.05], [steps, 0.01]]
    config.training(lr=lr, epsilon=epsilon, td_error_loss_fn="mse", **others)


def _dqn_cartpole(config: AlgorithmConfig, steps: int) -> None:
    _dqn(config, steps, [[0, 2e-3], [steps, 0]], gamma=0.997, n_step=16, tau=0.02, training_intensity=16)
    config.training(train_batch_size_per_learner=256, env_steps_per_update=80)
    config.reporting(min_sample_timesteps_per_iteration=800)  # Whole rounds that add up to the run.


def _dqn_lunarlander(config: AlgorithmConfig, steps: int) -> None:
    _dqn(config, steps, [[0, 1e-3], [steps / 2, 1e-3], [steps, 0]], gamma=0.995, n_step=5, tau=0.05)


_sac_pendulum = partial(_sac, width=64, n_step=3, train_batch_size_per_learner=128, training_intensity=48)
_sac_mujoco = partial(
    _sac, width=128, training_intensity=96, env_steps_per_update=40, num_steps_sampled_before_learning_starts=5000
)

PRESETS = {
    "ppo-mujoco": Preset("PPO", 1_000_000, _ppo_mujoco),
    "ppo-pixels": Preset("PPO", 60_000, _ppo_pixels),
    "sac-pendulum": Preset("SAC", 20_000, _sac_pendulum),
    "sac-mujoco": Preset("SAC", 200_000, _sac_mujoco),
    "dqn-cartpole": Preset("DQN", 100_000, _dqn_cartpole),
    "dqn-lunarlander": Preset("DQN", 300_000, _dqn_lunarlander),
}


def preset_config(
    name: str, env: str, algo: str | None = None, steps: int | None = None
) -> tuple[AlgorithmConfig, int]:
    """The named settings on `env`, and the number of env steps that they are meant for: their own, or `steps`."""
    if name not in PRESETS:
        raise ValueError(f"There is no preset {name!r}.{suggest(name, PRESETS, 'Presets')}")
    preset = PRESETS[name]
    if algo and algo.upper() != preset.algo:
        raise ValueError(f"The preset {name} holds settings for {preset.algo}, not {algo}. Drop --algo.")
    config, steps = AlgorithmConfig(preset.algo).environment(env), steps or preset.steps
    preset.apply(config, steps)
    return config, steps
