"""The env that stands for any number of simulators outside this process."""

import ipaddress
import os
from numbers import Integral, Real
from typing import Any

from gymnasium import Space

from rl.env.external.episodes import Episodes
from rl.env.spaces import leaf_spaces

KEY_VARIABLE = "RL_SIMULATOR_KEY"
EVALUATION_PORT_OFFSET = 100


class ExternalEnv:
    """Simulators ask for actions and report rewards over HTTP, each at its own pace.

    Give the class to `environment()`, with these arguments as `env_config`.

    Args:
        port: Where the first runner listens, and further ones on the following ports. 0 takes any free one.
        host: The address to listen on. Any but a loopback address needs a key.
        key: What simulators must send as a bearer token. The default is the variable `RL_SIMULATOR_KEY`, which unlike
            this argument is not saved with the run.
        max_episodes: How many episodes may be under way on one runner.
        client_timeout_s: An episode is truncated when its simulator has been silent for this long.
        wait_timeout_s: Sampling fails when no simulator has called for this long.
    """

    num_envs = 1

    def __init__(
        self,
        *,
        observation_space: Space,
        action_space: Space,
        port: int = 9900,
        host: str = "127.0.0.1",
        key: str | None = None,
        max_episodes: int = 256,
        client_timeout_s: float = 60.0,
        wait_timeout_s: float = 600.0,
    ) -> None:
        def require(name: str, value: Any, holds: bool, wanted: str) -> None:
            if not holds:
                raise ValueError(f"ExternalEnv's {name} is {value!r:.80}. Give {wanted}.")

        for name, space in ("observation_space", observation_space), ("action_space", action_space):
            require(name, space, isinstance(space, Space) and bool(list(leaf_spaces(space))), "a Gymnasium space")
        require("port", port, isinstance(port, Integral) and 0 <= port < 2**16, "a whole number up to 65535")
        require("max_episodes", max_episodes, isinstance(max_episodes, Integral) and max_episodes > 0, "1 or more")
        for name, seconds in ("client_timeout_s", client_timeout_s), ("wait_timeout_s", wait_timeout_s):
            require(name, seconds, isinstance(seconds, Real) and 0 < seconds < 1e9, "a positive number of seconds")
        self._key = key or os.environ.get(KEY_VARIABLE)
        cure = f"a loopback address, or a key in the variable {KEY_VARIABLE}, since others could reach this one"
        require("host", host, isinstance(host, str) and (_is_loopback(host) or bool(self._key)), cure)
        self.observation_space, self.action_space, self.wait_timeout_s = observation_space, action_space, wait_timeout_s
        self._host, self._port, self._max_episodes = host, port, max_episodes
        self.episodes = Episodes(max_episodes, client_timeout_s)
        self._server: Any = None

    @property
    def envs(self) -> list["ExternalEnv"]:
        """It is its own only copy."""
        return [self]

    def url(self) -> str:
        """Where it listens. `env_runner_group.call_envs("url")` lists those of all runners."""
        host = f"[{self._host}]" if ":" in self._host else self._host
        return f"http://{host}:{self._server.server_address[1]}"

    def listen(self, worker_index: int, in_evaluation: bool) -> None:
        """Start the server, on the port of that runner."""
        from rl.env.external.server import Server  # It imports pydantic.

        port = self._port and self._port + max(0, worker_index - 1) + EVALUATION_PORT_OFFSET * in_evaluation
        spaces = self.observation_space, self.action_space
        try:
            self._server = Server((self._host, port), self._key, spaces, self.episodes, 2 * self._max_episodes + 16)
        except (OSError, OverflowError) as error:
            raise ValueError(
                f"ExternalEnv cannot listen on port {port} of {self._host}: {error}. Set another in env_config."
            ) from error

    def close(self) -> None:
        """End the episodes under way, and stop the server."""
        self.episodes.close()
        if self._server:
            self._server.stop()


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
