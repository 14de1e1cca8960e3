"""Collecting from multi-agent envs that take their steps together: in worker processes, or in one simulator."""

from collections.abc import Sequence
from typing import Any

from rl.env.env_group import EnvGroup, Outcome
from rl.env_runners.multi_agent import MultiAgentCollector, SubEnv


class GroupCollector(MultiAgentCollector):
    def __init__(self, group: EnvGroup, *args: Any) -> None:
        self._group = group
        super().__init__(group.copies, *args)

    def reseed(self, seeds: Sequence[int]) -> None:
        self._group.seed(seeds)
        super().reseed(seeds)

    def start(self) -> None:
        super().start()
        self.first_resets = {}  # A copy that has not started may be stepped along with the others.

    def step(self) -> int:
        self._outcomes: dict[int, Outcome] | None = None
        return super().step()

    def _step_env(self, sub_env: SubEnv) -> bool:
        if self._outcomes is None:
            self._outcomes = self._group.step({own.index: own.actions for own in self._playing})
        actions, sub_env.actions = sub_env.actions, {}
        return self._record(sub_env, actions, self._outcomes[sub_env.index])
