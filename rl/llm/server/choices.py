"""One reply while it is being sampled: its tokens, and as much of its text as is certain."""

import asyncio
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from starlette.exceptions import HTTPException

from rl.llm.chat.reading import Parts, without_beginnings
from rl.llm.chat.template import Chat, as_message
from rl.llm.generation.engine import Token
from rl.llm.generation.generator import EmbeddedGenerator
from rl.llm.generation.sampling import Request


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How tokens become a reply. With `streams`, text is handed out before the end.

    `opening` is the start of a tool call that ends the prompt, so that the reply has to go on with it.
    """

    stops: Sequence[str] = ()
    streams: bool = False
    continues_prompt: bool = False
    tools: Sequence[Any] = ()
    opening: Sequence[int] = ()
    most_calls: int | None = None


@dataclass
class Piece:
    """What is new in a choice. Its last piece has a `finish`, and any tool calls."""

    text: str
    tokens: list[Token]
    is_first: bool
    finish: str | None = None
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    reasoning: str = ""


class Choice:
    """It starts at once, and sets `news` when `take` may have something."""

    def __init__(
        self, generator: EmbeddedGenerator, chat: Chat, request: Request, reading: Reading, news: asyncio.Event
    ) -> None:
        self.request, self._chat, self._reading = request, chat, reading
        self._tokens: list[Token] = []
        self._text_given, self._tokens_seen, self.num_tokens, self.is_over = 0, 0, 0, False
        self._reasoning_given, self._prompt = 0, request.prompt[: len(request.prompt) - len(reading.opening)]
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
        parts = self._parsed(text) if finish else self._certain(text)
        calls = as_message(parts, f"call_{uuid.uuid4().hex[:16]}").get("tool_calls", [])[: reading.most_calls]
        text, thought = parts.content, parts.reasoning[self._reasoning_given :]
        piece = Piece(text[self._text_given :], tokens[self.num_tokens :], not self.num_tokens, finish, calls, thought)
        self._reasoning_given += len(thought)
        self._text_given, self.num_tokens, self.is_over = max(self._text_given, len(text)), len(tokens), bool(finish)
        return piece

    def _text(self, tokens: Sequence[Token]) -> str:
        # Some tokenizers drop a first token's leading space, so a continuation is decoded after a token of its prompt.
        lead = list(self.request.prompt[-1:]) if self._reading.continues_prompt else []
        ids = [token.token for token in tokens if token.token not in self._chat.end_ids]
        return self._chat.decode([*lead, *self._reading.opening, *ids])[len(self._chat.decode(lead)) if lead else 0 :]

    def _stop_in(self, text: str) -> int | None:
        return min((text.index(stop) for stop in self._reading.stops if stop in text), default=None)

    def _certain(self, text: str) -> Parts:
        """Without what later tokens may turn into another character, a stop or a tool call."""
        reading, text = self._reading, without_beginnings(text.rstrip("\ufffd"), self._reading.stops)
        if reading.continues_prompt or reading.opening:
            return Parts("" if reading.opening else text)
        return self._chat.certain(text, bool(reading.tools), self._prompt)

    def _parsed(self, text: str) -> Parts:
        reading = self._reading
        parts = Parts(text) if reading.continues_prompt else self._chat.read(text, reading.tools, self._prompt)
        if reading.opening and not parts.calls:
            raise HTTPException(
                400,
                f"tool_choice demands a call, and the model did not finish the one that was begun for it: "
                f"{parts.fault or 'it wrote none'}. Ask again, with more max_tokens if the reply was cut short.",
            )
        return parts
