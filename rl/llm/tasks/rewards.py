"""A task's reward functions, which score a group of episodes at a time as they do in TRL."""

import asyncio
import copy
import inspect
import logging
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from rl.errors import suggest
from rl.llm.tasks import main_thread, user_code
from rl.llm.tasks.env import finite
from rl.llm.tasks.reward_model import RewardModel

logger = logging.getLogger(__name__)
Columns = Mapping[str, Any]  # One episode's value of each argument.
Outcome = float | None | Exception


class Score(NamedTuple):
    """An episode's weighted sum, and each function's own number by its name."""

    reward: float
    parts: dict[str, float]


def reward_columns(row: Any, prompt: Any, completion: Any, completion_ids: Sequence[int] | None) -> dict[str, Any]:
    """What reward functions can ask for, of one episode."""
    own = {name: value for name, value in row.items() if name != "prompt"} if isinstance(row, Mapping) else {}
    return {**own, "prompts": prompt, "completions": completion, "completion_ids": completion_ids}


class Rewards:
    """`given` holds functions and reward models. At most `concurrency` calls are under way at once."""

    def __init__(self, given: Sequence[Any], weights: Sequence[float], concurrency: int) -> None:
        room, uses = asyncio.Semaphore(concurrency), Counter[str]()
        self._weights, self._functions = weights, list[_Function]()
        for function in given:
            is_model = isinstance(function, str | os.PathLike) or (
                isinstance(function, torch.nn.Module) and hasattr(function, "name_or_path")
            )
            function = RewardModel(function) if is_model else function
            name = own = str(getattr(getattr(function, "func", function), "__name__", type(function).__name__))
            while uses[name]:
                uses[own] += 1
                name = f"{own}_{uses[own]}"
            uses[name] += 1
            self._functions.append(_Function(function, name, room))

    def require_columns(self, given: Sequence[str], what: str) -> None:
        for function in self._functions:
            for p in function.parameters.values():
                if p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL) and p.name not in given:
                    raise ValueError(
                        f"The reward function {function.name} needs {p.name!r}, which {what} lacks. "
                        f"Add that column, or drop the parameter.{suggest(p.name, given, 'It can get')}"
                    )

    async def score(self, group: Sequence[Columns], timeout_s: float) -> list[Score | Exception]:
        """For each episode its score, or the error that it alone has caused."""
        by_function = await asyncio.gather(*(function.score(group, timeout_s) for function in self._functions))
        return [self._sum(outcomes) for outcomes in zip(*by_function)]

    def _sum(self, outcomes: Sequence[Any]) -> Score | Exception:
        if errors := [outcome for outcome in outcomes if isinstance(outcome, Exception)]:
            return errors[0]
        given = [each for each in zip(self._functions, self._weights, outcomes) if each[2] is not None]
        if not given:
            return ValueError("Every reward function returned None, so the episode has no reward.")
        return Score(sum(weight * value for _, weight, value in given), {f.name: value for f, _, value in given})


class _Function:
    def __init__(self, function: Callable[..., Any], name: str, room: asyncio.Semaphore) -> None:
        self._function, self.name, self._room = function, name, room
        self.parameters = inspect.signature(function).parameters
        self._takes_all = any(p.kind is p.VAR_KEYWORD for p in self.parameters.values())
        self._has_main_thread, self._uses_signals = main_thread.is_current(), False
        self._takes_one, self._has_warned = False, False

    async def score(self, group: Sequence[Columns], timeout_s: float) -> list[Outcome]:
        """If the group's call fails, each episode is tried alone, and those that pass are scored together again."""
        if self._takes_one or len(group) == 1:
            return await self._each_alone(group, timeout_s)
        try:
            return await self._together(group, timeout_s)
        except Exception as error:
            failure = error
        outcomes = await self._each_alone(group, timeout_s)
        passed = [at for at, outcome in enumerate(outcomes) if not isinstance(outcome, Exception)]
        if self._takes_one or len(passed) < 2:
            return outcomes
        if len(passed) < len(group) or not isinstance(failure, TimeoutError):
            try:
                again = dict(zip(passed, await self._together([group[at] for at in passed], timeout_s)))
                return [again.get(at, outcome) for at, outcome in enumerate(outcomes)]
            except Exception as error:
                failure = error
        if not self._has_warned:
            self._has_warned = True
            logger.warning("%s failed on a whole group, so it scored each episode alone: %r", self.name, failure)
        return outcomes

    async def _each_alone(self, group: Sequence[Columns], timeout_s: float) -> list[Outcome]:
        async def alone(columns: Columns) -> Outcome:
            try:
                return (await self._together([columns], timeout_s))[0]
            except Exception as error:
                return error

        return list(await asyncio.gather(*map(alone, group)))

    async def _together(self, group: Sequence[Columns], timeout_s: float) -> list[Outcome]:
        names = dict.fromkeys(name for own in group for name in own if self._takes_all or name in self.parameters)
        async with self._room:
            scores = await self._call({name: [own.get(name) for own in group] for name in names}, timeout_s)
        scores = scores.tolist() if hasattr(scores, "tolist") else scores
        if not (isinstance(scores, list | tuple) and len(scores) == len(group)):
            self._takes_one |= isinstance(scores, list | tuple) and len(scores) == 1
            raise TypeError(f"{self.name} returned {scores!r:.80}. Return a list with a number per completion.")
        return [self._checked(score) for score in scores]

    def _checked(self, score: Any) -> Outcome:
        try:
            return None if score is None else finite(score, f"The reward from {self.name}")
        except ValueError as error:
            return error

    async def _call(self, arguments: dict[str, list[Any]], timeout_s: float) -> Any:
        def call() -> Any:  # On copies, so that a function that edits its arguments changes no row and no episode.
            return self._function(**{name: [copy.deepcopy(v) for v in values] for name, values in arguments.items()})

        if not self._uses_signals:
            watched = (
                call if inspect.iscoroutinefunction(self._function) else partial(main_thread.without_signals, call)
            )
            try:
                return await user_code.call_within(timeout_s, watched, name=self.name)
            except main_thread.NeedsMainThread:
                self._uses_signals = True
        if not self._has_main_thread:
            raise ValueError(
                f"{self.name} sets a signal handler, which only the main thread may do. Build and train on the main "
                "thread, or turn its timeout off, as math-verify's parsing_timeout=None and timeout_seconds=None do."
            )
        return await main_thread.call(call, timeout_s)
