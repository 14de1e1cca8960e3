"""Messages to text and ids, and a reply back to a message."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from rl.llm.chat.calls import BARE_JSON, CALL_FORMATS, JSON_IN_TAGS, Call
from rl.llm.chat.dialect import Dialect, shared_start
from rl.llm.chat.reading import Parts, Reader, ToolParser, without_beginnings
from rl.llm.model import pretrained
from rl.llm.model.pretrained import ModelSource
from rl.llm.tasks.env import Message
from rl.llm.tasks.tools import INVALID_CALL

PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ message.role }}:\n{{ message.content }}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:\n{% endif %}"
)
PROMPT_END_TOKENS = 64  # Enough to hold the header of a reply, with whatever the template writes for the model.
# Arguments of `apply_chat_template` itself, and not of the template.
NOT_OPTIONS = {
    *("conversation", "messages", "tools", "chat_template", "add_generation_prompt", "continue_final_message"),
    *("tokenize", "padding", "truncation", "max_length", "tokenizer_kwargs", "sanitize_control_tokens", "self"),
}


class Chat:
    """A model's tokenizer and chat template. What the template cannot render, such as tools, it gets as text.

    Args:
        options: Variables of the template, such as `enable_thinking`.
        stop: Strings that end a reply, and stay in it.
    """

    def __init__(
        self,
        model: str | ModelSource,
        chat_template: str | None = None,
        tool_parser: ToolParser | None = None,
        options: Mapping[str, Any] | None = None,
        stop: Sequence[str] = (),
    ) -> None:
        source = ModelSource.of(model)
        self.tokenizer = tokenizer = pretrained.load_tokenizer(source)
        self._options, self.stop = _checked(options), tuple(stop)
        config = pretrained.load_config(source).get_text_config()
        self.vocabulary: int = config.vocab_size
        self._context_length: int | None = getattr(config, "max_position_embeddings", None)
        special = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        self._special = re.compile("|".join(map(re.escape, special)) or "(?!)")
        is_own = tokenizer.chat_template and chat_template in (None, tokenizer.chat_template)
        if not is_own:
            tokenizer.chat_template = chat_template or PLAIN_TEMPLATE
        self._dialect = dialect = Dialect(self._apply)
        if not is_own:
            self._add_start_token()
        formats = dialect.formats
        if not dialect.has_calls:  # The model may have been trained on a format that its template does not write.
            added = tokenizer.get_added_vocab().keys() - set(JSON_IN_TAGS.marks)
            formats = [*formats, *(each for each in CALL_FORMATS.values() if added & set(each.marks))]
        template = getattr(tokenizer, "response_template", None) if is_own else None
        self.reader = Reader(formats=formats, thinking=dialect.thinking, response_template=template, parser=tool_parser)
        self.end_ids = self._with_turn_ends(pretrained.end_ids(source, tokenizer))
        ending = self.encode(dialect.endings[0])
        ends_at = next((at for at, token in enumerate(ending) if token in self.end_ids), 0)
        self._closing = self.decode(ending[:ends_at])  # What the template itself puts after a reply's content.

    def longest(self, max_total_len: int) -> int:
        """The most tokens in a conversation: that setting, or the model's context if it is shorter."""
        return min(max_total_len, self._context_length or max_total_len)

    @property
    def why_calls_are_unread(self) -> str | None:
        """The cause and the cure, if this model's tool calls would be taken for answers."""
        reader = self.reader
        if reader.parser or reader.formats or "tool_calls" in (reader.response_template or {}).get("fields", ()):
            return None
        return (
            "No parser is known for the tool calls that this chat template writes, so they would be taken for answers. "
            "Set rl_module(tool_parser=...), or give the tokenizer a response_template."
        )

    def render(
        self,
        messages: Sequence[Message],
        tools: Sequence[Any] = (),
        reply_follows: bool = True,
        options: Mapping[str, Any] | None = None,
    ) -> str:
        """`options` are added to the template's variables."""
        template = partial(self._apply, **_checked(options))
        return self._dialect.render([self._plain(message) for message in messages], tools, reply_follows, template)

    def written(self, messages: Sequence[Message], tools: Sequence[Any] = ()) -> str | None:
        """The text that the model would have to sample, after its prompt, to say the last of the `messages`."""
        prompt, whole = self.render(messages[:-1], tools), self.render(messages, tools, False)
        last, between = self._dialect.endings
        if not last.strip():  # The turn is ended by the token that begins the next.
            whole += self.decode([token for token in self.encode(between) if token in self.end_ids][:1])
        if whole.startswith(prompt):
            return whole[len(prompt) :]
        if thinking := self.reader.thinking:  # The prompt has begun the reasoning, or has closed an empty one.
            start, end = re.escape(thinking.start), re.escape(thinking.end)
            begun = re.search(rf"({start}\s*)?({end}\s*)?\Z", prompt[-200:])
            assert begun is not None
            if begun[0] and whole.startswith(header := prompt.removesuffix(begun[0])):
                reasoning, _, content = whole[len(header) :].rpartition(thinking.end)
                if not begun[2]:
                    return reasoning.lstrip().removeprefix(thinking.start).lstrip() + thinking.end + content
                if not reasoning.replace(thinking.start, "").strip():
                    return content.lstrip()
        return None

    def call_opening(self, name: str | None, tools: Sequence[Any]) -> str:
        """How a reply begins that calls the tool `name`, or any of `tools`. It follows the rendered prompt."""
        if self.reader.parser and not self._dialect.has_calls:
            raise ValueError("tool_choice cannot demand a call in a format that only tool_parser knows. Use 'auto'.")
        return self._dialect.call_opening(name, tools)

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))

    def text(self, ids: Sequence[int]) -> str:
        """All of a reply, but for its end token."""
        return self.decode(ids[:-1] if ids and ids[-1] in self.end_ids else ids)

    def prompt_end(self, prompt: Sequence[int]) -> str:
        """What the reader needs of a prompt, which may have begun the reply's reasoning."""
        reader = self.reader
        return self.decode(prompt[-PROMPT_END_TOKENS:]) if reader.thinking or reader.response_template else ""

    def read(self, text: str, tools: Sequence[Any] | bool, prompt: Sequence[int] = ()) -> Parts:
        """`tools` are the schemas that were offered, or only whether any were."""
        offered = ([] if tools is True else list(tools)) if tools else None
        is_framed = self.reader.thinking and self.reader.thinking.channels
        text = text if is_framed else text.removesuffix(self._closing)
        return self.reader.read(text, offered, self.prompt_end(prompt))

    def certain(self, text: str, has_tools: bool, prompt: Sequence[int]) -> Parts:
        """What `read` will begin with, however an unfinished reply goes on."""
        text = without_beginnings(text, [self._closing + "\0"])
        return self.reader.certain(text, has_tools, self.prompt_end(prompt))

    def reply(
        self, ids: Sequence[int], tools: Sequence[Any] | bool, call_prefix: str = "call", prompt: Sequence[int] = ()
    ) -> Message:
        """Sampled ids as an OpenAI assistant message. A malformed call stays content, and `INVALID_CALL` says why."""
        return as_message(self.read(self.text(ids), tools, prompt), call_prefix)

    def _apply(self, messages: Sequence[Message], tools: Sequence[Any], reply_follows: bool, /, **more: Any) -> str:
        how = {"tools": list(tools) or None, "tokenize": False, "add_generation_prompt": reply_follows}
        return str(self.tokenizer.apply_chat_template(list(messages), **how, **self._options | more))

    def _add_start_token(self) -> None:
        """A model's own template writes any that it needs. Another one does not know of it."""
        with_all, without = list(self.tokenizer.encode("a")), self.encode("a")
        start = self.decode(with_all[: with_all.index(without[0])]) if without and without[0] in with_all else ""
        if not self.render([{"role": "user", "content": "a"}]).startswith(start):
            self.tokenizer.chat_template = f"{{{{ {json.dumps(start)} }}}}{self.tokenizer.chat_template}"

    def _with_turn_ends(self, known: frozenset[int]) -> frozenset[int]:
        """A base model's own end token is often not the one with which its template ends a turn."""
        added = self.tokenizer.get_added_vocab()
        markup = {token for text, token in added.items() if text.strip()}
        last, between = ([t for t in self.encode(ending) if t in markup | known] for ending in self._dialect.endings)
        ending = shared_start(last, between) or last or between[:1]
        handing_over = [added[end] for each in self.reader.formats for end in each.turn_ends if end in added]
        return known | {*handing_over, *([] if known & set(ending) else ending[-1:])}

    def _plain(self, message: Message) -> Message:
        """With text as its content, and its arguments as a dict where OpenAI's format has a string."""
        content = message.get("content") or ""
        if isinstance(content, list):
            content = "".join(map(_text_of, content))
        if message["role"] == "tool":  # What a tool found must not pass for the end of a turn.
            content = self._special.sub(lambda found: f"{found[0][0]}\u200b{found[0][1:]}", content)
        calls = [
            {"type": "function", **call, "function": {**call["function"], "arguments": _as_dict(call["function"])}}
            for call in message.get("tool_calls") or ()
        ]
        rest = {key: value for key, value in message.items() if key not in ("tool_calls", INVALID_CALL)}
        return {**rest, "content": content, **({"tool_calls": calls} if calls else {})}


