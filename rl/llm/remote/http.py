"""JSON over HTTP, with deadlines and bounded retries. A call that may have changed something is never sent again."""

import asyncio
import contextlib
import functools
import logging
import os
import random
import time
from collections.abc import Collection
from typing import Any

import httpx

from rl.llm.remote.settings import API_KEY_ENV

logger = logging.getLogger(__name__)
CONNECT_TIMEOUT_S, FIRST_PAUSE_S, LONGEST_PAUSE_S, QUIET_S = 10.0, 0.05, 2.0, 5.0
BUSY, BROKEN = (429, 503), (500, 502, 504)
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout)
_tls = functools.cache(httpx.create_ssl_context)  # Making one takes far longer than a request.


class Refused(ValueError):
    """The server answered with an error."""

    def __init__(self, response: httpx.Response) -> None:
        said = response.text
        with contextlib.suppress(ValueError, LookupError, TypeError):
            said = response.json()["error"]["message"]
        super().__init__(f"{_shown(response.url)} answered {response.status_code}: {said!s:.400}")
        self.status = response.status_code


class Http:
    """`patience_s` bounds the retries of a server that is away or busy, and `timeout_s` the wait for one reply."""

    def __init__(
        self,
        url: str,
        api_key_env: str = API_KEY_ENV,
        timeout_s: float = 600.0,
        patience_s: float = 30.0,
        patience_setting: str = "patience_s",
    ) -> None:
        try:
            self._url = httpx.URL(url.strip().rstrip("/") + "/")
        except (httpx.InvalidURL, AttributeError):
            self._url = httpx.URL()
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise ValueError(f"{url!r:.80} is no server's URL. Write it like http://127.0.0.1:8000.")
        self.patience_s, self._setting, self._timeout_s = patience_s, patience_setting, timeout_s
        self._key, self._noticed = os.environ.get(api_key_env), False
        self._idle: list[httpx.AsyncClient] = []
        self._loop: asyncio.AbstractEventLoop | None = None

    def __str__(self) -> str:
        return _shown(self._url).rstrip("/")

    async def call(
        self,
        route: str,
        body: Any = None,
        *,
        changes_state: bool,
        busy: Collection[int] = BUSY,
        patience_s: float | None = None,
        **options: Any,
    ) -> httpx.Response:
        """A POST if there is a `body`. `busy` are the statuses by which the server says that it has done nothing."""
        first_failure, patience_s = 0.0, self.patience_s if patience_s is None else patience_s
        attempt = 0
        while True:
            failure: Exception
            try:
                response = await self._send("GET" if body is None else "POST", route, json=body, **options)
            except httpx.HTTPError as error:
                failure = ConnectionError(f"{self}/{route} did not answer ({error!r}).")
                if not isinstance(error, _NEVER_SENT) and (changes_state or isinstance(error, httpx.TimeoutException)):
                    raise ConnectionResetError(*failure.args) from error
            else:
                if response.is_success:
                    self._noticed = False
                    return response
                failure = Refused(response)
                if failure.status not in busy and (changes_state or failure.status not in BROKEN or attempt >= 2):
                    raise failure
            first_failure = first_failure or time.monotonic()
            if (waited := time.monotonic() - first_failure) >= patience_s:
                raise ConnectionError(
                    f"{failure} Gave up after {self._setting}={patience_s:g} seconds. "
                    "Check that the server is running there, or raise that."
                )
            if waited >= QUIET_S and not self._noticed:
                self._noticed = True
                logger.warning(
                    "Waiting for the server at %s, for up to %s=%g seconds.", self, self._setting, patience_s
                )
            await asyncio.sleep(min(FIRST_PAUSE_S * 2 ** min(attempt, 16), LONGEST_PAUSE_S) * random.uniform(0.5, 1))
            attempt += 1

    async def aclose(self) -> None:
        while self._idle:
            await self._idle.pop().aclose()

    def close(self) -> None:
        """From another thread than the one whose loop has made the calls."""
        if self._loop and self._loop.is_running():
            with contextlib.suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(self.aclose(), self._loop).result(CONNECT_TIMEOUT_S)

    async def _send(self, method: str, route: str, **options: Any) -> httpx.Response:
        # A client for each connection, because one client's pool takes time by the square of its size.
        self._loop, client = asyncio.get_running_loop(), self._idle.pop() if self._idle else self._new_client()
        try:
            return await client.request(method, route, **options)
        finally:
            self._idle.append(client)

    def _new_client(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(
            base_url=self._url,
            headers={"Authorization": f"Bearer {self._key}"} if self._key else None,
            timeout=httpx.Timeout(self._timeout_s, connect=CONNECT_TIMEOUT_S),
            limits=httpx.Limits(keepalive_expiry=2.0),  # Below the time after which servers hang up.
            verify=_tls(),
            trust_env=self._url.host not in ("127.0.0.1", "localhost", "::1"),  # No proxy leads to this machine.
        )


def _shown(url: httpx.URL) -> str:
    return str(url.copy_with(userinfo=b"", query=None))
