"""GRPO's step, and validation beside it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from rl.algorithms.common.llm.algorithm import LLMAlgorithm
from rl.algorithms.grpo.assembly import make_runner
from rl.algorithms.grpo.config import GRPOConfig
from rl.algorithms.grpo.validator import Validator
from rl.llm.rollout.rollout import Rollout
from rl.llm.rollout.runner import ConversationRunner, Validation
from rl.runtime import Runtime


class GRPO(LLMAlgorithm):
    """Train on groups of conversations, each episode against its group, while the next ones are being played."""

    config_class = GRPOConfig
    env_runner_group: ConversationRunner
    _validated: dict[str, Any] | None = None

    def make_env_runner_group(self, runtime: Runtime, in_evaluation: bool) -> ConversationRunner:
        """Validation shares the generators of training."""
        return self.env_runner_group if in_evaluation else make_runner(self.config, runtime)

    def setup(self, config: Any) -> None:
        on_start = partial(self._fire, "on_evaluate_start")
        self._validator = Validator(self.env_runner_group, config.max_lag, self._take_validation, on_start)
        if league := getattr(self.env_runner_group, "league", None):  # Batches from a folder have none.
            league.follow(self.learner_group)
            self.league = league
        super().setup(config)

    def training_step(self) -> None:
        self.env_runner_group.go_back_to(self.iteration)
        if self.iteration == 0 and self.config.evaluation_before_training:
            self._validator.start()
        with self.metrics.log_time(("timers", "sample_s")):
            batches = self.env_runner_group.sample()
        self.learn(batches)
        with self.metrics.log_time(("timers", "broadcast_s")):
            self.learner_group.broadcast_weights(self.env_runner_group)

    def evaluate(self) -> dict[str, Any]:
        """Play every task's validation rows with the present weights, and wait for the result."""
        self._require_running()
        self._validator.start()
        self._validator.finish()
        assert self._validated is not None
        metrics, self._validated = self._validated, None
        return metrics

    def end_iteration(self, evaluates: bool) -> dict[str, Any]:
        """A validation goes into the first result after its end, with the `version` that it was of."""
        self._end_episodes(rollouts := self.env_runner_group.last_rollouts, in_evaluation=False)
        self.training_run.episodes(self.iteration, rollouts)
        if evaluates or (self.finished and self.config.evaluation_interval):
            self._validator.start()
        self._validator.finish(wait=self.finished)
        validated, self._validated = self._validated, None
        return {"evaluation": validated} if validated else {}

    def set_state(self, state: Any) -> None:
        self._validator.finish()
        super().set_state(state)

    def _end_episodes(self, rollouts: Sequence[Rollout], in_evaluation: bool) -> None:
        """On the algorithm's thread, once the episodes have their rewards and advantages."""
        others = {"env_runner": self.env_runner_group, "env": None, "env_index": 0, "rl_module": None}
        for rollout in rollouts:
            self._fire("on_episode_end", episode=rollout, in_evaluation=in_evaluation, **others)

    def _take_validation(self, validation: Validation, waited_s: float) -> None:
        self.metrics.log_value(("timers", "validation_wait_s"), waited_s, reduce="sum")
        self._validated = validation.metrics
        self._end_episodes(validation.rollouts, in_evaluation=True)
        self._fire("on_evaluate_end", evaluation_metrics=validation.metrics)
        self.training_run.validation(validation.metrics, validation.rollouts)