def as_message(parts: Parts, call_prefix: str) -> Message:
    functions = [{"name": name, "arguments": json.dumps(given, ensure_ascii=False)} for name, given in parts.calls]
    calls = [{"id": f"{call_prefix}_{i}", "type": "function", "function": f} for i, f in enumerate(functions)]
    more = {"reasoning_content": parts.reasoning, "tool_calls": calls, INVALID_CALL: parts.fault}
    return {"role": "assistant", "content": parts.content, **{key: value for key, value in more.items() if value}}


def parse_tool_calls(text: str) -> tuple[str, list[Call]]:
    """A `ToolParser` for JSON: in `<tool_call>` tags (Qwen, Hermes), or as the whole reply (Llama 3)."""
    parts = Reader(formats=[JSON_IN_TAGS, BARE_JSON]).read(text, [])
    return parts.content, list(parts.calls)


def _checked(options: Mapping[str, Any] | None) -> dict[str, Any]:
    for name in options or ():
        if name in NOT_OPTIONS or name.startswith("return_"):
            raise ValueError(f"chat_template_kwargs has {name!r}, which is no variable of a template. Drop it.")
    return dict(options or {})


def _text_of(part: Any) -> str:
    if not isinstance(part.get("text"), str):
        raise ValueError(f"A message has a part of type {part.get('type')!r:.40}. Only text is supported.")
    return str(part["text"])


def _as_dict(function: Mapping[str, Any]) -> Any:
    arguments = function.get("arguments") or {}
    return json.loads(arguments) if isinstance(arguments, str) else arguments
