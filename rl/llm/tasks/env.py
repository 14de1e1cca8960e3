"""The interface of a text env, and the checks of what it returns."""

import math
import random
import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

Message = dict[str, Any]


class Step(NamedTuple):
    """What `TextEnv.step` returns. A plain `(messages, reward, done)` will do.

    `metrics` are numbers to report per task. `completed=False` says that the episode ended short of its goal, at some
    limit of the env's own, so that `incomplete_punishment` applies.
    """

    messages: Sequence[Message]
    reward: float
    done: bool
    metrics: Mapping[str, float] | None = None
    completed: bool = True


class TextEnv:
    """One conversation: each episode gets a new instance. The methods may be async, or plain and run in a thread.

    Messages are in OpenAI's format. The episode's reward is the sum of its steps' rewards.
    """

    rng: random.Random  # Seeded for each episode, before `reset`.
    completion_ids: list[int]  # All that the model has sampled in this episode.

    async def reset(self, task: Any) -> tuple[Sequence[Message], Sequence[Any] | None]:
        """The first messages and the tools, as functions or OpenAI schemas. `task` is a row of the task's data."""
        raise NotImplementedError(f"{type(self).__name__} must define reset(task).")

    async def step(self, message: Message) -> Step | tuple[Sequence[Message], float, bool]:
        """Answer the model's message with the new messages only, a reward, and whether the episode is over."""
        raise NotImplementedError(f"{type(self).__name__} must define step(message).")

    async def close(self) -> None:
        """Called once, however the episode ended."""


def finite(value: Any, what: str) -> float:
    value = value.item() if getattr(value, "shape", None) == () else value
    if not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"{what} is {value!r:.80}, but must be a finite number.")
    return float(value)


def checked_messages(messages: Any, what: str) -> list[Message]:
    def is_message(message: Any) -> bool:
        return (
            isinstance(message, Mapping)
            and isinstance(message.get("role"), str)
            and isinstance(message.get("content"), str | list | None)
        )

    if not (isinstance(messages, list | tuple) and all(map(is_message, messages))):
        raise ValueError(f"{what} must be a list like [{{'role': 'user', 'content': 'Hi'}}], not {messages!r:.80}.")
    for message in messages:  # A template would write "User" as it is, or skip the message.
        if not re.fullmatch("[a-z_]+", message["role"]):
            raise ValueError(f"{what} has the role {message['role']!r:.40}. Write it like 'user', in lower case.")
    return [dict(message) for message in messages]
