"""What a chat template can render, as found by rendering with it, and messages rewritten to suit it."""

import contextlib
import itertools
import json
import re
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import jinja2

from rl.llm.chat.calls import BARE_JSON, CALL_FORMATS, JSON_IN_TAGS, CallFormat
from rl.llm.chat.reading import REASONING_KEYS, THINK_TAGS, THINKING, Reader, Thinking
from rl.llm.tasks.env import Message

# The template itself: from messages, tools and whether a reply follows, to text.
Template = Callable[[Sequence[Message], Sequence[Any], bool], str]
TEMPLATE_ERRORS = (jinja2.TemplateError, ValueError, TypeError, LookupError, AttributeError)
TOOL_INSTRUCTIONS = "Tools:\n{}\nTo use one, write {}."
CALL_AS_TEXT = '<tool_call>{"name": ..., "arguments": {...}}</tool_call>'

_ASKED, _SAID, _AGAIN, _THOUGHT, _FOUND, _RULES = (f"probe{word}" for word in "ABCDEF")
_QUESTION, _ANSWER = {"role": "user", "content": _ASKED}, {"role": "assistant", "content": _SAID}
_TOOL, _OTHER_TOOL, _ARGUMENTS = "tool_name", "other_tool", {"argument": "value"}
_PARAMETERS = {"type": "object", "properties": {"argument": {"type": "string", "description": "Any."}}, "required": []}
_TOOLS = [{"type": "function", "function": {"name": _TOOL, "description": "A tool.", "parameters": _PARAMETERS}}]


def _calling(*names: str, **more: Any) -> Message:
    functions = [{"name": name, "arguments": _ARGUMENTS} for name in names]
    calls = [{"id": f"call_{n}", "type": "function", "function": function} for n, function in enumerate(functions)]
    return {"role": "assistant", "content": "", "tool_calls": calls, **more}


