"""OpenAI's routes over an embedded generator, and one that loads a version of the weights."""

import asyncio
import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fastapi import FastAPI, HTTPException
from fastapi import Request as HTTPRequest
from starlette.responses import JSONResponse, Response, StreamingResponse

from rl.core.rl_module.spec import Blueprint
from rl.llm.chat.dialect import TEMPLATE_ERRORS
from rl.llm.chat.template import Chat
from rl.llm.generation.generator import EmbeddedGenerator
from rl.llm.generation.sampling import Request
from rl.llm.remote.settings import ServerSettings
from rl.llm.remote.shared_folder import SharedFolder
from rl.llm.server.bodies import ChatBody, CompletionBody, WeightsBody
from rl.llm.server.choices import Choice, Reading
from rl.llm.server.hosting import HEALTH, make_app, queue_is_full, read_body
from rl.llm.server.replies import Reply
from rl.weights import MissingWeights

LONG_TEXT = 20_000  # More characters than this are tokenised off the event loop.


@dataclass(kw_only=True)
class Inference:
    """The routes' state. `queued` counts the replies that are waiting or being sampled."""

    generator: EmbeddedGenerator
    chat: Chat
    blueprint: Blueprint
    folder: SharedFolder | None
    settings: ServerSettings
    max_total_len: int
    version: int = 0
    queued: int = 0

    def __post_init__(self) -> None:
        self.name: str = self.settings.name or self.blueprint.model_config["model"]
        self._started = int(time.time())
        self._spell = functools.cache(lambda token: self.chat.decode([token]))
        self._longest_token = max(map(len, self.chat.tokenizer.get_vocab()))

    def app(self) -> FastAPI:
        app = make_app(self.settings)
        app.add_route(HEALTH, self._health)
        app.add_route("/v1/models", self._models)
        app.add_route("/v1/models/{name:path}", self._models)
        app.add_route("/v1/completions", self._complete, ["POST"])
        app.add_route("/v1/chat/completions", self._chat, ["POST"])
        app.add_route("/v1/weights", self._weights, ["POST"])
        return app

    async def load(self, version: int) -> None:
        """Replies under way go on under the new weights."""
        if version != self.version:
            if self.folder is None:
                raise MissingWeights("This server has no folder of weights. Start it with checkpointing.save_path.")
            await self.generator.load(self.folder.weights(version, self.blueprint), version)
            self.version = version

    async def _health(self, request: HTTPRequest) -> Response:
        return JSONResponse({"status": "ok", "version": self.version, "queued": self.queued})

    async def _models(self, request: HTTPRequest) -> Response:
        self._require_model(request.path_params.get("name"))
        model = {"id": self.name, "object": "model", "created": self._started, "owned_by": "rl"}
        model["max_model_len"] = self.max_total_len
        return JSONResponse(model if request.path_params else {"object": "list", "data": [model]})

    async def _weights(self, request: HTTPRequest) -> Response:
        body = await read_body(request, WeightsBody)
        self._require_model(body.model)
        try:
            await self.load(body.version)
        except ValueError as error:
            raise HTTPException(404 if isinstance(error, MissingWeights) else 409, str(error)) from None
        return JSONResponse({"version": body.version})

    async def _complete(self, request: HTTPRequest) -> Response:
        body = await read_body(request, CompletionBody)
        self._admit(body, len(body.prompts()))
        encode = functools.partial(self.chat.tokenizer.encode, verbose=False)  # With any start token.
        prompts = [await self._ids(encode, one) if isinstance(one, str) else one for one in body.prompts()]
        reading = Reading(stops=body.stop, streams=body.stream, continues_prompt=True)
        return await self._answer(request, body, prompts, body.max_tokens, body.logprobs or 0, reading)

    async def _chat(self, request: HTTPRequest) -> Response:
        body = await read_body(request, ChatBody)
        self._admit(body, 1)
        if body.top_logprobs and not body.logprobs:
            raise HTTPException(400, "top_logprobs needs logprobs=true.")
        tools = [tool.model_dump() for tool in body.tools if body.tool_choice != "none"]
        if tools and (unread := self.chat.why_calls_are_unread):
            raise HTTPException(400, unread)
        name = None if isinstance(body.tool_choice, str) else body.tool_choice.function.name
        try:
            opening = (
                self.chat.encode(self.chat.call_opening(name, tools)) if name or body.tool_choice == "required" else []
            )
        except ValueError as error:
            raise HTTPException(400, str(error)) from None
        try:
            text = self.chat.render(
                [message.plain() for message in body.messages], tools, options=body.chat_template_kwargs
            )
            text.encode()  # A tool call's JSON can spell half of a character.
        except (*TEMPLATE_ERRORS, RecursionError) as error:
            raise HTTPException(400, f"The model's chat template refuses these messages: {error!a:.300}") from None
        reading = Reading(
            stops=body.stop,
            streams=body.stream,
            tools=tools,
            opening=opening,
            most_calls=None if body.parallel_tool_calls else 1,
        )
        prompt, most = await self._ids(self.chat.encode, text), body.max_completion_tokens or body.max_tokens
        return await self._answer(request, body, [prompt + opening], most, body.top_logprobs, reading)

    async def _answer(
        self,
        request: HTTPRequest,
        body: ChatBody | CompletionBody,
        prompts: Sequence[list[int]],
        max_tokens: int | None,
        top_logprobs: int,
        reading: Reading,
    ) -> Response:
        for prompt in prompts:
            if len(prompt) + (max_tokens or 1) > self.max_total_len:
                raise self._too_long(f"{len(prompt)} tokens of prompt and {max_tokens or 1} of reply")
            if not prompt or min(prompt) < 0 or max(prompt) >= self.chat.vocabulary:
                raise HTTPException(
                    400, f"A prompt needs at least one token, each from 0 to {self.chat.vocabulary - 1}."
                )
        self._admit(body, len(prompts))  # Others may have come while the text was tokenised.
        options: dict[str, Any] = {"temperature": body.temperature, "top_p": body.top_p, "top_logprobs": top_logprobs}
        options["stop"] = () if reading.continues_prompt else self.chat.stop
        news, choices = asyncio.Event(), []
        for prompt in prompts:
            for number in range(body.n):
                seed = None if body.seed is None else body.seed + number
                most, top_k = max_tokens or self.max_total_len - len(prompt), max(body.top_k, 0) or None
                asked = Request(prompt=prompt, max_tokens=most, top_k=top_k, seed=seed, **options)
                choices.append(Choice(self.generator, self.chat, asked, reading, news))
                choices[-1].job.add_done_callback(self._leave)
                self.queued += 1
        reply = Reply(body, choices, news, self.name, self._spell)
        if body.stream:
            return StreamingResponse(reply.events(), media_type="text/event-stream")
        # With the body read, all that can still arrive is word that the client has left.
        whole, left = asyncio.create_task(reply.whole()), asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([whole, left], return_when=asyncio.FIRST_COMPLETED)
            return JSONResponse(whole.result()) if whole.done() else Response(status_code=499)
        finally:
            for unwanted in (whole, left, reply):
                unwanted.cancel()

    def _admit(self, body: ChatBody | CompletionBody, prompts: int) -> None:
        self._require_model(body.model)
        if prompts * body.n > self.settings.max_queue:
            raise HTTPException(400, f"It asks for more replies than server.max_queue={self.settings.max_queue}.")
        if prompts * body.n + self.queued > self.settings.max_queue:
            raise queue_is_full(self.settings)

    def _leave(self, job: Any) -> None:
        self.queued -= 1

    async def _ids(self, encode: Callable[[str], list[int]], text: str) -> list[int]:
        if len(text) > self.max_total_len * self._longest_token:
            raise self._too_long(f"{len(text)} characters of prompt")
        return await asyncio.to_thread(encode, text) if len(text) > LONG_TEXT else encode(text)

    def _too_long(self, asked: str) -> HTTPException:
        return HTTPException(
            400, f"The maximum context length is {self.max_total_len} tokens, and it asks for {asked}."
        )

    def _require_model(self, name: str | None) -> None:
        if name not in (None, self.name):
            raise HTTPException(404, f"There is no model {name!r:.80} here. This server has {self.name!r}.")
