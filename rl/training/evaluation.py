"""Playing episodes apart from training."""

from collections.abc import Callable
from typing import Any

from rl.config.config import Config
from rl.env_runners.source import ExperienceSource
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
        self._config, self._modules, self._make_group, self._fire = config, modules, make_group, fire
        self.group: ExperienceSource | None = None
        self._waiting_state: Any = None

    def runners(self) -> ExperienceSource:
        if self.group is None:
            group = self._make_group()
            group.describe()
            self._modules.add_runner_group(group, (self._config.evaluation_config or {}).get("policy_mapping_fn"))
            self.group = group
            self.set_state(self._waiting_state)
        return self.group

    def start(self) -> None:
        self._fire("on_evaluate_start")
        self._modules.learners.broadcast_weights(self.runners())
        self.runners().start_evaluation(self._config.evaluation_duration)

    def finish(self) -> dict[str, Any]:
        self.runners().finish_evaluation()
        metrics = {"env_runners": self.runners().reduce_metrics()}
        self._fire("on_evaluate_end", evaluation_metrics=metrics)
        return metrics

    def get_state(self, training_group: ExperienceSource) -> Any:
        """A group that also trains is saved as that."""
        return self._waiting_state if self.group in (None, training_group) else self.runners().get_state()

    def set_state(self, state: Any) -> None:
        self._waiting_state = None if self.group else state
        if self.group and state:
            self.group.set_state(state)
