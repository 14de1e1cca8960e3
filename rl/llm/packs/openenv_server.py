"""An env behind an OpenEnv server."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import httpx

from rl.llm.packs.common import package, seeded_rows, task_options
from rl.llm.tasks.env import Message, Step, TextEnv
from rl.llm.tasks.task import Task
from rl.llm.tasks.tools import INVALID_CALL, call_tools

SCHEMA_TIMEOUT_S = 30.0
ACT = "act"


def openenv(url: str, *, instructions: str = "", size: int = 1000, validation_size: int = 100, **options: Any) -> Task:
    """The env that an OpenEnv server at `url` runs. Its `reset` gets a row's seed, and any other keywords.

    `instructions` is a system message, for an env whose observations do not say what to do.
    """
    client = package("openenv.core.generic_client", "openenv").GenericEnvClient
    try:
        reply = httpx.get(f"{url.rstrip('/')}/schema", timeout=SCHEMA_TIMEOUT_S)
        schema = reply.raise_for_status().json()["action"]
    except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
        raise ValueError(f"No OpenEnv server answers at {url}: {error!r}. Start it first.") from None
    own = task_options(options, "openenv")
    make = partial(OpenEnvSession, partial(client, url), schema, instructions, options)
    return Task(**own, **seeded_rows(size, validation_size), env=make)


class OpenEnvSession(TextEnv):
    """An action that is one text is the reply itself. An MCP env's tools are tools, and any other action is one tool.

    Where actions are tool calls, a reply without one ends the episode.
    """

    def __init__(self, connect: Any, schema: dict[str, Any], instructions: str, options: Mapping[str, Any]) -> None:
        self._client, self._instructions, self._options = connect(), instructions, options
        fields = {name: field for name, field in schema.get("properties", {}).items() if name != "metadata"}
        needed = schema.get("required", list(fields))
        self._schema, self._has_tools = {**schema, "properties": fields}, "tool_name" in fields
        is_text = len(needed) == 1 and fields[needed[0]].get("type") == "string" and "enum" not in fields[needed[0]]
        self._text_field = needed[0] if is_text and not self._has_tools else None

    async def reset(self, task: Any) -> tuple[Sequence[Message], Sequence[Any]]:
        await self._client.connect()
        start = await self._client.reset(**task, **self._options)
        system = [{"role": "system", "content": self._instructions}] * bool(self._instructions)
        first = _as_text(start.observation) or _as_text(start.metadata or {})
        return [*system, {"role": "user", "content": first}], await self._tools()

    async def step(self, message: Message) -> Step:
        if self._text_field:
            text, reward, done = await self._act({self._text_field: message["content"]})
            return Step([{"role": "user", "content": text}], reward, done)
        if message.get(INVALID_CALL):
            return Step(await call_tools(message, []), 0.0, False)
        answers, total, done = [], 0.0, False
        for call in message.get("tool_calls") or ():
            name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
            if self._has_tools:
                text, reward, done = await self._act({"type": "call_tool", "tool_name": name, "arguments": arguments})
            elif name == ACT:
                text, reward, done = await self._act(arguments)
            else:
                text, reward = f"Error: there is no tool {name!r}.", 0.0
            answers.append({"role": "tool", "tool_call_id": call["id"], "name": name, "content": text})
            total += reward
            if done:
                break
        return Step(answers, total, done or not answers, completed=done or self._has_tools)

    async def close(self) -> None:
        await self._client.close()

    async def _tools(self) -> list[dict[str, Any]]:
        if self._has_tools:
            listed = (await self._client.step({"type": "list_tools"})).observation["tools"]
            described = [(tool["name"], tool["description"], tool["input_schema"]) for tool in listed]
        else:
            described = [] if self._text_field else [(ACT, "Take an action in the environment.", self._schema)]
        keys = "name", "description", "parameters"
        return [{"type": "function", "function": dict(zip(keys, tool))} for tool in described]

    async def _act(self, action: dict[str, Any]) -> tuple[str, float, bool]:
        try:
            result = await self._client.step(action)
        except RuntimeError as error:
            if "VALIDATION_ERROR" not in str(error):
                raise
            return "Error: the arguments do not fit the tool's schema.", 0.0, False
        return _as_text(result.observation), result.reward or 0.0, result.done


def _as_text(observation: Mapping[str, Any]) -> str:
    shown = {name: value for name, value in observation.items() if name != "metadata" and value is not None}
    if len(shown) == 1 and isinstance(only := next(iter(shown.values())), str):
        return only
    return json.dumps(shown, ensure_ascii=False) if shown else ""
