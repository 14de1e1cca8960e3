"""The interface of a text env, and the one that serves prompts with tools and reward functions."""

import inspect
import math
import random
import re
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

from rl.llm.tasks import user_code
from rl.llm.tasks.tools import call_tools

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


class PromptEnv(TextEnv):
    """Poses a row's `prompt`, answers tool calls, and scores the first reply that has none as TRL would."""

    def __init__(
        self, reward_funcs: Sequence[Callable[..., Any]], weights: Sequence[float], tools: Sequence[Callable[..., Any]]
    ) -> None:
        self._reward_funcs, self._weights, self._tools = reward_funcs, weights, tools
        self._completion: list[Message] = []

    async def reset(self, task: Any) -> tuple[Sequence[Message], Sequence[Any]]:
        self._row, prompt = task, task["prompt"]
        return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt, self._tools

    async def step(self, message: Message) -> Step:
        results = await call_tools(message, self._tools)
        self._completion += [message, *results]
        if results:
            return Step(results, 0.0, False)
        prompt = self._row["prompt"]
        completion = message["content"] if isinstance(prompt, str) else self._completion
        columns = {**self._row, "prompts": prompt, "completions": completion, "completion_ids": self.completion_ids}
        del columns["prompt"]
        scores = [await _score(function, columns) for function in self._reward_funcs]
        given = [(f, w, score) for f, w, score in zip(self._reward_funcs, self._weights, scores) if score is not None]
        if not given:
            raise ValueError("Every reward function returned None, so the episode has no reward.")
        return Step([], sum(w * score for _, w, score in given), True, {_name(f): score for f, _, score in given})


async def _score(function: Callable[..., Any], columns: Mapping[str, Any]) -> float | None:
    """One completion at a time, as lists of one, so that an error costs no other episode."""
    parameters = inspect.signature(function).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    scores = await user_code.call(function, **{k: [v] for k, v in columns.items() if takes_all or k in parameters})
    scores = scores.tolist() if hasattr(scores, "tolist") else scores
    if not (isinstance(scores, list | tuple) and len(scores) == 1):
        raise TypeError(f"{_name(function)} returned {scores!r:.80}. Return a list with a number per completion.")
    return None if scores[0] is None else finite(scores[0], f"The reward from {_name(function)}")


def _name(function: Any) -> str:
    return str(getattr(getattr(function, "func", function), "__name__", type(function).__name__))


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
