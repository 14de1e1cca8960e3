"""The HTTP server that external simulators call."""

import hmac
import json
import logging
import socket
import socketserver
import sys
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from gymnasium import Space

from rl.env.external import messages
from rl.env.external.episodes import Episodes, Refusal

logger = logging.getLogger(__name__)
VERSION = 1
REPLY_TIMEOUT_S = 20.0  # A request that has waited this long gets a 503, and is sent again.
IDLE_TIMEOUT_S = 60.0


class Server(socketserver.ThreadingTCPServer):
    """A thread for each connection, of which there are at most `max_connections`."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 256

    def __init__(
        self,
        address: tuple[str, int],
        key: str | None,
        spaces: tuple[Space, Space],
        episodes: Episodes,
        max_connections: int,
    ) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self.key, self.spaces, self.episodes = key, spaces, episodes
        self.largest_body, self._max_connections = messages.largest_body(spaces[0]), max_connections
        self._connections: set[Any] = set()
        super().__init__(address, _Handler)
        threading.Thread(target=self.serve_forever, args=(0.05,), name="rl-external-env", daemon=True).start()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        self._connections.add(request)
        return len(self._connections) <= self._max_connections

    def shutdown_request(self, request: Any) -> None:
        self._connections.discard(request)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        level = logging.DEBUG if isinstance(sys.exception(), OSError) else logging.ERROR  # Simulators do vanish.
        logger.log(level, "A request from %s could not be answered.", client_address, exc_info=True)

    def stop(self) -> None:
        self.shutdown()
        self.server_close()
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RD)  # A reply that is under way still goes out.


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version, timeout, disable_nagle_algorithm = "HTTP/1.1", IDLE_TIMEOUT_S, True

    def do_GET(self) -> None:
        self._has_unread_body = self.command == "POST"
        try:
            self._authorize()
            status, body = HTTPStatus.OK, self._route()
        except Refusal as refusal:
            status, body = refusal.status, {"error": str(refusal), "field": refusal.field}
        payload = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(payload)))
        if self._has_unread_body:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(payload)

    do_POST = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        logger.debug(format, *args)

    def _authorize(self) -> None:
        given = self.headers.get("Authorization", "").encode("latin-1", "replace")
        if self.server.key and not hmac.compare_digest(given, f"Bearer {self.server.key}".encode()):
            raise Refusal(HTTPStatus.UNAUTHORIZED, "Send the key in the header 'Authorization: Bearer KEY'.")

    def _route(self) -> dict[str, Any]:
        server = self.server
        if (self.command, self.path) == ("GET", f"/v{VERSION}/spaces"):
            observation_space, action_space = map(messages.described, server.spaces)
            return {"observation": observation_space, "action": action_space, "max_body_bytes": server.largest_body}
        if (self.command, self.path) != ("POST", f"/v{VERSION}/step"):
            raise Refusal(HTTPStatus.NOT_FOUND, f"The routes are POST /v{VERSION}/step and GET /v{VERSION}/spaces.")
        reply = server.episodes.submit(messages.read_step(self._body(), *server.spaces))
        try:
            return {"action": None if (action := reply.result(REPLY_TIMEOUT_S)) is None else messages.plain(action)}
        except TimeoutError:
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "Nothing is sampling now. Send this again.") from None

    def _body(self) -> bytes:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or len(length) > 18:
            raise Refusal(HTTPStatus.LENGTH_REQUIRED, "Send the header Content-Length.")
        if int(length) > self.server.largest_body:
            raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"A body may have {self.server.largest_body} bytes.")
        body, self._has_unread_body = self.rfile.read(int(length)), False
        if self.headers.get_content_type() != "application/json":  # A web page cannot send that to another origin.
            raise Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Send the header 'Content-Type: application/json'.")
        return body
