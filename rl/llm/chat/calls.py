"""The ways in which models write a tool call."""

import ast
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from transformers.utils.chat_parsing import parse_response

Call = tuple[str, dict[str, Any]]
NAME = r"[\w.-]{1,128}"


class Untyped(str):
    """An argument that is written without quotes, so that only its tool's schema tells `3` from `"3"`."""


@dataclass(frozen=True)
class CallFormat:
    """`read` takes what stands between the patterns `start` and `end`, and raises `ValueError` if it is malformed.

    Args:
        marks: How a call can begin, which a stream holds back. Without any, it holds back the whole reply.
        wrappers: A pattern for what stands around the calls, and is no content.
        turn_ends: The tokens with which the model hands over to the tools.
    """

    start: str
    end: str
    read: Callable[[str], list[Call]]
    marks: tuple[str, ...] = ()
    wrappers: str = ""
    turn_ends: tuple[str, ...] = ()


def json_call(call: Any) -> Call:
    """From an object with a `name`, and its arguments under any of the usual keys."""
    if isinstance(call, Mapping) and isinstance(call.get("name"), str):
        arguments = next((call[key] for key in ("arguments", "parameters", "args") if key in call), None)
        if isinstance(arguments := json.loads(arguments) if isinstance(arguments, str) else arguments, dict):
            return call["name"], arguments
    raise ValueError("it needs a name, and an object of arguments")


def typed(value: Any, schema: Any) -> Any:
    """An `Untyped` argument as the value that its JSON schema asks for. One that does not fit stays text."""
    if not isinstance(value, Untyped):
        return value
    options = [schema, *schema.get("anyOf", ()), *schema.get("oneOf", ())] if isinstance(schema, Mapping) else []
    declared = [option.get("type") or "$ref" in option for option in options if isinstance(option, Mapping)]
    types = [kind for kinds in declared for kind in (kinds if isinstance(kinds, list) else [kinds]) if kind]
    if "null" in types and value in ("null", "None"):
        return None
    for read in (json.loads, ast.literal_eval) if types and "string" not in types else ():
        try:
            return json.loads(json.dumps(read(value.strip())))
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            continue
    return str(value)


def _whole(pattern: str, text: str) -> re.Match[str]:
    if found := re.fullmatch(pattern, text.strip(), re.DOTALL):
        return found
    raise ValueError("it is not in the format of a call")


def _tags(pattern: str, text: str) -> list[re.Match[str]]:
    """`text` as a row of matches, with nothing but white space between them."""
    tag, text = re.compile(rf"\s*{pattern}", re.DOTALL), text.rstrip()
    found: list[re.Match[str]] = []
    while (at := found[-1].end() if found else 0) < len(text):
        if not (match := tag.match(text, at)):
            raise ValueError(f"{text[at : at + 40].strip()!r} is not an argument")
        found.append(match)
    return found


def _parsed(text: str, content: str, **options: Any) -> Any:
    """By one of transformers' content parsers."""
    fields = {"value": {"content": content, "content_args": options}}
    return parse_response(text, {"start_anchor": "\0", "defaults": {"value": {}}, "fields": fields}, prefix="")["value"]


def _named_json(pattern: str) -> Callable[[str], list[Call]]:
    def read(text: str) -> list[Call]:
        name, arguments = _whole(pattern, text).groups()
        return [json_call({"name": name, "arguments": arguments})]

    return read


def _json(text: str) -> list[Call]:
    found = json.loads(text, strict=False)
    return [json_call(call) for call in (found if isinstance(found, list) and found else [found])]