class Dialect:
    """Each trait starts as that of a template that can do everything, and falls back if a probe does not show."""

    def __init__(self, template: Template) -> None:
        self._template = template
        self._wants_parts = self._wants_alternation = self._wants_short_ids = False
        self._wants_arguments_as_text = self._wants_no_content = self._mixes_reasoning = False
        self._has_system = self._lists_tools = self._has_results = self._has_parallel_calls = self.has_calls = True
        self._reasoning_key, self._example = REASONING_KEYS[0], CALL_AS_TEXT

        self._wants_parts = _ASKED not in self._probe([_QUESTION]) or _SAID not in self._probe([_QUESTION, _ANSWER])
        self._wants_parts = self._wants_parts and _SAID in self._probe([_QUESTION, _ANSWER])
        self._has_system = _RULES in self._probe([{"role": "system", "content": _RULES}, _QUESTION])
        self._wants_alternation = not self._probe([_QUESTION, _QUESTION])
        self._probe_tools()
        self.thinking, self.endings = self._probe_thinking(), self._probe_endings()
        self.formats = self._probe_formats()

    def render(self, messages: Sequence[Message], tools: Sequence[Any], reply_follows: bool, by: Any = None) -> str:
        """`messages` have text as content, and dicts as arguments. `by` replaces the template."""
        messages = self._with_calls(messages) if self.has_calls else [_call_as_text(message) for message in messages]
        messages = self._with_results(messages)
        if tools and not (self._lists_tools and self.has_calls):
            listing = "\n".join(json.dumps(tool.get("function", tool), ensure_ascii=False) for tool in tools)
            before = messages.pop(0)["content"] + "\n\n" if messages[0]["role"] == "system" else ""
            instructions = before + TOOL_INSTRUCTIONS.format(listing, self._example)
            messages, tools = [{"role": "system", "content": instructions}, *messages], ()
        merges = self._wants_alternation
        if not self._has_system and any(message["role"] == "system" for message in messages):
            messages, merges = [{**m, "role": "user"} if m["role"] == "system" else m for m in messages], True
        messages = _merged(messages) if merges else messages
        return (by or self._template)([self._spelt(message) for message in messages], tools, reply_follows)

    def _probe_endings(self) -> tuple[str, str]:
        """What follows a reply's content when it is the last message, and up to the next message's content."""
        asked, said = self._probe([_QUESTION], reply_follows=True), self._probe([_QUESTION, _ANSWER])
        last = said.partition(_SAID)[2]
        if asked == self._probe([_QUESTION]):  # It asks for a reply whether or not it is told to.
            opening = shared_start(last[::-1], asked.partition(_ASKED)[2][::-1])[::-1]
            last = last if opening != last else last[: last.find(">") + 1]
        again = self._probe([_QUESTION, _ANSWER, {"role": "user", "content": _AGAIN}])
        return last, again.partition(_SAID)[2].partition(_AGAIN)[0]

    def call_opening(self, name: str | None, tools: Sequence[Any]) -> str:
        """A written call, up to the end of its tool's `name` or, without one, up to where the name begins."""
        written = self._written(_calling(_TOOL))
        if self.thinking and self._probe([_QUESTION], _TOOLS, True).rstrip().endswith(self.thinking.start):
            written = self.thinking.end + written.rpartition(self.thinking.end)[2]
        if name is None and len(tools) > 1:
            return written.partition(_TOOL)[0]
        name = name or tools[0].get("function", tools[0])["name"]
        # It goes on for as long as a call without arguments would read the same.
        bare = _calling(_TOOL)
        bare["tool_calls"][0]["function"]["arguments"] = {}
        before, _, after = written.partition(_TOOL)
        after = shared_start(after, self._written(bare).partition(_TOOL)[2])
        return f"{before}{_TOOL}{re.sub('<[^<>]*$', '', after)}".replace(_TOOL, name)

    def _probe(self, messages: Sequence[Message], tools: Sequence[Any] = (), reply_follows: bool = False) -> str:
        with contextlib.suppress(*TEMPLATE_ERRORS):
            return self.render(messages, tools, reply_follows)
        return ""

    def _written(self, reply: Message) -> str:
        """The reply as the model would write it, with the end of its turn."""
        asked, whole = (
            self._probe(messages, _TOOLS, len(messages) == 1) for messages in ([_QUESTION], [_QUESTION, reply])
        )
        asked, whole = asked.partition(_ASKED)[2], whole.partition(_ASKED)[2]
        shared = shared_start(asked, whole)
        if shared != asked and shared.count("<") > shared.count(">"):  # They part within a tag.
            shared = shared[: shared.rfind("<")]
        return whole[len(shared) :]

    def _probe_tools(self) -> None:
        self._lists_tools = _TOOL in self._probe([_QUESTION], _TOOLS, True)
        for spelling in itertools.product((False, True), repeat=3):
            self._wants_short_ids, self._wants_no_content, self._wants_arguments_as_text = spelling
            if _TOOL in (written := self._written(_calling(_TOOL))) and "value" in written:
                break
        else:
            self.has_calls = self._has_results = False
            self._wants_short_ids = self._wants_no_content = self._wants_arguments_as_text = False
            return
        if "{'argument': 'value'}" in written:  # It prints what it is given, and its model was trained on JSON.
            self._wants_arguments_as_text = True
        self._has_parallel_calls = _OTHER_TOOL in self._written(_calling(_TOOL, _OTHER_TOOL))
        result = {"role": "tool", "tool_call_id": "call_0", "name": _TOOL, "content": _FOUND}
        self._has_results = _FOUND in self._probe([_QUESTION, _calling(_TOOL), result], _TOOLS, True)

    def _probe_thinking(self) -> Thinking | None:
        shown = ""
        for key, reply in itertools.product(REASONING_KEYS, (_ANSWER, _calling(_TOOL))):
            self._reasoning_key = key
            if _THOUGHT in (shown := self._probe([_QUESTION, {**reply, REASONING_KEYS[0]: _THOUGHT}], _TOOLS)):
                both = _calling(_TOOL, content=_SAID, reasoning_content=_THOUGHT)
                self._mixes_reasoning = not self._probe([_QUESTION, both], _TOOLS)
                before = shown.partition(_THOUGHT)[0].rstrip()
                if known := [thinking for thinking in THINKING if before.endswith(thinking.start)]:
                    return known[0]
        self._reasoning_key = REASONING_KEYS[0]
        opening = self._probe([_QUESTION], reply_follows=True).partition(_ASKED)[2]
        for thinking in THINKING[:3]:
            thought = {**_ANSWER, "content": f"{thinking.start}{_THOUGHT}{thinking.end}{_SAID}"}
            history = self._probe([_QUESTION, thought, _QUESTION])
            if thinking.start in opening or thinking.end in opening or (history and _THOUGHT not in history):
                return thinking
        return None

    def _probe_formats(self) -> list[CallFormat]:
        """Those that replies are read in. There is none if we cannot read the calls that the template writes."""
        if not self.has_calls:
            return [JSON_IN_TAGS, BARE_JSON]
        written, ending = self._written(_calling(_TOOL)).rstrip(), self.endings[0].strip()
        for each in CALL_FORMATS.values():
            for text in (written, written.removesuffix(ending)):
                reader = Reader(formats=[each], thinking=self.thinking or THINK_TAGS)
                if reader.read(text, _TOOLS).calls == [(_TOOL, _ARGUMENTS)]:
                    self._example = written.removesuffix(ending).strip()
                    return [each, BARE_JSON] if each is JSON_IN_TAGS else [each]
        self._example = written.removesuffix(ending).strip()
        return []

    def _with_calls(self, messages: Sequence[Message]) -> list[Message]:
        """Where a message can hold only one call, each gets its own, followed by its result."""
        if self._has_parallel_calls:
            return list(messages)
        apart, left = list[Message](), list(messages)
        while left:
            message = left.pop(0)
            first, *others = message.get("tool_calls") or [None]
            apart.append({**message, "tool_calls": [first]} if others else message)
            if others:
                results = list(itertools.takewhile(lambda later: later["role"] == "tool", left))
                own = next(
                    (r for r in results if r.get("tool_call_id") == first.get("id")), results[0] if results else None
                )
                apart += [left.pop(left.index(own))] if own else []
                left.insert(0, {"role": "assistant", "content": "", "tool_calls": others})
        return apart

    def _with_results(self, messages: Sequence[Message]) -> list[Message]:
        """Results that the template cannot take, or that follow no call, are one message from the user."""
        rewritten = list[Message]()
        for is_result, run in itertools.groupby(messages, lambda message: message["role"] == "tool"):
            if is_result and not (self._has_results and rewritten and rewritten[-1].get("tool_calls")):
                said = "\n".join(f"<tool_response>{result['content']}</tool_response>" for result in run)
                rewritten.append({"role": "user", "content": said})
            else:
                rewritten += run
        return rewritten

    def _spelt(self, message: Message) -> Message:
        message = dict(message)
        if reasoning := message.pop(REASONING_KEYS[0], None):
            if self._mixes_reasoning and message.get("tool_calls"):
                reasoning, message["content"] = f"{reasoning}\n{message['content']}".strip(), ""
            message[self._reasoning_key] = reasoning
        if self._wants_short_ids and "tool_call_id" in message:
            message["tool_call_id"] = _short(message["tool_call_id"])
        if calls := message.get("tool_calls"):
            if self._wants_short_ids:
                calls = [{**call, "id": _short(call.get("id"))} for call in calls]
            if self._wants_arguments_as_text:
                texts = [json.dumps(call["function"]["arguments"], ensure_ascii=False) for call in calls]
                calls = [{**c, "function": {**c["function"], "arguments": text}} for c, text in zip(calls, texts)]
            message["tool_calls"] = calls
            if self._wants_no_content:
                return {**message, "content": None}
        return {**message, "content": [{"type": "text", "text": message["content"]}]} if self._wants_parts else message


def shared_start(one: Any, other: Any) -> Any:
    """Of two strings, or two lists."""
    return one[: next((at for at, (a, b) in enumerate(zip(one, other)) if a != b), min(len(one), len(other)))]


def _short(call_id: Any) -> str:
    """Mistral's templates insist on nine letters or digits."""
    return f"{zlib.crc32(str(call_id).encode()):09x}"


def _call_as_text(message: Message) -> Message:
    content = message["content"]
    for call in message.get("tool_calls", ()):
        written = {"name": call["function"]["name"], "arguments": call["function"]["arguments"]}
        content += f"<tool_call>{json.dumps(written, ensure_ascii=False)}</tool_call>"
    return {**{key: value for key, value in message.items() if key != "tool_calls"}, "content": content}


def _merged(messages: Sequence[Message]) -> list[Message]:
    """Messages from the user that follow each other, as one."""
    merged = list[Message]()
    for message in messages:
        if merged and merged[-1]["role"] == message["role"] == "user":
            message = {**merged[-1], "content": f"{merged.pop()['content']}\n\n{message['content']}"}
        merged.append(message)
    return merged
