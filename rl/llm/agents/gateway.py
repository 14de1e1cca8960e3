"""The server on loopback at which each episode has a base URL of its own."""

import asyncio
import json
import logging
import secrets
import time
from collections.abc import Coroutine, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from fastapi import HTTPException, Request
from starlette.responses import JSONResponse, Response

from rl.llm.agents.calls import BadCall, CallLog
from rl.llm.agents.chat_completions import complete
from rl.llm.agents.responses import ResponseBody, respond
from rl.llm.remote.settings import ServerSettings
from rl.llm.server.bodies import ChatBody
from rl.llm.server.hosting import error_body, listen, make_app, read_body, serving
from rl.llm.tasks.env import Message

logger = logging.getLogger(__name__)
MODEL = "policy"
# The secret in an episode's URL is its key, and `concurrency` and `max_turns` bound its requests.
SETTINGS = ServerSettings(port=0, api_key_env="", max_queue=1 << 20, max_request_bytes=64 << 20)
RUN_DECIDES = ("temperature", "top_p", "top_k", "seed")


class Endpoint:
    """One episode's place on the server. Its calls run on the event loop that it was made on."""

    def __init__(self, base_url: str, log: CallLog) -> None:
        self.base_url, self.log, self.loop = base_url, log, asyncio.get_running_loop()
        self.responses: dict[str, list[Message]] = {}
        self._under_way: set[asyncio.Task[Any]] = set()
        self._last_answer, self._is_over = time.monotonic(), False

    @property
    def idle_s(self) -> float:
        """How long the agent has gone without an answer, and without waiting for one."""
        return 0.0 if self._under_way else time.monotonic() - self._last_answer

    async def run(self, work: Coroutine[Any, Any, Any]) -> Any:
        """None if the episode ends first."""
        self._under_way.add(task := asyncio.create_task(work))
        if self._is_over:
            task.cancel()
        await asyncio.wait([task])
        self._under_way.discard(task)
        if task.cancelled():
            return None
        result = task.result()
        self._last_answer = time.monotonic()
        return result

    def end(self) -> None:
        self._is_over = True
        for task in self._under_way:
            task.cancel()


class Gateway:
    """It serves from a thread, until `close`."""

    def __init__(self) -> None:
        self._endpoints: dict[str, Endpoint] = {}
        self._warned: set[str] = set()
        app = make_app(SETTINGS)
        app.add_route("/{secret}/v1/{route:path}", self._serve, ["GET", "POST"])
        self._exits = ExitStack()
        self._url = self._exits.enter_context(serving(app, listen(SETTINGS)))

    @contextmanager
    def endpoint(self, log: CallLog) -> Iterator[Endpoint]:
        secret = secrets.token_urlsafe(16)
        self._endpoints[secret] = endpoint = Endpoint(f"{self._url}/{secret}/v1", log)
        try:
            yield endpoint
        finally:
            self._endpoints.pop(secret).end()

    def close(self) -> None:
        self._exits.close()

    async def _serve(self, request: Request) -> Response:
        over, route = HTTPException(404, "The episode of this base_url is over."), request.path_params["route"]
        if route == "models":
            model = {"id": MODEL, "object": "model", "created": 0, "owned_by": "rl"}
            return JSONResponse({"object": "list", "data": [model]})
        if route not in ("chat/completions", "responses"):
            raise HTTPException(404, f"An episode serves chat/completions, responses and models, not {route!r:.80}.")
        body: Any = await read_body(request, ResponseBody if route == "responses" else ChatBody)
        if not (endpoint := self._endpoints.get(request.path_params["secret"])):
            raise over
        self._warn_of_overruled(body.model_fields_set)
        log = endpoint.log
        work = respond(log, body, endpoint.responses) if route == "responses" else complete(log, body)
        try:
            reply = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(endpoint.run(work), endpoint.loop))
        except BadCall as error:
            return JSONResponse({"error": {**error_body(400, str(error))["error"], "code": error.code}}, 400)
        except Exception as error:
            raise HTTPException(500, f"The generator failed: {error!r}", {"x-should-retry": "false"}) from None
        if reply is None:
            raise over
        if isinstance(reply, dict):
            return JSONResponse(reply)
        events = "".join(f"data: {data}\n\n" for data in [*map(json.dumps, reply), "[DONE]"])
        return Response(events, media_type="text/event-stream")

    def _warn_of_overruled(self, given: set[str]) -> None:
        for name in given.intersection(RUN_DECIDES) - self._warned:
            self._warned.add(name)
            logger.warning("An agent asks for its own %s. The run's is used, since the loss depends on it.", name)
