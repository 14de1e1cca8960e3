"""One reply while it is being sampled: its tokens, and as much of its text as is certain."""

import asyncio
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from rl.llm.chat.template import Chat
from rl.llm.generation.engine import Token
from rl.llm.generation.generator import EmbeddedGenerator
from rl.llm.generation.sampling import Request

# How the calls begin that the default parser reads: anywhere in a reply, and as the whole of it.
CALL_TAG, WHOLE_CALLS = "<tool_call>", ("{", "<|python_tag|>")


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How tokens become a reply. With `streams`, text is handed out before the end."""

    stops: Sequence[str] = ()
    streams: bool = False
    continues_prompt: bool = False
    has_tools: bool = False
    has_own_parser: bool = False
    most_calls: int | None = None


@dataclass
class Piece:
    """What is new in a choice. Its last piece has a `finish`, and any tool calls."""

    text: str
    tokens: list[Token]
    is_first: bool
    finish: str | None = None
    tool_calls: list[dict[str, Any]] = field(default_factory=list)


class Choice:
    """It starts at once, and sets `news` when `take` may have something."""

    def __init__(
        self, generator: EmbeddedGenerator, chat: Chat, request: Request, reading: Reading, news: asyncio.Event
    ) -> None:
        self.request, self._chat, self._reading = request, chat, reading
        self._tokens: list[Token] = []
        self._text_given, self._tokens_seen, self.num_tokens, self.is_over = 0, 0, 0, False
        loop = asyncio.get_running_loop()

        def on_token(token: Token) -> None:
            self._tokens.append(token)
            if (reading.streams or reading.stops) and not news.is_set():
                loop.call_soon_threadsafe(news.set)

        self.job = asyncio.create_task(generator.generate([request], on_token))
        self.job.add_done_callback(lambda _: news.set())

    def take(self) -> Piece | None:
        """What has come since the last call. Without `streams`, that is nothing until it is all."""
        if self.job.done() and not self.is_over:
            self.job.result()
        if self.is_over or len(self._tokens) == self._tokens_seen:
            return None
        tokens, reading = self._tokens[:], self._reading
        self._tokens_seen = len(tokens)
        if not (tokens[-1].finish or reading.streams or reading.stops):
            return None
        text, finish = self._text(tokens), tokens[-1].finish
        if self._stop_in(text) is not None:  # Sampling has run ahead. The reply ends where the stop became whole.
            while len(tokens) > self.num_tokens + 1 and self._stop_in(shorter := self._text(tokens[:-1])) is not None:
                tokens, text = tokens[:-1], shorter
            text, finish = text[: self._stop_in(text)], "stop"
            self.job.cancel()
        if not (finish or reading.streams):
            return None
        text, calls = self._parsed(text) if finish else (self._certain(text), [])
        piece = Piece(text[self._text_given :], tokens[self.num_tokens :], not self.num_tokens, finish, calls)
        self._text_given, self.num_tokens, self.is_over = max(self._text_given, len(text)), len(tokens), bool(finish)
        return piece

    def _text(self, tokens: Sequence[Token]) -> str:
        # Some tokenizers drop a first token's leading space, so a continuation is decoded after a token of its prompt.
        lead = list(self.request.prompt[-1:]) if self._reading.continues_prompt else []
        ids = [token.token for token in tokens if token.finish != "stop"]
        return self._chat.decode(lead + ids)[len(self._chat.decode(lead)) if lead else 0 :]

    def _stop_in(self, text: str) -> int | None:
        return min((text.index(stop) for stop in self._reading.stops if stop in text), default=None)

    def _certain(self, text: str) -> str:
        """Without what later tokens may turn into another character, a stop or a tool call."""
        reading, text = self._reading, text.rstrip("\ufffd")
        if reading.has_tools:
            opening = text.lstrip()
            if reading.has_own_parser or any(call.startswith(opening[: len(call)]) for call in WHOLE_CALLS):
                return ""
            text = text.partition(CALL_TAG)[0]
        marks = [*reading.stops, *[CALL_TAG] * reading.has_tools]
        begun = max((n for mark in marks for n in range(len(mark)) if text.endswith(mark[:n])), default=0)
        return text[: len(text) - begun].rstrip("\n" * reading.has_tools)

    def _parsed(self, text: str) -> tuple[str, list[dict[str, Any]]]:
        if self._reading.has_tools:
            message = self._chat.reply(self._chat.encode(text), True, f"call_{uuid.uuid4().hex[:16]}")
            if "tool_calls" in message:
                return message["content"], message["tool_calls"][: self._reading.most_calls]
        return text, []
