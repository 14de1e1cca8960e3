"""Written conversations as batches, for supervised training."""

from collections.abc import Mapping
from typing import Any

from rl.data.samples import Samples
from rl.llm.chat.template import Chat
from rl.llm.rollout.conversation import Transcript
from rl.llm.rollout.rollout import Rollout
from rl.llm.rollout.source import TextSource
from rl.llm.tasks.env import checked_messages
from rl.llm.tasks.rows import read_rows, require_text
from rl.llm.tasks.task import shuffled_index
from rl.llm.tasks.tools import tool_schema


class ChatData(TextSource):
    """Each assistant turn is tokenised after the very context that a generator would give it."""

    def __init__(self, chat: Chat, data: Any, max_total_len: int, seed: int) -> None:
        super().__init__(chat)
        self._rows, self._max_total_len, self._seed, self._position = read_rows(data, "data"), max_total_len, seed, 0
        for place, row in self._rows:
            self._check(place, row)

    def sample(self, conversations: int) -> Samples:
        return self._as_samples([self._as_rollout(place, row) for place, row in self._next_rows(conversations)])

    def reduce_metrics(self) -> dict[str, Any]:
        return {"epochs": self._position / len(self._rows), "num_env_steps_sampled_lifetime": self.env_steps_lifetime}

    def get_state(self) -> dict[str, Any]:
        return {"env_steps": self.env_steps_lifetime, "seed": self._seed, "position": self._position}

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.env_steps_lifetime, self._seed, self._position = state["env_steps"], state["seed"], state["position"]

    def _check(self, place: str, row: Any) -> None:
        _parts(place, row)

    def _next_rows(self, count: int) -> list[tuple[str, Any]]:
        first, self._position = self._position, self._position + count
        return [self._rows[shuffled_index(self._seed, len(self._rows), nth)] for nth in range(first, self._position)]

    def _as_rollout(self, place: str, row: Any) -> Rollout:
        (messages, tools, first), chat = _parts(place, row), self.chat
        rollout, transcript = Rollout("sft", messages=messages), Transcript(chat, tools)
        for index, message in enumerate(messages):
            if message["role"] != "assistant" or index < first:
                continue
            prompt, text = transcript.prompt(messages[:index]), chat.written(messages[: index + 1], tools)
            if text is None:
                raise ValueError(
                    f"{place}: the chat template starts a written reply differently from one to be sampled, so "
                    "the reply's tokens cannot be told. Give rl_module(chat_template=...) one that does not."
                )
            reply = chat.encode(text)
            ends = [at for at, token in enumerate(reply) if token in chat.end_ids]
            reply = reply[: ends[0] + 1] if ends else reply  # What follows the end token is never sampled.
            if len(prompt) + len(reply) > self._max_total_len:
                raise ValueError(f"{place} has over max_total_len={self._max_total_len} tokens. Raise that, or cut it.")
            rollout.add_turn(prompt, reply, [0.0] * len(reply), [0] * len(reply))
            transcript.add_reply(reply)
        return rollout


def _parts(place: str, row: Any) -> tuple[list[dict[str, Any]], list[Any], int]:
    """A row's messages, its tool schemas, and how many of the messages are only its prompt."""
    row = row if isinstance(row, Mapping) else {"messages": row}
    require_text(place, row)
    messages, first = row.get("messages"), 0
    if messages is None and "prompt" in row and "completion" in row:
        first = len(row["prompt"]) if isinstance(row["prompt"], list) else 1
        halves = [("user", row["prompt"]), ("assistant", row["completion"])]
        messages = [
            m for role, half in halves for m in (half if isinstance(half, list) else [{"role": role, "content": half}])
        ]
    messages = checked_messages(messages, f"{place} needs a prompt and a completion, or messages, which")
    roles = [message["role"] for message in messages]
    if "assistant" not in roles[first:] or roles[0] == "assistant":
        raise ValueError(f"{place} has nothing to learn. It needs an assistant message, after some other message.")
    return messages, [tool_schema(tool) for tool in row.get("tools") or ()], first
