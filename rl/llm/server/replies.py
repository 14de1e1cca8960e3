"""Choices in the shapes of OpenAI's two APIs, whole and as a stream of events."""

import asyncio
import itertools
import json
import time
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

from starlette.exceptions import HTTPException

from rl.llm.server.bodies import ChatBody, CompletionBody
from rl.llm.server.choices import Choice, Piece
from rl.llm.server.hosting import error_body

LOWEST_LOGPROB = -9999.0  # JSON has no -inf.


class Reply:
    """The answer to one request. `spell` gives a token's text."""

    def __init__(
        self,
        body: ChatBody | CompletionBody,
        choices: Sequence[Choice],
        news: asyncio.Event,
        model: str,
        spell: Callable[[int], str],
    ) -> None:
        self._body, self._choices, self._news, self._spell = body, choices, news, spell
        self._is_chat, self._offsets = isinstance(body, ChatBody), [0] * len(choices)
        kind = f"chat.completion{'.chunk' * body.stream}" if self._is_chat else "text_completion"
        number = f"{'chat' * self._is_chat}cmpl-{uuid.uuid4().hex}"
        self._head = {"id": number, "object": kind, "created": int(time.time()), "model": model}

    async def whole(self) -> dict[str, Any]:
        choices = [choice async for choice in self._pieces()]
        return {**self._head, "choices": sorted(choices, key=lambda choice: choice["index"]), "usage": self._usage()}

    async def events(self) -> AsyncIterator[str]:
        try:
            async for choice in self._pieces():
                yield _event({**self._head, "choices": [choice]})
            if self._body.stream_options.include_usage:
                yield _event({**self._head, "choices": [], "usage": self._usage()})
        except HTTPException as error:  # The status has been sent.
            yield _event(error_body(error.status_code, error.detail))
        except Exception as error:
            yield _event(error_body(500, repr(error)))
        yield "data: [DONE]\n\n"

    def cancel(self) -> None:
        for choice in self._choices:
            choice.job.cancel()

    async def _pieces(self) -> AsyncIterator[dict[str, Any]]:
        try:
            while not all(choice.is_over for choice in self._choices):
                await self._news.wait()
                self._news.clear()
                for index, choice in enumerate(self._choices):
                    if piece := choice.take():
                        yield self._shaped(index, piece)
        finally:
            self.cancel()

    def _shaped(self, index: int, piece: Piece) -> dict[str, Any]:
        shaped: dict[str, Any] = {"index": index, "finish_reason": piece.finish, "logprobs": None}
        shaped |= self._as_message(piece) if self._is_chat else self._as_text(index, piece)
        if self._body.return_token_ids:
            shaped["token_ids"] = [token.token for token in piece.tokens]
            shaped["weight_versions"] = [token.version for token in piece.tokens]
            shaped["prompt_token_ids"] = self._choices[index].request.prompt if piece.is_first else None
        return shaped

    def _as_message(self, piece: Piece) -> dict[str, Any]:
        def entry(token: int, logprob: float) -> dict[str, Any]:
            text = self._spell(token)
            encoded = None if "\ufffd" in text else list(text.encode())
            return {"token": text, "logprob": max(logprob, LOWEST_LOGPROB), "bytes": encoded}

        message: dict[str, Any] = {"role": "assistant"} if piece.is_first else {}
        message["content"] = piece.text or (None if piece.tool_calls else "")
        message |= {"reasoning_content": piece.reasoning} if piece.reasoning else {}
        shaped: dict[str, Any] = {"delta" if self._body.stream else "message": message}
        if calls := piece.tool_calls:
            message["tool_calls"] = [{"index": n, **c} for n, c in enumerate(calls)] if self._body.stream else calls
            shaped["finish_reason"] = "length" if piece.finish == "length" else "tool_calls"
        if self._body.logprobs:
            entries = [
                {**entry(token.token, token.logprob), "top_logprobs": list(itertools.starmap(entry, token.top))}
                for token in piece.tokens
            ]
            shaped["logprobs"] = {"content": entries}
        return shaped

    def _as_text(self, index: int, piece: Piece) -> dict[str, Any]:
        if self._body.logprobs is None:
            return {"text": piece.text}
        texts = [self._spell(token.token) for token in piece.tokens]
        *offsets, self._offsets[index] = itertools.accumulate(map(len, texts), initial=self._offsets[index])
        # Where two tokens are spelt alike, the likelier one stays.
        tops = [{self._spell(t): max(p, LOWEST_LOGPROB) for t, p in token.top[::-1]} for token in piece.tokens]
        logprobs = [max(token.logprob, LOWEST_LOGPROB) for token in piece.tokens]
        described = {"tokens": texts, "token_logprobs": logprobs, "top_logprobs": tops, "text_offset": offsets}
        return {"text": piece.text, "logprobs": described}

    def _usage(self) -> dict[str, int]:
        given = sum(len(choice.request.prompt) for choice in self._choices[:: self._body.n])
        sampled = sum(choice.num_tokens for choice in self._choices)
        return {"prompt_tokens": given, "completion_tokens": sampled, "total_tokens": given + sampled}


def _event(data: Any) -> str:
    return f"data: {json.dumps(data)}\n\n"
