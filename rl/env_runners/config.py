"""What a runner is told."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class EnvRunnerConfig:
    """The settings of `AlgorithmConfig` that a runner needs."""

    env: Any
    env_config: Mapping[str, Any] = field(default_factory=dict)
    wrappers: Sequence[Callable[[Any], Any]] = ()
    max_episode_steps: int | None = None
    clip_rewards: bool | float | None = False
    atari_preprocessing: bool = False
    terminal_on_life_loss: bool = False
    text_observations: str | None = None
    autoreset_mode: str | None = None
    num_envs_per_env_runner: int = 1
    num_gpus_per_env_runner: float = 0
    gym_env_vectorize_mode: str = "auto"
    batch_mode: str = "truncate_episodes"
    explore: bool = True
    record_infos: bool = False
    callbacks: Sequence[Callable[[], Any]] = ()
    callback_functions: dict[str, Callable[..., Any]] = field(default_factory=dict)
    in_evaluation: bool = False
    evaluation_duration_unit: str = "episodes"
    evaluation_max_episode_steps: int | str | None = "auto"
    seed: int | None = None
