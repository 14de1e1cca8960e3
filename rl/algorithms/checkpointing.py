"""The side of `Algorithm` that saves and restores it."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, Self

from rl.algorithms import saving
from rl.algorithms.evaluation import Evaluation
from rl.algorithms.league import League
from rl.algorithms.saving import Path
from rl.callbacks import Hooks
from rl.data.checkpoint import Checkpoint
from rl.metrics import MetricsLogger


class Checkpointing(Evaluation):
    iteration: int
    time_total_s: float
    metrics: MetricsLogger
    env_runner_group: Any
    league: League | None
    _hooks: Hooks

    def get_state(self) -> dict[str, Any]:
        """All that training has changed, as tensors and JSON values."""
        evaluators = None if self.eval_env_runner_group is self.env_runner_group else self.eval_env_runner_group
        return {
            "iteration": self.iteration,
            "time_total_s": self.time_total_s,
            "metrics": self.metrics.get_state(),
            "env_runner_group": self.env_runner_group.get_state(),
            "eval_env_runner_group": evaluators.get_state() if evaluators else self._evaluation_state,
            "callbacks": self._hooks.get_state(),
            "global_generators": saving.global_generators(self.config.seed),
            "learner_group": self.learner_group.get_state(),
            "league": self.league.get_state() if self.league else None,
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Take over a state with the same modules. The hyper-parameters stay this config's."""
        self.learner_group.set_state(state["learner_group"])
        self._roster.broadcast()
        self.iteration, self.time_total_s = state["iteration"], state["time_total_s"]
        self.metrics.set_state(state["metrics"])
        if self.league and state["league"]:  # First, so that the episodes under way get its mapping.
            self.league.set_state(state["league"])
        self.env_runner_group.set_state(state["env_runner_group"])
        self._evaluation_state = state["eval_env_runner_group"]
        self._resume_evaluation()
        self._hooks.set_state(state["callbacks"])
        saving.set_global_generators(self.config.seed, state["global_generators"])

    def save_to_path(self, path: Path) -> str:
        """Write a checkpoint into a new folder or over an earlier one, and return its absolute path."""
        return saving.save(path, self.config, self._roster, self.get_state())

    def restore_from_path(self, path: Path, *, trust: bool = False) -> None:
        """Load a checkpoint, or a run's latest. It runs no code from it, unless `trust` allows that."""
        self._restore(saving.open_algorithm(path, trust))

    def save(self, checkpoint_dir: Path) -> str:
        """The same as `save_to_path`."""
        return self.save_to_path(checkpoint_dir)

    def restore(self, checkpoint_path: Path, *, trust: bool = False) -> None:
        """The same as `restore_from_path`."""
        self.restore_from_path(checkpoint_path, trust=trust)

    @classmethod
    def from_checkpoint(cls, path: Path, *, trust: bool = False, **overrides: Any) -> Self:
        """Build the saved algorithm and restore it. `overrides` are settings, such as `num_env_runners=0`.

        If its config holds classes or functions of yours, pass those among the overrides, or `trust=True`.
        """
        saved = saving.open_algorithm(path, trust)
        with ExitStack() as on_failure:
            algorithm: Any = on_failure.enter_context(saving.saved_config(saved, overrides).build())
            algorithm._restore(saved)
            on_failure.pop_all()
        return algorithm

    def _restore(self, saved: Checkpoint) -> None:
        self._require_running()
        saving.restore(saved, self.config, self._roster, self.set_state)
        self._hooks.fire("on_checkpoint_loaded", algorithm=self)
