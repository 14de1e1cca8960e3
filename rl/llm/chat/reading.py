"""A reply's text as its reasoning, its content and its tool calls."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from transformers.utils.chat_parsing import parse_response

from rl.llm.chat.calls import BARE_JSON, Call, CallFormat, json_call, typed

# From a reply's text to its plain content, and each tool call's name and arguments.
ToolParser = Callable[[str], tuple[str, list[Call]]]
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_MALFORMED = (ValueError, TypeError, LookupError, RecursionError)


class Parts(NamedTuple):
    """`fault` says why a call could not be read. There are then no calls, and the content still has their text."""

    content: str
    reasoning: str = ""
    calls: Sequence[Call] = ()
    fault: str | None = None


@dataclass(frozen=True)
class Thinking:
    """What a model's reasoning stands between. `channels` is a pattern for the headers of a reply's other parts."""

    start: str
    end: str
    channels: str = ""


THINK_TAGS = Thinking("<think>", "</think>")
THINKING = (
    THINK_TAGS,
    Thinking("[THINK]", "[/THINK]"),
    Thinking("<|channel>thought", "<channel|>"),
    Thinking(
        "<|channel|>analysis<|message|>",
        "<|end|>",
        r"<\|start\|>assistant|<\|channel\|>(?:final|commentary)<\|message\|>|<\|end\|>",
    ),
    Thinking("to=self<|message|>", "<|eom|>", r"<\|start\|>assistant|to=[\w.-]+<\|message\|>|<\|eom\|>"),
    Thinking("<|content_thinking|>", "<|end_message|>", r"<\|(?:message_model|content_text|end_message)\|>"),
)


@dataclass(frozen=True, kw_only=True)
class Reader:
    """Reads by the user's `parser`, else by the model's `response_template`, else by the `formats`.

    `thinking` is None if the chat template knows no reasoning. Calls within `<think>` tags are then still no calls.
    """

    formats: Sequence[CallFormat] = ()
    thinking: Thinking | None = None
    response_template: Mapping[str, Any] | None = None
    parser: ToolParser | None = None

    def read(self, text: str, tools: Sequence[Any] | None, prompt: str = "") -> Parts:
        """`tools` is None where none were offered. `prompt` is the end of what the reply follows."""
        if self.response_template and not (self.parser and tools is not None):
            return self._by_template(text, tools, prompt)
        if tools is None and not self._splits(False):
            return Parts(text)
        if self.parser and tools is not None:
            parts = self._by_formats(text, (), (), prompt)
            content, calls = self.parser(parts.content)
            parts = parts._replace(content=content if calls else parts.content, calls=calls)
        else:
            parts = self._by_formats(text, () if tools is None else self.formats, tools or (), prompt)
        if self.thinking:
            return parts
        if not parts.calls:
            return Parts(text, fault=parts.fault)
        kept = f"{THINK_TAGS.start}{parts.reasoning}{THINK_TAGS.end}" if parts.reasoning else ""
        return Parts(kept + parts.content, calls=parts.calls)

    def certain(self, text: str, has_tools: bool, prompt: str = "") -> Parts:
        """What an unfinished reply's reasoning and content will begin with, whatever follows."""
        formats, splits = self.formats if has_tools else (), self._splits(has_tools)
        unmarked = any(not each.marks and each is not BARE_JSON for each in formats)
        if self.response_template or (has_tools and self.parser) or unmarked:
            return Parts("")
        if BARE_JSON in formats and any(start.startswith(text.lstrip()[:2]) for start in ('{"', "{ ", "{\n", "<|")):
            return Parts("")
        marks = [mark for each in formats for mark in each.marks]
        if self.thinking and splits:
            if self.thinking.channels:
                return Parts("")
            text = without_beginnings(text, [*marks, self.thinking.start, self.thinking.end])
            parts = self._by_formats(text, (), (), prompt)
        else:
            parts = Parts(without_beginnings(text, marks))
        content = parts.content[: min((parts.content.find(m) for m in marks if m in parts.content), default=None)]
        if has_tools and not self.thinking and THINK_TAGS.start in content:  # It moves to the front if calls follow.
            content = content.partition(THINK_TAGS.start)[0]
        return parts._replace(content=content.rstrip() if has_tools else content)

    def _splits(self, has_tools: bool) -> bool:
        """Without tools, `<think>` tags stay in the content as they do in TRL, where format rewards look for them."""
        return self.thinking is not None and (has_tools or self.thinking is not THINK_TAGS)

    def _by_formats(self, text: str, formats: Sequence[CallFormat], tools: Sequence[Any], prompt: str) -> Parts:
        thinking = self.thinking or THINK_TAGS
        if self.thinking and prompt.rstrip().endswith(thinking.start):
            text = thinking.start + text
        spans = [(re.escape(thinking.start), re.escape(thinking.end)), *((each.start, each.end) for each in formats)]
        pattern = "|".join(rf"(?:{start})(.*?)(?:({end})|\Z)" for start, end in spans)
        wrappers = "|".join(filter(None, [thinking.channels, *(each.wrappers for each in formats)])) or "(?!)"
        thoughts, calls, fault = list[str](), list[Call](), None

        def take(found: re.Match[str]) -> str:
            nonlocal fault
            which = next(n for n in range(len(spans)) if found[2 * n + 1] is not None)
            if not which:
                thoughts.append(found[1])
                return ""
            try:
                if found[2 * which + 2] is None:
                    raise ValueError("it is not closed")
                calls.extend(formats[which - 1].read(found[2 * which + 1]))
            except _MALFORMED as error:
                fault = fault or _first_line(error)
            return ""

        content = re.sub(wrappers, "", re.sub(pattern, take, text, flags=re.DOTALL))
        if fault:
            return self._by_formats(text, (), (), "")._replace(fault=fault)
        reasoning = "\n".join(thoughts)
        if self.thinking:
            reasoning, content = reasoning.strip(), content.lstrip() if thoughts or thinking.channels else content
        return Parts(content.rstrip() if calls else content, reasoning, [_with_types(call, tools) for call in calls])

    def _by_template(self, text: str, tools: Sequence[Any] | None, prompt: str) -> Parts:
        assert self.response_template is not None
        template = dict(self.response_template)
        if tools is None:
            template["fields"] = {name: field for name, field in template["fields"].items() if name != "tool_calls"}
        try:
            found = parse_response(text, template, prefix=prompt, tools=list(tools or ()))
            listed = found.get("tool_calls") or []
            listed = [call for each in listed for call in (each if isinstance(each, list) else [each])]
            calls = [json_call(call.get("function", call) if isinstance(call, dict) else call) for call in listed]
        except _MALFORMED as error:
            if tools is None:
                return Parts(text)
            return self._by_template(text, None, prompt)._replace(fault=_first_line(error))
        content, reasoning = found.get("content") or "", next(filter(None, map(found.get, REASONING_KEYS)), "")
        if tools is not None and not calls and any(mark in content for each in self.formats for mark in each.marks):
            return Parts(content, reasoning, fault="it is not in the format of a call")
        return Parts(content, reasoning, calls)


def without_beginnings(text: str, marks: Sequence[str]) -> str:
    """Without an end that more text may turn into one of the `marks`."""
    begun = max((n for mark in marks for n in range(len(mark)) if text.endswith(mark[:n])), default=0)
    return text[: len(text) - begun]


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")[:200] or type(error).__name__


def _with_types(call: Call, tools: Sequence[Any]) -> Call:
    name, arguments = call
    described: Any = next((f for tool in tools if (f := tool.get("function", tool)).get("name") == name), {})
    parameters = described.get("parameters")
    schemas = parameters.get("properties") if isinstance(parameters, Mapping) else None
    schemas = schemas if isinstance(schemas, Mapping) else {}
    return name, {key: typed(value, schemas.get(key)) for key, value in arguments.items()}
