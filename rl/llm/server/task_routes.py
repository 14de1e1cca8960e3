"""Our tasks behind the routes of AgentRL's controller."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from pydantic import BaseModel, Field
from starlette.responses import JSONResponse, Response

from rl.errors import suggest
from rl.llm.remote.settings import ServerSettings
from rl.llm.rollout.conversation import Limits
from rl.llm.server.bodies import ChatMessage, List
from rl.llm.server.hosting import HEALTH, make_app, queue_is_full, read_body
from rl.llm.tasks.env import Message, Step, finite
from rl.llm.tasks.rewards import Rewards, reward_columns
from rl.llm.tasks.session import Session
from rl.llm.tasks.task import LoadedTask

logger = logging.getLogger(__name__)
VALIDATION_SUFFIX = "-validation"


class _Start(BaseModel):
    name: str
    index: int
    custom_task: None = None


class _Interact(BaseModel):
    messages: List[ChatMessage] = Field(min_length=1, max_length=1)


@dataclass
class _Episode:
    name: str
    session: Session
    task: LoadedTask
    row: Any
    said: Sequence[Message] = ()
    ids: Sequence[int] = ()
    turns: int = 0
    reward: float = 0.0
    metrics: dict[str, float] = field(default_factory=dict)
    expiry: asyncio.TimerHandle | None = None  # None while its env is at work.


class TaskRoutes:
    """A task's validation rows are served as NAME-validation. `encode` gives reward functions their ids."""

    def __init__(
        self,
        tasks: Sequence[LoadedTask],
        limits: Limits,
        settings: ServerSettings,
        encode: Callable[[str], list[int]] | None = None,
    ) -> None:
        self._limits, self._settings, self._encode = limits, settings, encode
        served = [(task.name, task, task.rows) for task in tasks]
        served += [(task.name + VALIDATION_SUFFIX, task, task.validation_rows) for task in tasks]
        self.tasks = {name: (task, rows) for name, task, rows in served if rows}
        if len(self.tasks) < sum(bool(rows) for *_, rows in served):
            raise ValueError(f"A task is named like another's validation rows, NAME{VALIDATION_SUFFIX}. Rename it.")
        self._episodes: dict[int, _Episode] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def app(self) -> FastAPI:
        @asynccontextmanager
        async def lifespan(app: FastAPI) -> AsyncIterator[None]:
            yield
            for number in list(self._episodes):
                self._end(number)
            await asyncio.gather(*self._closing)

        app = make_app(self._settings, lifespan=lifespan)
        app.add_route(HEALTH, self._health)
        app.add_route("/api/get_indices", self._indices)
        app.add_route("/api/start_sample", self._start, ["POST"])
        app.add_route("/api/interact", self._interact, ["POST"])
        app.add_route("/api/cancel", self._cancel, ["POST"])
        return app

    async def _health(self, request: Request) -> Response:
        return JSONResponse({"status": "ok", "sessions": len(self._episodes)})

    async def _indices(self, request: Request) -> Response:
        return JSONResponse(list(range(len(self._task(request.query_params.get("name"))[1]))))

    async def _start(self, request: Request) -> Response:
        body = await read_body(request, _Start)
        task, rows = self._task(body.name)
        if not 0 <= body.index < len(rows):
            raise HTTPException(404, f"The indices of {body.name!r} run from 0 to {len(rows) - 1}.")
        if len(self._episodes) >= self._settings.max_queue:
            raise queue_is_full(self._settings)
        number = secrets.randbits(53)  # JSON readers keep that many bits of a number.
        episode = self._episodes[number] = _Episode(
            body.name, Session(task, self._limits.env_timeout_s), task, rows[body.index]
        )
        try:
            messages, tools = await episode.session.start(rows[body.index], secrets.randbits(63))
            return self._reply(number, episode, "running", messages, tools=tools or None)
        except Exception as error:
            return self._failure(number, episode, error)

    async def _interact(self, request: Request) -> Response:
        message = (await read_body(request, _Interact)).messages[0].plain()
        number, episode = self._episode(request)
        if message["role"] != "assistant":
            raise HTTPException(400, "messages must hold the assistant's one new message.")
        if episode.expiry is None:
            raise HTTPException(409, "This session is still answering its last message.")
        episode.expiry.cancel()
        episode.expiry, episode.turns = None, episode.turns + 1
        try:
            ids = self._encode(message["content"]) if self._encode else None
            step = await episode.session.step(message, ids)
            episode.said, episode.ids = [*episode.said, message, *step.messages], [*episode.ids, *(ids or ())]
            if step.done and episode.task.rewards:
                step = await self._scored(episode, episode.task.rewards, step)
            episode.reward = finite(episode.reward + step.reward, "The episode's reward")
            episode.metrics |= step.metrics or {}
            is_over = step.done or episode.turns >= self._limits.max_turns
            status = "completed" if step.done and step.completed else "task limit reached" if is_over else "running"
            return self._reply(number, episode, status, step.messages)
        except Exception as error:
            return self._failure(number, episode, error)

    async def _scored(self, episode: _Episode, rewards: Rewards, step: Step) -> Step:
        """A session knows no group, so the reward functions see it alone."""
        prompt = episode.row["prompt"]
        completion = episode.said[-1]["content"] if isinstance(prompt, str) else episode.said
        columns = reward_columns(episode.row, prompt, completion, episode.ids if self._encode else None)
        (score,) = await rewards.score([columns], self._limits.env_timeout_s)
        if isinstance(score, Exception):
            raise score
        return step._replace(reward=score.reward, metrics=score.parts)

    async def _cancel(self, request: Request) -> Response:
        self._end(self._episode(request)[0])
        return JSONResponse(None)

    def _reply(self, number: int, episode: _Episode, status: str, messages: Any, **more: Any) -> Response:
        """Clients take the last turn's reward, and add up the turns' metrics."""
        status = status if number in self._episodes else "cancelled"
        finish = status != "running"
        outcome = {"finish": finish, "status": status, "reward": episode.reward}
        content = {**outcome, "messages": messages, "metrics": episode.metrics if finish else {}, **more}
        response = JSONResponse(content, headers={"session_id": str(number)})
        if finish:
            self._end(number)
        else:
            episode.expiry = asyncio.get_running_loop().call_later(self._settings.idle_timeout_s, self._end, number)
        return response

    def _failure(self, number: int, episode: _Episode, error: Exception) -> Response:
        logger.warning("An episode of task %r failed: %r", episode.name, error)
        return self._reply(number, episode, "task error", [], result=ascii(error))

    def _end(self, number: int) -> None:
        if episode := self._episodes.pop(number, None):
            if episode.expiry:
                episode.expiry.cancel()
            self._closing.add(closing := asyncio.create_task(episode.session.close()))
            closing.add_done_callback(self._closing.discard)

    def _task(self, name: str | None) -> tuple[LoadedTask, list[Any]]:
        if name is None or name not in self.tasks:
            raise HTTPException(404, f"There is no task {name!r:.80}.{suggest(f'{name!s:.80}', self.tasks, 'Tasks')}")
        return self.tasks[name]

    def _episode(self, request: Request) -> tuple[int, _Episode]:
        given = request.headers.get("session_id", "")
        if not (given.isdecimal() and len(given) < 20 and int(given) in self._episodes):
            raise HTTPException(
                400, "The header session_id names no session. It may have ended, or been idle too long."
            )
        return int(given), self._episodes[int(given)]
