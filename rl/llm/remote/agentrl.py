"""The tasks of an AgentRL task server, as ours."""

import asyncio
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from rl.llm.remote.http import BUSY, Http, Refused
from rl.llm.remote.settings import API_KEY_ENV
from rl.llm.tasks.env import Message, Step, TextEnv
from rl.llm.tasks.task import Task
from rl.llm.tasks.tools import INVALID_CALL

NO_FREE_WORKER = (400, 406, *BUSY)
NOT_THE_MODELS_FAULT = ("task error", "cancelled")
CUSTOM_TASK = -1  # An index that stands for no row.


def remote_task(
    name: str,
    url: str,
    *,
    train: bool = True,
    validation: str | None = None,
    api_key_env: str = API_KEY_ENV,
    patience_s: float = 30.0,
    **options: Any,
) -> Task:
    """The task `name` of the server at `url`, which ends in /api. The server is first asked when the run is built.

    Args:
        train: Whether to train on it.
        validation: The name of the server's task to validate on.
        api_key_env: The environment variable that holds the server's key, if it has one.
        patience_s: How long a server that is away, or has no free worker, is asked again.
        options: `weight` and `pass_reward`, as in `Task`.
    """
    server = {"url": url, "api_key_env": api_key_env, "patience_s": patience_s}
    data = partial(remote_rows, name=name, **server) if train else None
    held_out = partial(remote_rows, name=validation, **server) if validation else None
    return Task(name, data, validation=held_out, env=partial(RemoteEnv, **server), **options)


def remote_rows(name: str, **server: Any) -> list[dict[str, Any]]:
    """What `RemoteEnv.reset` takes, for each index of a task."""

    async def ask() -> Any:
        http = Http(**server)
        try:
            return (await http.call("get_indices", changes_state=False, params={"name": name})).json()
        except Refused as error:
            raise ValueError(f"{error} Check the name of task {name!r}, and that the URL ends in /api.") from None
        finally:
            await http.aclose()

    with ThreadPoolExecutor(1) as thread:  # The caller may have an event loop running, as in a notebook.
        indices = thread.submit(asyncio.run, ask()).result()
    if not (isinstance(indices, list) and all(isinstance(index, int | str) for index in indices)):
        raise ValueError(f"The indices of task {name!r} are {indices!r:.80}, but must be a list of numbers or names.")
    return [{"name": name, "index": index} for index in indices if index != CUSTOM_TASK]


class RemoteEnv(TextEnv):
    """One session. Its reward is the last turn's, and its metrics are summed over the turns."""

    def __init__(self, **server: Any) -> None:
        self._http, self._metrics = Http(**server), Counter[str]()
        self._session: dict[str, str] | None = None

    async def reset(self, task: Any) -> tuple[Sequence[Message], Sequence[Any]]:
        response = await self._http.call("start_sample", task, changes_state=True, busy=NO_FREE_WORKER)
        self._session = {"session_id": response.headers["session_id"]}
        reply = self._taken(response.json())
        if reply.get("finish"):
            raise RuntimeError(f"The task ended before the first turn, as {reply.get('status')!r}.")
        return reply["messages"], [_in_openai_form(tool) for tool in reply.get("tools") or ()]

    async def step(self, message: Message) -> Step:
        options: dict[str, Any] = {"headers": self._session, "busy": (), "patience_s": 0}
        message = {key: value for key, value in message.items() if key != INVALID_CALL}  # It is plain content there.
        response = await self._http.call("interact", {"messages": [message]}, changes_state=True, **options)
        reply = self._taken(response.json())
        messages, done = reply.get("messages") or [], bool(reply.get("finish"))
        if not done and messages and messages[0].get("role") in ("system", "developer"):
            raise RuntimeError("The task sent its whole history again. Have it send the new messages only.")
        reward = reply.get("reward") or 0.0 if done else 0.0
        return Step(messages, reward, done, dict(self._metrics), reply.get("status") == "completed")

    async def close(self) -> None:
        try:
            if self._session:
                await self._http.call("cancel", {}, changes_state=True, patience_s=0, headers=self._session)
        except (Refused, ConnectionError):  # It has dropped the session, or will when that has been idle.
            pass
        finally:
            await self._http.aclose()

    def _taken(self, reply: Mapping[str, Any]) -> Mapping[str, Any]:
        if reply.get("finish"):
            self._session = None
        if reply.get("status") in NOT_THE_MODELS_FAULT:
            raise RuntimeError(f"The task server reports {reply['status']!r}: {reply.get('result') or ''!s:.400}")
        for name, value in (reply.get("metrics") or reply.get("metric") or {}).items():  # Workers say `metric`.
            if isinstance(value, int | float) and math.isfinite(value):
                self._metrics[name] = value if name == "score" else self._metrics[name] + value  # type: ignore[assignment]
        return reply


def _in_openai_form(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    """Workers may also describe a tool as Anthropic's API does."""
    if "input_schema" not in tool:
        return tool
    function = {"name": tool["name"], "description": tool.get("description", ""), "parameters": tool["input_schema"]}
    return {"type": "function", "function": function}
