"""Tasks, and the order in which their rows are trained on."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from rl.errors import suggest
from rl.llm.tasks.env import TextEnv, checked_messages, finite
from rl.llm.tasks.prompt_env import PromptEnv
from rl.llm.tasks.rewards import Rewards
from rl.llm.tasks.rows import read_rows, require_text
from rl.llm.tasks.tools import tool_schema
from rl.ops.seeding import derive_seed


@dataclass(frozen=True)
class Task:
    """A source of prompts, with `reward_funcs`, an `env`, an `agent` or a `game`.

    Args:
        name: What its metrics are reported under.
        data: The training rows: a list, a data set, the path of a table, or a function that returns one. With
            only `reward_funcs`, a row is a prompt or a dict with a `prompt`, which is text or messages.
        validation: Held-out rows, in the same form.
        reward_funcs: TRL's kind. They get `prompts`, `completions`, `completion_ids` and each other column, as lists
            over a prompt's group. A hub name or a folder stands for the reward model there.
        reward_weights: The weight of each in the reward. The default is 1.
        tools: Functions that the model may call before it answers.
        env: A `TextEnv` subclass, or a function that makes one. Its `reset` gets a row.
        agent: A function of a row and an OpenAI client, async or plain. It returns its reward, or a dict with `reward`
            and other numbers to report. With `reward_funcs`, those get what it returns as `outcome`.
        game: A `TextGame` subclass, or a function that makes one. Its `reset` gets a row.
        weight: Its share of the prompts, relative to the other tasks'.
        pass_reward: An episode passes when its reward is at least this.
        reward_concurrency: The most calls of its reward functions that are under way at once.
        share_event_loop: Run all episodes of an async `agent` on one event loop, so that they can share a semaphore
            or a client. The agent must then never block. By default each episode has a loop of its own.
    """

    name: str
    data: Any = None
    _: KW_ONLY
    validation: Any = None
    reward_funcs: Any = ()
    reward_weights: Sequence[float] | None = None
    tools: Sequence[Any] = ()
    env: Callable[[], TextEnv] | None = None
    weight: float = 1.0
    pass_reward: float = 1.0
    reward_concurrency: int = 64
    agent: Callable[..., Any] | None = None
    game: Callable[[], Any] | None = None
    share_event_loop: bool = False

    def __repr__(self) -> str:
        return f"Task({self.name!r})"


class LoadedTask:
    """A checked task with its rows. Where a teacher gives the signal, it has no need of a reward."""

    def __init__(self, task: Task | Mapping[str, Any], needs_reward: bool = True) -> None:
        self.task = task = _as_task(task)
        self.needs_reward = needs_reward
        self.name, where = task.name, f"task {task.name!r}"
        funcs = list(task.reward_funcs) if isinstance(task.reward_funcs, list | tuple) else [task.reward_funcs]
        weights = [1.0] * len(funcs) if task.reward_weights is None else task.reward_weights
        drivers = [each for each in (task.env, task.agent, task.game) if each is not None]
        is_double = len(drivers) + bool(task.tools or (funcs and task.agent is None)) > 1
        if is_double or (needs_reward and not (funcs or drivers)):
            raise ValueError(
                f"Give {where} either reward_funcs, with any tools, or an env, which brings its own, "
                "or a game, or an agent, with any reward_funcs."
            )
        if task.share_event_loop and task.agent is None:
            raise ValueError(f"share_event_loop has no effect, since {where} has no agent. Drop it.")
        if not all(map(callable, [*drivers, *(f for f in funcs if not isinstance(f, str | os.PathLike))])):
            raise TypeError(
                f"The env, agent, game and reward_funcs of {where} must be classes or functions, not their results."
            )
        if len(weights) != len(funcs):
            raise ValueError(f"The reward_weights of {where} must have one number per reward function.")
        if finite(task.weight, f"The weight of {where}") <= 0:
            raise ValueError(f"The weight of {where} must be above 0. To only validate on it, leave its data out.")
        finite(task.pass_reward, f"The pass_reward of {where}")
        if type(task.reward_concurrency) is not int or task.reward_concurrency < 1:
            raise ValueError(f"The reward_concurrency of {where} must be a whole number, at least 1.")
        for tool in task.tools:
            tool_schema(tool)
        self.rewards = Rewards(funcs, weights, task.reward_concurrency) if funcs else None
        self.rows = self._read(task.data, f"the data of {where}")
        self.validation_rows = self._read(task.validation, f"the validation of {where}")
        if not (self.rows or self.validation_rows):
            raise ValueError(f"Give {where} data to train on, validation rows, or both.")

    def make_env(self) -> TextEnv:
        if self.task.agent or self.task.game:
            raise ValueError(f"The task {self.name!r} has an agent or a game, which needs the model in this process.")
        return self.task.env() if self.task.env else PromptEnv(self.task.tools)

    def _read(self, data: Any, what: str) -> list[Any]:
        has_own_rows = bool(self.task.env or self.task.agent or self.task.game)
        found = [] if data is None else read_rows(data, what, may_be_paths=has_own_rows)
        if self.task.agent and self.rewards and found:
            own = {name for _, row in found if isinstance(row, Mapping) for name in row} - {"prompt"}
            self.rewards.require_columns([*own, "prompts", "completions", "completion_ids", "outcome"], what)
        if has_own_rows:
            return [row for _, row in found]
        rows = [_prompt_row(place, row) for place, row in found]
        columns = dict.fromkeys(name for row in rows for name in row)  # As in a table, a row's missing cell is None.
        if rows and self.rewards:
            self.rewards.require_columns(
                [*columns.keys() - {"prompt"}, "prompts", "completions", "completion_ids"], what
            )
        return [columns | row for row in rows]


def load_tasks(tasks: Any, needs_reward: bool = True) -> list[LoadedTask]:
    loaded = [LoadedTask(task, needs_reward) for task in (tasks if isinstance(tasks, list | tuple) else [tasks])]
    names = [task.name for task in loaded]
    if len(set(names)) < len(names):
        raise ValueError(f"Two tasks share a name, which would mix their metrics: {names}. Rename one.")
    return loaded


def _as_task(task: Any) -> Task:
    if isinstance(task, Mapping):
        known = [field.name for field in fields(Task)]
        for key in task.keys() - set(known):
            raise ValueError(f"A task has no setting {key!r}.{suggest(key, known, 'It has')}")
        named: dict[str, Any] = {"name": "", **task}
        task = Task(**named)
    if not isinstance(task, Task) or not (isinstance(task.name, str) and task.name):
        raise TypeError(f"tasks holds {task!r:.80}. Each must be an rl.llm.Task, or a dict like one, with a name.")
    return task


def _prompt_row(place: str, row: Any) -> dict[str, Any]:
    row = dict(row) if isinstance(row, Mapping) else {"prompt": row}
    if not row.get("prompt"):
        raise ValueError(
            f"{place} has no 'prompt'. Add one, or give the task an env.{suggest('prompt', row, 'It has')}"
        )
    if not isinstance(row["prompt"], str):
        checked_messages(row["prompt"], f"{place}: a prompt that is not text")
    require_text(place, row)
    return row


class PromptId(NamedTuple):
    """The `serial`-th prompt of the run, which is the `nth` of its task."""

    serial: int
    task: str
    nth: int


class TaskStream:
    """Interleaves tasks by weight, and reshuffles each on every pass. A prompt is open until it is settled."""

    def __init__(self, tasks: Sequence[LoadedTask], seed: int) -> None:
        self.tasks, self.seed = {task.name: task for task in tasks if task.rows}, seed
        self._drawn, self._serial = dict.fromkeys(self.tasks, 0), 0
        self._credit = dict.fromkeys(self.tasks, 0.0)
        self._open: set[PromptId] = set()
        self._again: list[PromptId] = []

    def take(self) -> PromptId:
        if self._again:
            return self._again.pop()
        for name, task in self.tasks.items():  # Smooth weighted round-robin.
            self._credit[name] += task.task.weight
        name = max(self._credit, key=self._credit.__getitem__)
        self._credit[name] -= sum(task.task.weight for task in self.tasks.values())
        prompt_id = PromptId(self._serial, name, self._drawn[name])
        self._serial, self._drawn[name] = self._serial + 1, prompt_id.nth + 1
        self._open.add(prompt_id)
        return prompt_id

    def row(self, prompt_id: PromptId) -> Any:
        rows = self.tasks[prompt_id.task].rows
        return rows[shuffled_index(derive_seed(self.seed, prompt_id.task), len(rows), prompt_id.nth)]

    def settle(self, prompt_id: PromptId) -> None:
        self._open.discard(prompt_id)

    def get_state(self) -> dict[str, Any]:
        tasks = {name: [self._drawn[name], self._credit[name]] for name in self.tasks}
        return {"seed": self.seed, "serial": self._serial, "tasks": tasks, "open": sorted(map(list, self._open))}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """The prompts that were open come first again. A task that is new since then starts at its beginning."""
        self.seed, self._serial = state["seed"], state["serial"]
        for name in self.tasks:
            self._drawn[name], self._credit[name] = state["tasks"].get(name, (0, 0.0))
        self._open = {PromptId(*prompt_id) for prompt_id in state["open"] if prompt_id[1] in self.tasks}
        self._again = sorted(self._open, reverse=True)


def shuffled_index(seed: int, count: int, nth: int) -> int:
    """The `nth` of endless passes over `count` rows, each pass in an order of its own."""
    return int(_order(seed, count, nth // count)[nth % count])


@lru_cache(maxsize=64)
def _order(seed: int, count: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)
