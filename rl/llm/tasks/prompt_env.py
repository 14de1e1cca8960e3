"""The env of a task that has prompts, and maybe tools."""

from collections.abc import Callable, Sequence
from typing import Any

from rl.llm.tasks.env import Message, Step, TextEnv
from rl.llm.tasks.tools import call_tools


class PromptEnv(TextEnv):
    """Poses a row's `prompt`, and answers tool calls until a reply has none. The task's `Rewards` score it later."""

    def __init__(self, tools: Sequence[Callable[..., Any]]) -> None:
        self._tools = tools

    async def reset(self, task: Any) -> tuple[Sequence[Message], Sequence[Any]]:
        prompt = task["prompt"]
        return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt, self._tools

    async def step(self, message: Message) -> Step:
        results = await call_tools(message, self._tools)
        return Step(results, 0.0, not results)
