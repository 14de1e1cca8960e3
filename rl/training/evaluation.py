"""Playing episodes apart from training."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

from rl.config.config import Config
from rl.env_runners.source import ExperienceSource
from rl.errors import accepts
from rl.training.module_registry import ModuleRegistry


class Evaluator:
    """Its runners are made when they are first needed. A restored state waits until then."""

    def __init__(
        self,
        config: Config,
        modules: ModuleRegistry,
        make_group: Callable[[], ExperienceSource],
        fire: Callable[..., None],
    ) -> None:
        _check(config)
        self._config, self._modules, self._make_group, self._fire = config, modules, make_group, fire
        self.group: ExperienceSource | None = None
        self._waiting_state: Any = None
        self._is_in_users_function = self._has_warned = False

    def runners(self) -> ExperienceSource:
        if self.group is None:
            group = self._make_group()
            group.describe()
            self._modules.add_runner_group(group, (self._config.evaluation_config or {}).get("policy_mapping_fn"))
            self.group = group
            self.set_state(self._waiting_state)
        return self.group

    def evaluate(self, algorithm: Any) -> dict[str, Any]:
        """The user's function, if there is one. Called from inside that, it plays the usual evaluation."""
        if self._is_in_users_function:
            self._start_playing()
            return self._played()
        if (function := self._config.custom_evaluation_function) is None:
            self.start()
            return self.finish()
        self._fire("on_evaluate_start")
        self._modules.learners.broadcast_weights(self.runners())
        self._is_in_users_function = True
        try:
            returned = function(algorithm, self.runners())
        finally:
            self._is_in_users_function = False
        metrics = returned[0] if isinstance(returned, tuple) and returned else returned  # RLlib's add step counts.
        if not isinstance(metrics, Mapping):
            raise TypeError(f"custom_evaluation_function gave {returned!r:.80}. It must return a dict of figures.")
        self._fire("on_evaluate_end", evaluation_metrics=(metrics := dict(metrics)))
        return metrics

    def start(self) -> None:
        self._fire("on_evaluate_start")
        self._start_playing()

    def finish(self) -> dict[str, Any]:
        metrics = self._played()
        self._fire("on_evaluate_end", evaluation_metrics=metrics)
        return metrics

    def get_state(self, training_group: ExperienceSource) -> Any:
        """A group that also trains is saved as that."""
        return self._waiting_state if self.group in (None, training_group) else self.runners().get_state()

    def set_state(self, state: Any) -> None:
        self._waiting_state = None if self.group else state
        if self.group and state:
            self.group.set_state(state)

    def _start_playing(self) -> None:
        self._modules.learners.broadcast_weights(self.runners())
        self.runners().start_evaluation(self._config.evaluation_duration)

    def _played(self) -> dict[str, Any]:
        self.runners().finish_evaluation()
        played = self.runners().reduce_metrics()
        if played.get("num_episodes_cut") and not self._has_warned:
            self._has_warned = True
            self._warn_of_cut_episodes(played)
        return {"env_runners": played}

    def _warn_of_cut_episodes(self, played: Mapping[str, Any]) -> None:
        """A cap that the user has set is no news."""
        cure = "Give the env a time limit, or set evaluation_max_episode_steps."
        if self._config.evaluation_duration_unit == "timesteps":
            cure = "Raise evaluation_duration, or set evaluation_max_episode_steps."
        if self._config.evaluation_max_episode_steps == "auto":
            warnings.warn(
                f"{played['num_episodes_cut']} of the evaluation's {played['num_episodes']} episodes had not ended "
                f"after {played['episode_len_max']:,} steps, and were cut. They count with their returns so far. "
                f"{cure}",
                stacklevel=2,
            )


def _check(config: Config) -> None:
    if (function := config.custom_evaluation_function) is not None:
        if not accepts(function, 2):
            raise TypeError("custom_evaluation_function must take (algorithm, eval_env_runner_group).")
        if config.evaluation_parallel_to_training:
            raise ValueError(
                "custom_evaluation_function uses the algorithm, so it cannot run while that trains. "
                "Drop it, or drop evaluation_parallel_to_training."
            )
    for name, default in ("evaluation_duration_unit", "episodes"), ("evaluation_max_episode_steps", "auto"):
        if config[name] != default and not getattr(config, "evaluates_live", True):
            raise ValueError(f"{name} is for playing in an env, and this run is evaluated on data. Drop it.")
