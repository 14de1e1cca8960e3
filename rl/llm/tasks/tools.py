"""Plain Python functions as tools."""

import inspect
import json
import logging
import typing
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import pydantic

from rl.llm.tasks import user_code

logger = logging.getLogger(__name__)
INVALID_CALL = "invalid_tool_call"  # In an assistant's message: why the call in its content could not be read.


@dataclass(frozen=True)
class DescribedTool:
    """A tool that brings its own JSON Schema, and checks its own arguments."""

    name: str
    description: str
    parameters: Mapping[str, Any]
    answer: Callable[[dict[str, Any]], Awaitable[str]]


def tool_schema(tool: Any) -> dict[str, Any]:
    """OpenAI's description of a function, from its name, docstring and annotations. A description is kept."""
    if isinstance(tool, Mapping):
        return dict(tool)
    if isinstance(tool, DescribedTool):
        described = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        return {"type": "function", "function": described}
    if not (inspect.isfunction(tool) or inspect.ismethod(tool)):
        raise TypeError(f"A tool must be a function, a method or an OpenAI schema, not {tool!r:.80}.")
    function = {"name": tool.__name__, "description": inspect.getdoc(tool) or "", "parameters": _arguments(tool)[1]}
    return {"type": "function", "function": function}


async def call_tools(message: Mapping[str, Any], tools: Sequence[Any]) -> list[dict[str, Any]]:
    """Run an assistant message's tool calls in order, and return a tool message for each.

    The model is told of a malformed call, an unknown name, wrong arguments and a tool's exception. If those ended the
    episode, it would be left out, and crashing a tool would be a way to escape a low reward.
    """
    if fault := message.get(INVALID_CALL):
        return [{"role": "tool", "content": f"Error: the tool call could not be read: {fault}."}]
    by_name, replies = {tool.name if isinstance(tool, DescribedTool) else tool.__name__: tool for tool in tools}, []
    for call in message.get("tool_calls") or ():
        name = call["function"]["name"]
        content = await _answer(by_name[name], call["function"]["arguments"]) if name in by_name else None
        content = f"Error: there is no tool {name!r}." if content is None else content
        replies.append({"role": "tool", "tool_call_id": call["id"], "name": name, "content": content})
    return replies


async def _answer(tool: Callable[..., Any] | DescribedTool, arguments: str) -> str:
    if isinstance(tool, DescribedTool):
        return await tool.answer(json.loads(arguments))
    checker = _arguments(tool)[0]
    try:
        given = checker.model_validate_json(arguments)
    except pydantic.ValidationError as error:
        return "Error: " + "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
    try:
        result = await user_code.call(tool, **{str(checker.model_fields[key].alias): value for key, value in given})
    except Exception as error:
        _note_failure(tool.__name__, type(error).__name__)
        return f"Error: {type(error).__name__}: {error}"
    try:
        return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=_plain)
    except TypeError:
        raise TypeError(f"The tool {tool.__name__} returned {result!r:.80}. Return text or JSON values.") from None


@lru_cache(maxsize=256)
def _note_failure(tool: str, kind: str) -> None:
    """Once for each, since the fault may be the tool's and not the model's."""
    logger.warning("The tool %s raised %s. The model gets each such error as the tool's result.", tool, kind)


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError
    return value.tolist()


def _arguments(tool: Callable[..., Any]) -> tuple[type[pydantic.BaseModel], dict[str, Any]]:
    return _checker(getattr(tool, "__func__", tool), inspect.ismethod(tool))  # Each env binds its methods anew.


@lru_cache(maxsize=256)
def _checker(function: Callable[..., Any], is_method: bool) -> tuple[type[pydantic.BaseModel], dict[str, Any]]:
    hints, fields = typing.get_type_hints(function, include_extras=True), dict[str, Any]()
    for number, p in enumerate(list(inspect.signature(function).parameters.values())[is_method:]):
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD):  # By alias, since pydantic reserves names such as `json`.
            default: Any = ... if p.default is p.empty else p.default
            fields[f"field_{number}"] = hints.get(p.name, Any), pydantic.Field(default, alias=p.name)
    options = pydantic.ConfigDict(extra="forbid", coerce_numbers_to_str=True)
    checker = pydantic.create_model("Arguments", __config__=options, **fields)
    schema = checker.model_json_schema()
    for described in (schema, *schema["properties"].values()):  # They would only lengthen every prompt.
        described.pop("title", None)
    del schema["additionalProperties"]
    return checker, schema
