"""The bodies of OpenAI's requests. An option that would change the reply is honoured or refused."""

import json
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StrictInt, field_validator, model_validator

MAX_TOP_LOGPROBS, MAX_CHOICES, MAX_OPTIONS = 20, 128, 64
# Options that we lack, with the value that asks for nothing.
_NEUTRAL = {
    **{"frequency_penalty": 0, "presence_penalty": 0, "repetition_penalty": 1, "min_p": 0, "logit_bias": {}},
    **{"best_of": 1, "echo": False, "suffix": "", "response_format": {"type": "text"}, "modalities": ["text"]},
}
_BOOKKEEPING = ("user", "metadata", "store", "service_tier", "prompt_cache_key", "safety_identifier")
Stop = Annotated[str, Field(min_length=1, max_length=256)]
TopLogprobs = Annotated[int, Field(ge=0, le=MAX_TOP_LOGPROBS)]
Item = TypeVar("Item")
# An error for each of a million wrong items would take seconds and a gigabyte.
List = Annotated[list[Item], Field(fail_fast=True)]


def _with_few_options(body: Any) -> Any:
    """Each unknown one would get an error of its own."""
    if isinstance(body, dict) and len(body) > MAX_OPTIONS:
        raise ValueError(f"it has {len(body)} options, which is more than there are")
    return body


class _Text(BaseModel):
    type: Literal["text"]
    text: str


class _Called(BaseModel):
    name: str
    arguments: str

    @field_validator("arguments")
    @classmethod
    def _is_json(cls, text: str) -> str:
        try:
            json.loads(text or "{}")
        except RecursionError:
            raise ValueError("it nests too deep") from None
        return text or "{}"


class _ToolCall(BaseModel):
    id: str = ""
    type: Literal["function"] = "function"
    function: _Called


class ChatMessage(BaseModel):
    model_config = ConfigDict(extra="allow")
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | List[_Text] | None = None
    tool_calls: List[_ToolCall] | None = None

    def plain(self) -> dict[str, Any]:
        """With its content as one text, and without the keys that say nothing."""
        text = "".join(part.text for part in self.content) if isinstance(self.content, list) else self.content or ""
        rest = {key: value for key, value in self.model_dump().items() if value not in (None, [])}
        return {**rest, "role": "system" if self.role == "developer" else self.role, "content": text}


class _Function(BaseModel):
    model_config = ConfigDict(extra="allow")
    name: str


class _Tool(BaseModel):
    type: Literal["function"] = "function"
    function: _Function


class _StreamOptions(BaseModel):
    include_usage: bool = False


class SamplingBody(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    model: str | None = None
    max_tokens: int | None = Field(None, ge=1)
    temperature: float = Field(1.0, ge=0, le=100)
    top_p: float = Field(1.0, ge=0, le=1)
    top_k: int = Field(0, ge=-1)
    n: int = Field(1, ge=1, le=MAX_CHOICES)
    seed: int | None = None
    stop: List[Stop] = Field([], max_length=16)
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    return_token_ids: bool = False

    @model_validator(mode="before")
    @classmethod
    def _without_idle_options(cls, body: Any) -> Any:
        if not isinstance(body, dict):
            return body
        _with_few_options(body)
        given = {key: value for key, value in body.items() if value is not None and key not in _BOOKKEEPING}
        for name, neutral in _NEUTRAL.items():
            if given.pop(name, neutral) != neutral:
                raise ValueError(f"{name} is not supported. Leave it out")
        return {**given, "stop": [given["stop"]]} if isinstance(given.get("stop"), str) else given


class CompletionBody(SamplingBody):
    prompt: List[StrictInt] | str | List[str] | List[List[StrictInt]]
    max_tokens: int | None = Field(16, ge=1)
    logprobs: TopLogprobs | None = None

    def prompts(self) -> list[Any]:
        """Each is text or ids."""
        is_one = isinstance(self.prompt, str) or not self.prompt or isinstance(self.prompt[0], int)
        return [self.prompt] if is_one else list(self.prompt)


class ChatBody(SamplingBody):
    messages: List[ChatMessage] = Field(min_length=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    tools: List[_Tool] = []
    tool_choice: Literal["auto", "none", "required"] | _Tool = "auto"
    chat_template_kwargs: dict[str, Any] = {}
    parallel_tool_calls: bool = True
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0

    @model_validator(mode="after")
    def _chooses_among_its_tools(self) -> Self:
        names, choice = [tool.function.name for tool in self.tools], self.tool_choice
        if choice == "required" and not names:
            raise ValueError("tool_choice is 'required', but there are no tools")
        if isinstance(choice, _Tool) and choice.function.name not in names:
            raise ValueError(f"tool_choice names {choice.function.name!r:.80}, which is not among the tools")
        return self


class WeightsBody(BaseModel):
    model_config = ConfigDict(extra="forbid")
    version: StrictInt = Field(ge=0)
    model: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _is_small(cls, body: Any) -> Any:
        return _with_few_options(body)
