"""A simulator's side of `rl.ExternalEnv`. It needs only the standard library, so this file may be copied anywhere."""

import http.client
import json
import os
import time
import uuid
from typing import Any
from urllib.parse import urlsplit

__all__ = ["Client", "EpisodeGone"]

_TRY_AGAIN = (429, 503)
_REPLY_TIMEOUT_S = 30.0  # The server answers sooner, if only to say that it is busy.


class EpisodeGone(Exception):
    """The server has ended the episode, or has been restarted. Begin another with `reset`."""


class Client:
    """Plays one episode at a time. Use one for each simulated agent or thread.

    A request is sent again until `timeout_s` have passed, and counts once. `key` defaults to `RL_SIMULATOR_KEY`.
    """

    def __init__(self, url: str = "http://127.0.0.1:9900", key: "str | None" = None, timeout_s: float = 600.0) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.netloc:
            raise ValueError(f"url is {url!r}. Give one like http://127.0.0.1:9900.")
        connect = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        self._connection = connect(parts.netloc, timeout=min(timeout_s, _REPLY_TIMEOUT_S))
        self._url, self._path, self._timeout_s = url, parts.path.rstrip("/") + "/v1/", timeout_s
        key = key or os.environ.get("RL_SIMULATOR_KEY")
        self._headers = {"Content-Type": "application/json", **({"Authorization": f"Bearer {key}"} if key else {})}
        self._episode, self._step = "", 0

    def spaces(self) -> Any:
        """The observation and action spaces that the server expects."""
        return self._send("GET", "spaces", None)

    def reset(self, observation: Any) -> Any:
        """Begin an episode, and return its first action."""
        self._episode, self._step = uuid.uuid4().hex, 0
        return self._play(observation=observation)

    def step(
        self, observation: Any, reward: float, terminated: bool = False, truncated: bool = False, info: Any = None
    ) -> Any:
        """Report what the last action led to, and return the next action, or None if the episode has ended."""
        if not self._step:
            raise ValueError("No episode is under way. Call reset(observation) first.")
        flags = {"terminated": bool(terminated), "truncated": bool(truncated)}
        return self._play(observation=observation, reward=float(reward), info=info or {}, **flags)

    def close(self) -> None:
        """Close the connection. An episode that is under way is truncated once the server misses it."""
        self._connection.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _play(self, **fields: Any) -> Any:
        body = json.dumps({"episode": self._episode, "step": self._step, **fields}, default=_as_list).encode()
        action = self._send("POST", "step", body)["action"]
        self._step = 0 if action is None else self._step + 1
        return action

    def _send(self, method: str, route: str, body: "bytes | None") -> Any:
        deadline, pause = time.monotonic() + self._timeout_s, 0.01
        while True:
            try:
                self._connection.request(method, self._path + route, body, self._headers)
                response = self._connection.getresponse()
                text = response.read().decode(errors="replace")
            except (OSError, http.client.HTTPException) as error:
                self._connection.close()
                text = repr(error)
            else:
                if response.status == 200:
                    return json.loads(text)
                if response.status not in _TRY_AGAIN:
                    raise (EpisodeGone if response.status == 410 else ValueError)(f"{response.status} {text}")
            if time.monotonic() + pause > deadline:
                raise TimeoutError(f"{self._url} has not answered within timeout_s={self._timeout_s:g}: {text}")
            time.sleep(pause)
            pause = min(2 * pause, 1.0)


def _as_list(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"A {type(value).__name__} cannot be sent. Give numbers, text, lists, dicts or arrays.")
    return value.tolist()