def _function_tags(text: str) -> list[Call]:
    name, body = _whole(rf"<function=({NAME})>(.*)</function>", text).groups()
    tags = _tags(r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>", body)
    return [(name, {tag[1]: Untyped(tag[2]) for tag in tags})]


def _key_value_tags(text: str) -> list[Call]:
    name, body = _whole(rf"({NAME})(.*)", text).groups()
    tags = _tags(r"<arg_key>([^<]+)</arg_key>\s*<arg_value>(.*?)</arg_value>", body)
    return [(name, {tag[1]: Untyped(tag[2]) for tag in tags})]


def _invocation(space: str) -> CallFormat:
    """XML in which each tag's name begins with the pattern `space`."""

    def read(text: str) -> list[Call]:
        name, body = _whole(rf'name="({NAME})">(.*)', text).groups()
        tags = _tags(rf'<{space}parameter name="([^"]+)"(?: string="(true|false)")?>(.*?)</{space}parameter>', body)
        readers: dict[Any, Any] = {"true": str, "false": json.loads, None: Untyped}
        return [(name, {tag[1]: readers[tag[2]](tag[3]) for tag in tags})]

    return CallFormat(f"<{space}invoke", f"</{space}invoke>", read, wrappers=rf"</?{space}\w*calls>")


def _python(text: str) -> list[Call]:
    """A list of calls with keywords, or one on each line."""
    if not (text := text.strip()).startswith("["):
        text = "[" + re.sub(rf"\)\s*\n\s*(?={NAME}\()", "), ", text) + "]"
    return [json_call(call) for call in _parsed(text, "python-call-list") or [None]]


def _gemma(text: str) -> list[Call]:
    name, body = _whole(rf"call:({NAME})(\{{.*\}})", text).groups()
    return [(name, _parsed(body, "json", unquoted_keys=True, string_delims=[['<|"|>', '<|"|>']]))]


def _mistral(text: str) -> list[Call]:
    is_list = text.lstrip().startswith("[")
    return _json(text) if is_list else _named_json(rf"({NAME})(?:\[CALL_ID\]\w+)?\[ARGS\](.*)")(text)


def _tagged(start: str, end: str, read: Callable[[str], list[Call]], **more: Any) -> CallFormat:
    return CallFormat(re.escape(start), re.escape(end), read, (start,), **more)


JSON_IN_TAGS = _tagged("<tool_call>", "</tool_call>", _json)
# JSON that names no arguments is an answer.
BARE_JSON = CallFormat(
    r'\A\s*(?:<\|python_tag\|>|(?=\{\s*"(?:name|type)"(?>.*?"(?:parameters|arguments)"\s*:)))',
    r"\Z",
    _json,
    turn_ends=("<|eom_id|>",),
)
CALL_FORMATS = {
    "Qwen and Hermes": JSON_IN_TAGS,
    "Llama 3": BARE_JSON,
    "Qwen3-Coder": _tagged("<tool_call>", "</tool_call>", _function_tags),
    "GLM": _tagged("<tool_call>", "</tool_call>", _key_value_tags, turn_ends=("<|observation|>",)),
    "Gemma 4": _tagged(
        "<|tool_call>", "<tool_call|>", _gemma, wrappers=r"<\|tool_response>", turn_ends=("<|tool_response>",)
    ),
    "LFM2": _tagged("<|tool_call_start|>", "<|tool_call_end|>", _python),
    "OLMo 3": _tagged("<function_calls>", "</function_calls>", _python),
    "DeepSeek-V3": CallFormat(
        "<｜tool▁call▁begin｜>",
        "<｜tool▁call▁end｜>",
        _named_json(rf"(?:function<｜tool▁sep｜>)?({NAME})(?:<｜tool▁sep｜>|\s*```json)(.*?)(?:```)?"),
        wrappers="<｜tool▁calls▁(?:begin|end)｜>",
    ),
    "DeepSeek-V4": _invocation("｜DSML｜ ?"),
    "Muse": _invocation("atem:"),
    "Mistral": CallFormat(r"\[TOOL_CALLS\]", r"(?=\[TOOL_CALLS\])|\Z", _mistral, ("[TOOL_CALLS]",)),
    "gpt-oss": CallFormat(
        r"(?:<\|channel\|>\w+)? ?to=functions\.",
        r"<\|call\|>|\Z",
        _named_json(rf"({NAME}).*?<\|message\|>(.*)"),
        turn_ends=("<|call|>",),
    ),
    "Inkling": CallFormat(rf"(?:(?<![\w.-]){NAME})?<\|content_invoke_tool_json\|>", r"<\|end_message\|>", _json),
}
