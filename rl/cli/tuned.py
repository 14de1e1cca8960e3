"""Settings that have been tuned for an env, by name: `rl train ENV --preset NAME`. docs/learning.md has the results."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from rl.algorithms.algorithm_config import AlgorithmConfig
from rl.connectors import MeanStdFilter, RewardScaling
from rl.errors import suggest


@dataclass(frozen=True)
class Preset:
    algo: str
    steps: int  # The length of a run, over which its schedules are stretched.
    apply: Callable[[AlgorithmConfig, int], None]


def _ppo_mujoco(config: AlgorithmConfig, steps: int, gamma: float = 0.99) -> None:
    config.env_runners(env_to_module_connector=[MeanStdFilter(), RewardScaling(gamma)])
    config.rl_module(model_config={"initial_log_std": -0.7})
    config.training(
        train_batch_size_per_learner=2000,
        minibatch_size=250,
        gamma=gamma,
        lr=[[0, 7e-4], [steps, 0]],
        entropy_coeff=0.0,
        vf_loss_coeff=0.5,
        use_kl_loss=False,
        grad_clip=0.5,
    )


PRESETS = {
    "ppo-mujoco": Preset("PPO", 1_000_000, _ppo_mujoco),
    # At a shorter horizon the hopper learns to sprint and fall.
    "ppo-hopper": Preset("PPO", 1_000_000, partial(_ppo_mujoco, gamma=0.995)),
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
