"""One episode of a task's env, with a deadline on each call and a check of what it returns."""

import copy
import logging
import random
from collections.abc import Sequence
from typing import Any

from rl.llm.tasks.env import Message, Step, checked_messages, finite
from rl.llm.tasks.task import LoadedTask
from rl.llm.tasks.tools import tool_schema
from rl.llm.tasks.user_code import call_within

logger = logging.getLogger(__name__)


class Session:
    def __init__(self, task: LoadedTask, timeout_s: float) -> None:
        self._task, self._timeout_s = task, timeout_s
        self._env: Any = None

    async def start(self, row: Any, seed: int) -> tuple[list[Message], list[dict[str, Any]]]:
        """The first messages, and the tools' schemas."""
        self._env = env = await call_within(self._timeout_s, self._task.make_env)
        env.rng, env.completion_ids = random.Random(seed), []
        start = await call_within(self._timeout_s, env.reset, copy.deepcopy(row))
        if not (isinstance(start, tuple) and len(start) == 2):
            raise TypeError(f"reset() returned {start!r:.80}. Return (messages, tools).")
        return checked_messages(start[0], "The messages from reset()"), [tool_schema(tool) for tool in start[1] or ()]

    async def step(self, message: Message, ids: Sequence[int] | None) -> Step:
        """`ids` are the message's tokens. Where nobody knows them, the env's `completion_ids` are None."""
        self._env.completion_ids = None if ids is None else [*self._env.completion_ids, *ids]
        result = await call_within(self._timeout_s, self._env.step, copy.deepcopy(message))
        if not (isinstance(result, Step) or (isinstance(result, tuple) and len(result) == 3)):
            raise TypeError(f"step() returned {result!r:.80}. Return (messages, reward, done), or an rl.llm.Step.")
        step = Step(*result)
        if step.done not in (True, False):
            raise TypeError(f"step() returned done={step.done!r:.80}. Return True or False.")
        return step._replace(
            messages=checked_messages(step.messages, "The messages from step()"),
            reward=finite(step.reward, "The reward from step()"),
            metrics={str(name): finite(value, f"The metric {name!r}") for name, value in (step.metrics or {}).items()},
        )

    async def close(self) -> None:
        env, self._env = self._env, None
        try:
            if hasattr(env, "close"):
                await call_within(self._timeout_s, env.close)
        except Exception as error:
            logger.warning("An env of task %r did not close: %r", self._task.name, error)
