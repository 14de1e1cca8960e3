"""OpenAI's Responses API, over an episode's calls: text and function tools, without streaming."""

import time
import uuid
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from rl.llm.agents.calls import BadCall, Call, CallLog
from rl.llm.tasks.env import Message

_BOOKKEEPING = ("user", "metadata", "store", "service_tier", "prompt_cache_key", "safety_identifier")
# Options that we lack, with the value that asks for nothing.
_NEUTRAL = {"stream": False, "include": [], "truncation": "disabled", "text": {"format": {"type": "text"}}}


class _Text(BaseModel):
    type: Literal["input_text", "output_text", "reasoning_text"]
    text: str


class _Said(BaseModel):
    type: Literal["message"] = "message"
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[_Text]


class _Thought(BaseModel):
    type: Literal["reasoning"]
    content: list[_Text] = []


class _Called(BaseModel):
    type: Literal["function_call"]
    call_id: str
    name: str
    arguments: str


class _Result(BaseModel):
    type: Literal["function_call_output"]
    call_id: str
    output: str | list[_Text]


class _Function(BaseModel):
    type: Literal["function"]
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None


class ResponseBody(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    model: str = ""
    input: str | Annotated[list[_Said | _Thought | _Called | _Result], Field(min_length=1)]
    instructions: str | None = None
    previous_response_id: str | None = None
    tools: list[_Function] = []
    tool_choice: Literal["auto", "none", "required"] | _Function = "auto"
    parallel_tool_calls: bool = True
    max_output_tokens: int | None = Field(None, ge=1)
    temperature: float = 1.0
    top_p: float = 1.0

    @model_validator(mode="before")
    @classmethod
    def _without_idle_options(cls, body: Any) -> Any:
        if not isinstance(body, dict):
            return body
        given = {key: value for key, value in body.items() if value is not None and key not in _BOOKKEEPING}
        for name, neutral in _NEUTRAL.items():
            if given.pop(name, neutral) != neutral:
                raise ValueError(f"{name} is not supported in the Responses API. Leave it out")
        return given


async def respond(log: CallLog, body: ResponseBody, stored: dict[str, list[Message]]) -> dict[str, Any]:
    """`stored` keeps the conversation after each of the episode's responses, for `previous_response_id`."""
    if body.previous_response_id and body.previous_response_id not in stored:
        raise BadCall(f"This episode has had no response {body.previous_response_id!r:.80}.")
    messages = [*stored.get(body.previous_response_id or "", ()), *_messages(body.input)]
    choice = body.tool_choice
    functions = [tool.model_dump(exclude={"type"}, exclude_none=True) for tool in body.tools if choice != "none"]
    call = Call(
        [{"role": "system", "content": body.instructions}] * bool(body.instructions) + messages,
        [{"type": "function", "function": function} for function in functions],
        [choice.name] if isinstance(choice, _Function) else choice.replace("none", "auto"),
        body.parallel_tool_calls,
        body.max_output_tokens,
    )
    message, prompt, completion = await log.answer(call)
    stored[name := f"resp_{uuid.uuid4().hex}"] = [*messages, message]
    is_cut, read, sampled = completion.finish == "length", len(prompt), len(completion.tokens)
    usage = {"input_tokens": read, "output_tokens": sampled, "total_tokens": read + sampled}
    details = {
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    return {
        **body.model_dump(include={"model", "tools", "tool_choice", "parallel_tool_calls"}),
        **{"id": name, "object": "response", "created_at": int(time.time()), "usage": usage | details},
        "status": "incomplete" if is_cut else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
        "output": [{"id": f"{name}_{n}", "status": "completed", **item} for n, item in enumerate(_items(message))],
    }


def _messages(items: str | list[Any]) -> list[Message]:
    """A reply's reasoning, text and calls are items of their own there, and one message in a chat template."""
    messages: list[Message] = []
    for item in [_Said(role="user", content=items)] if isinstance(items, str) else items:
        if isinstance(item, _Result):
            messages.append({"role": "tool", "tool_call_id": item.call_id, "content": _joined(item.output)})
        elif isinstance(item, _Said) and item.role != "assistant":
            messages.append({"role": item.role.replace("developer", "system"), "content": _joined(item.content)})
        else:
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": ""})
            if isinstance(item, _Called):
                function = {"name": item.name, "arguments": item.arguments}
                call = {"id": item.call_id, "type": "function", "function": function}
                messages[-1].setdefault("tool_calls", []).append(call)
            else:
                key = "reasoning_content" if isinstance(item, _Thought) else "content"
                messages[-1][key] = messages[-1].get(key, "") + _joined(item.content)
    return messages


def _items(message: Message) -> list[dict[str, Any]]:
    items, calls = list[dict[str, Any]](), message.get("tool_calls", ())
    if thought := message.get("reasoning_content"):
        items.append({"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": thought}]})
    if message["content"] or not calls:
        text = {"type": "output_text", "text": message["content"], "annotations": []}
        items.append({"type": "message", "role": "assistant", "content": [text]})
    return items + [{"type": "function_call", "call_id": call["id"], **call["function"]} for call in calls]


def _joined(content: str | list[_Text]) -> str:
    return content if isinstance(content, str) else "".join(part.text for part in content)
