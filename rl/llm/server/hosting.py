"""What both servers share: the address, the key, the limits on a request, and the shape of an error."""

import asyncio
import hmac
import ipaddress
import os
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import pydantic
import uvicorn
from fastapi import FastAPI, Request
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from rl.llm.remote.settings import ServerSettings

Body = TypeVar("Body", bound=pydantic.BaseModel)
HEALTH = "/health"
BODY_TIMEOUT_S, GRACE_S = 30, 10
SPARE_REQUESTS = 16  # Beyond max_queue, so that a full queue shuts out neither new weights nor a cancellation.


def make_app(settings: ServerSettings, **options: Any) -> FastAPI:
    """An app without routes. They read their bodies with `read_body`, and refuse with an `HTTPException`."""
    app = FastAPI(openapi_url=None, **options)
    app.add_middleware(_Guard, settings=settings)
    app.add_exception_handler(HTTPException, lambda _, error: _refusal(error))
    app.add_exception_handler(Exception, lambda _, error: _refusal(HTTPException(500, repr(error))))
    app.state.max_request_bytes = settings.max_request_bytes
    return app


async def read_body(request: Request, shape: type[Body]) -> Body:
    limit, body = request.app.state.max_request_bytes, bytearray()
    too_large = HTTPException(413, f"The request is larger than server.max_request_bytes={limit}.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    try:
        async with asyncio.timeout(BODY_TIMEOUT_S):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise too_large
        return shape.model_validate_json(body)
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"The request's body did not arrive within {BODY_TIMEOUT_S} seconds.") from None
    except pydantic.ValidationError as error:
        faults = [f"{'.'.join(map(str, f['loc'])) or 'The body':.80}: {f['msg']}" for f in error.errors()[:4]]
        raise HTTPException(400, "; ".join(faults)) from None


def queue_is_full(settings: ServerSettings) -> HTTPException:
    return HTTPException(429, f"The server is at server.max_queue={settings.max_queue}.", {"Retry-After": "1"})


def error_body(status: int, message: str) -> Mapping[str, Any]:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": status}}


def listen(settings: ServerSettings) -> socket.socket:
    """Take the address. Without a key, only one that no other machine can reach."""
    place = f"server.host={settings.host!r}, server.port={settings.port}"
    try:
        found = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0])
        if not (ipaddress.ip_address(address[0]).is_loopback or os.environ.get(settings.api_key_env)):
            raise ValueError(
                f"Other machines can reach server.host={settings.host!r}, so it needs an API key. "
                f"Put one into the environment variable {settings.api_key_env}, or serve on 127.0.0.1."
            )
        listener = socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        raise OSError(f"Cannot listen on {place}: {error.strerror}. Choose another address.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each reply's body waits for an ACK.
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextmanager
def serving(app: ASGIApp, listener: socket.socket) -> Iterator[str]:
    """Serve from a thread, at the URL that it yields. On leaving, replies under way get `GRACE_S` to end."""
    options: dict[str, Any] = {"log_config": None, "access_log": False, "ws": "none"}
    server = uvicorn.Server(uvicorn.Config(app, timeout_graceful_shutdown=GRACE_S, **options))
    thread = threading.Thread(target=server.run, args=[[listener]], name="http", daemon=True)
    with listener:
        thread.start()
        try:
            yield url_of(listener)
        finally:
            while not server.started and thread.is_alive():  # One that is stopped sooner never closes its socket.
                thread.join(0.01)
            server.should_exit = True
            thread.join(2 * GRACE_S)


class _Guard:
    """Refuses a request from its headers alone."""

    def __init__(self, app: ASGIApp, settings: ServerSettings) -> None:
        self._app, self._settings, self._open = app, settings, 0
        self._key = os.fsencode(os.environ.get(settings.api_key_env, ""))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"] != HEALTH and (error := self._objection(Headers(scope=scope))):
            return await _refusal(error)(scope, receive, send)
        self._open += 1
        try:
            await self._app(scope, receive, send)
        finally:
            self._open -= 1

    def _objection(self, headers: Headers) -> HTTPException | None:
        scheme, _, key = headers.get("authorization", "").partition(" ")
        if self._key and not (scheme.lower() == "bearer" and hmac.compare_digest(key.encode("latin-1"), self._key)):
            return HTTPException(401, "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY'.")
        if not self._key and "origin" in headers:  # Any page in the user's browser can reach 127.0.0.1.
            return HTTPException(403, "A server without an API key takes no requests from web pages.")
        return queue_is_full(self._settings) if self._open > self._settings.max_queue + SPARE_REQUESTS else None


def _refusal(error: Any) -> JSONResponse:
    return JSONResponse(error_body(error.status_code, error.detail), error.status_code, error.headers)
