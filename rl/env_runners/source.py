"""What an `Algorithm` needs from whatever gives it experience."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from rl.core.rl_module.spec import Blueprint
from rl.env.episode import MappingFn
from rl.env_runners.envs import EnvDescription
from rl.weights import WeightsHandle


class ExperienceSource(Protocol):
    """`EnvRunnerGroup` is one, and documents each method. Only `training_step` knows how to sample from it."""

    env_steps_lifetime: int
    is_multi_agent: bool
    recent_episodes: Any

    def describe(self, with_state: bool = False) -> EnvDescription: ...

    def set_modules(
        self,
        mapping_fn: MappingFn,
        added: Mapping[str, Blueprint] | None = None,
        weights: Sequence[WeightsHandle] = (),
        removed: Sequence[str] = (),
    ) -> None: ...

    def set_weights(self, handles: Mapping[str, WeightsHandle]) -> None: ...

    def start_evaluation(self, num_episodes: int) -> None: ...

    def finish_evaluation(self) -> None: ...

    def reduce_metrics(self) -> dict[str, Any]: ...

    def get_state(self) -> dict[str, Any]: ...

    def set_state(self, state: Mapping[str, Any]) -> None: ...

    def stop(self) -> None: ...
