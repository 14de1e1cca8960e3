"""The side of `Algorithm` that plays episodes apart from training."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from rl.algorithms.roster import Roster
from rl.core.learner import LearnerGroup
from rl.env_runners.source import ExperienceSource
from rl.runtime import Runtime


class Evaluation:
    config: Any
    learner_group: LearnerGroup
    make_env_runner_group: Callable[..., Any]
    _roster: Roster
    _runtime: Runtime
    _exits: ExitStack
    _fire: Callable[..., None]
    _require_running: Callable[..., None]
    # Made when it is first needed. A restored state waits until then.
    eval_env_runner_group: ExperienceSource | None = None
    _evaluation_state: Any = None

    def evaluate(self) -> dict[str, Any]:
        """Play exactly `evaluation_duration` episodes with the current weights, on envs of their own."""
        self._require_running()
        self._start_evaluation()
        return self._finish_evaluation()

    def end_iteration(self, evaluates: bool) -> dict[str, Any]:
        """More keys for this iteration's result: by default the evaluation, if one is due."""
        if not evaluates:
            return {}
        is_under_way = self.config.evaluation_parallel_to_training
        return {"evaluation": self._finish_evaluation() if is_under_way else self.evaluate()}

    def _evaluation_runners(self) -> ExperienceSource:
        if self.eval_env_runner_group is None:
            group = self.make_env_runner_group(self._runtime, in_evaluation=True)
            self._exits.callback(group.stop)
            group.describe()
            self._roster.enrol(group, (self.config.evaluation_config or {}).get("policy_mapping_fn"))
            self.eval_env_runner_group = group
            self._resume_evaluation()
        return self.eval_env_runner_group

    def _resume_evaluation(self) -> None:
        if self.eval_env_runner_group and self._evaluation_state:
            self.eval_env_runner_group.set_state(self._evaluation_state)
            self._evaluation_state = None

    def _start_evaluation(self) -> None:
        self._fire("on_evaluate_start")
        self.learner_group.broadcast_weights(self._evaluation_runners())
        self._evaluation_runners().start_evaluation(self.config.evaluation_duration)

    def _finish_evaluation(self) -> dict[str, Any]:
        self._evaluation_runners().finish_evaluation()
        metrics = {"env_runners": self._evaluation_runners().reduce_metrics()}
        self._fire("on_evaluate_end", evaluation_metrics=metrics)
        return metrics
