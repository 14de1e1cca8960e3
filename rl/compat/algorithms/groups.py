"""The two groups, with the calls that RLlib's scripts and callbacks make on them."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

from rl.compat.algorithms.runner import Overlay
from rl.compat.refusals import STEP, missing_attribute, refuse
from rl.compat.spellings import translated
from rl.core import learner
from rl.env_runners import env_runner_group


class _Requests:
    """In RLlib, a worker's `config.multi_agent(...)` changes who plays and who is trained. Here the algorithm does."""

    def __init__(self) -> None:
        self.asked: dict[str, Any] = {}

    def multi_agent(self, *, policy_mapping_fn: Any = None, policies_to_train: Any = None) -> None:
        given = {"policy_mapping_fn": policy_mapping_fn, "policies_to_train": policies_to_train}
        self.asked |= {name: value for name, value in given.items() if value is not None}


def _noting_requests(func: Callable[..., Any], worker: Any, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
    requests, config = _Requests(), worker.config
    worker.config = Overlay(requests, config)
    try:
        return func(worker, **kwargs), requests.asked
    finally:
        worker.config = Overlay(SimpleNamespace(**requests.asked), config) if requests.asked else config


class _Group:
    algorithm: Any

    @classmethod
    def adopt(cls, group: Any, algorithm: Any) -> None:
        """Make a group that you have built one of this class. An algorithm's own groups already are."""
        group.__class__, group.algorithm = cls, algorithm

    def _granting(self, outcomes: list[tuple[Any, dict[str, Any]]]) -> list[Any]:
        asked = outcomes[0][1] if outcomes else {}
        if "policy_mapping_fn" in asked:
            self.algorithm.set_policy_mapping_fn(asked["policy_mapping_fn"])
        if "policies_to_train" in asked:
            self.algorithm.learner_group.should_module_be_updated_fn = asked["policies_to_train"]
        return [value for value, _ in outcomes]

    def __getattr__(self, name: str) -> Any:
        raise missing_attribute(type(self).__name__, name)


class EnvRunnerGroup(_Group, env_runner_group.EnvRunnerGroup):
    """It has no idle local runner beside remote ones, so `local_env_runner=` changes nothing."""

    @property
    def local_env_runner(self) -> Any:
        return self.algorithm.env_runner if self is self.algorithm.env_runner_group else self.algorithm.eval_env_runner

    def foreach_env_runner(self, func: Callable[[Any], Any], **how: Any) -> list[Any]:
        return self._granting(super().foreach_env_runner(partial(_noting_requests, func)))

    def foreach_worker(self, func: Callable[[Any], Any], **how: Any) -> list[Any]:
        translated("foreach_worker", "foreach_env_runner")
        is_old = self.algorithm.config.is_old_stack
        return self.foreach_env_runner(lambda runner: func(runner.as_worker if is_old else runner))

    def foreach_env(self, func: Callable[[Any], Any]) -> list[list[Any]]:
        return self.foreach_env_runner(lambda runner: runner.foreach_env(func))

    def foreach_policy(self, func: Callable[[Any, str], Any]) -> list[Any]:
        """Once per policy, since what it changes reaches every runner."""
        return [func(policy, key) for key, policy in self.algorithm.policy_map.items()]

    def local_worker(self) -> Any:
        """On the old stack it held the policies that were trained, so for those it asks the algorithm."""
        own = {
            name: getattr(self.algorithm, name) for name in ("get_policy", "policy_map", "get_weights", "set_weights")
        }
        return Overlay(SimpleNamespace(**own, foreach_policy=self.foreach_policy), self.local_env_runner.as_worker)

    def __call__(self) -> "EnvRunnerGroup":
        """In some versions `algorithm.workers` was a method."""
        return self

    def num_remote_env_runners(self) -> int:
        return int(self._remote)

    num_remote_workers = num_healthy_remote_workers = num_healthy_remote_env_runners = num_remote_env_runners

    def sync_weights(
        self, policies: Collection[str] | None = None, from_worker_or_learner_group: Any = None, **how: Any
    ) -> None:
        """Without a source, what has been changed in the modules of `algorithm.env_runner` is taken over."""
        if from_worker_or_learner_group is None and self.algorithm.config.is_old_stack:
            self.algorithm.take_policy_edits()
        elif from_worker_or_learner_group is None:
            self.algorithm.take_local_weights(policies)
        self.algorithm.learner_group.broadcast_weights(self)


WorkerSet = EnvRunnerGroup


class LearnerGroup(_Group, learner.LearnerGroup):
    """`rl.LearnerGroup` with RLlib's methods."""

    @property
    def is_local(self) -> bool:
        return not self.algorithm.config.num_learners

    @property
    def _learner(self) -> Any:
        return self._workers.on_first(lambda own: own) if self.is_local else None

    def update(self, batches: Any = None, *, timesteps: Mapping[str, int] | None = None, **data: Any) -> Any:
        if data:
            refuse(f"LearnerGroup.update({min(data)}=...)", STEP)
        return super().update(batches, timesteps=timesteps)

    def foreach_learner(self, func: Callable[..., Any], timeout_seconds: Any = None, **kwargs: Any) -> list[Any]:
        return self._granting(super().foreach_learner(partial(_noting_requests, func), **kwargs))

    def get_state(self, components: Any = None, **how: Any) -> dict[str, Any]:
        """With `components`, only the weights, nested as in RLlib."""
        if components is None:
            return super().get_state()
        paths = [components] if isinstance(components, str) else components
        named = [path.partition("rl_module/")[2] for path in paths]
        return {"learner": {"rl_module": self.get_weights(named if all(named) else None)}}

    def set_state(self, state: Mapping[str, Any]) -> None:
        if "rl_module" in state["learner"]:
            self.algorithm.set_weights(state["learner"]["rl_module"])
        else:
            super().set_state(state)
