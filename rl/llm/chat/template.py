"""Messages to text and ids, and a reply back to a message."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from rl.llm.model import pretrained
from rl.llm.tasks.env import Message

# From a reply's text to its plain content, and each tool call's name and arguments.
ToolParser = Callable[[str], tuple[str, list[tuple[str, dict[str, Any]]]]]
PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ message.role }}:\n{{ message.content }}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:\n{% endif %}"
)
TOOL_INSTRUCTIONS = 'Tools:\n{}\nTo use one, write <tool_call>{{"name": ..., "arguments": {{...}}}}</tool_call>.'


class Chat:
    """A model's tokenizer and chat template. A template that knows no tools gets them as text."""

    def __init__(self, model: str, chat_template: str | None = None, tool_parser: ToolParser | None = None) -> None:
        self.tokenizer = tokenizer = pretrained.load_tokenizer(model)
        tokenizer.chat_template = chat_template or tokenizer.chat_template or PLAIN_TEMPLATE
        self.end_ids = pretrained.end_ids(model, tokenizer)
        config = pretrained.load_config(model).get_text_config()
        self.vocabulary: int = config.vocab_size
        self._context_length: int | None = getattr(config, "max_position_embeddings", None)
        self._parse = tool_parser or parse_tool_calls
        self._knows_tools = "tools" in tokenizer.get_chat_template(tools=[{}])
        special = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        self._special = re.compile("|".join(map(re.escape, special)) or "(?!)")

    def longest(self, max_total_len: int) -> int:
        """The most tokens in a conversation: that setting, or the model's context if it is shorter."""
        return min(max_total_len, self._context_length or max_total_len)

    def render(self, messages: Sequence[Message], tools: Sequence[Any] = (), reply_follows: bool = True) -> str:
        messages = [self._for_template(message) for message in messages]
        if not self._knows_tools:
            messages, tools = _tools_as_text(messages, tools), ()
        text = self.tokenizer.apply_chat_template(
            messages, tools=list(tools) or None, tokenize=False, add_generation_prompt=reply_follows
        )
        return str(text)

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))

    def reply(self, ids: Sequence[int], has_tools: bool, call_prefix: str = "call") -> Message:
        """Sampled ids as an OpenAI assistant message. Text that does not parse as a tool call is plain content."""
        text = self.decode(ids[:-1] if ids and ids[-1] in self.end_ids else ids)
        content, calls = self._parse(text) if has_tools else (text, [])
        if not calls:
            return {"role": "assistant", "content": text}
        functions = [{"name": name, "arguments": json.dumps(given, ensure_ascii=False)} for name, given in calls]
        tool_calls = [{"id": f"{call_prefix}_{i}", "type": "function", "function": f} for i, f in enumerate(functions)]
        return {"role": "assistant", "content": content, "tool_calls": tool_calls}

    def _for_template(self, message: Message) -> Message:
        """Templates want text as content, and arguments as a dict where OpenAI's format has a string."""
        content = message.get("content") or ""
        if isinstance(content, list):
            content = "".join(part["text"] for part in content)
        if message["role"] == "tool":  # What a tool found must not pass for the end of a turn.
            content = self._special.sub(lambda found: f"{found[0][0]}\u200b{found[0][1:]}", content)
        calls = [
            {**call, "function": {**call["function"], "arguments": _as_dict(call["function"]["arguments"])}}
            for call in message.get("tool_calls") or ()
        ]
        rest = {key: value for key, value in message.items() if key != "tool_calls"}
        return {**rest, "content": content, **({"tool_calls": calls} if calls else {})}


def parse_tool_calls(text: str) -> tuple[str, list[tuple[str, dict[str, Any]]]]:
    """Calls written as JSON: in `<tool_call>` tags (Qwen, Hermes), or as the whole reply (Llama 3)."""
    calls = []

    def take(found: re.Match[str]) -> str:
        try:
            call = json.loads(found[1])
            name, arguments = call["name"], call.get("arguments", call.get("parameters"))
        except (ValueError, TypeError, KeyError, RecursionError):
            return found[0]
        if not (isinstance(name, str) and isinstance(arguments, dict)):
            return found[0]
        calls.append((name, arguments))
        return ""

    pattern = r"<tool_call>(.*?)</tool_call>" if "<tool_call>" in text else r"\A(?:<\|python_tag\|>)?\s*(\{.*\})\s*\Z"
    return re.sub(pattern, take, text, flags=re.DOTALL).rstrip("\n"), calls


def _as_dict(arguments: Any) -> Any:
    return json.loads(arguments) if isinstance(arguments, str) else arguments


def _tools_as_text(messages: Sequence[Message], tools: Sequence[Any]) -> list[Message]:
    plain = []
    for message in messages:
        role, content = message["role"], message["content"]
        for call in message.get("tool_calls", ()):
            written = {"name": call["function"]["name"], "arguments": call["function"]["arguments"]}
            content += f"<tool_call>{json.dumps(written, ensure_ascii=False)}</tool_call>"
        if role == "tool":
            role, content = "user", f"<tool_response>{content}</tool_response>"
        plain.append({**{k: v for k, v in message.items() if k != "tool_calls"}, "role": role, "content": content})
    if tools:
        listing = "\n".join(json.dumps(tool.get("function", tool), ensure_ascii=False) for tool in tools)
        before = plain.pop(0)["content"] + "\n\n" if plain[0]["role"] == "system" else ""
        plain.insert(0, {"role": "system", "content": before + TOOL_INSTRUCTIONS.format(listing)})
    return plain
