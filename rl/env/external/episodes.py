"""The episodes of external simulators: which request each is at, and who is waiting for an action."""

import threading
import time
from collections import OrderedDict
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from typing import Any

REMEMBERED_EPISODES = 10_000  # A repeat of an ended episode's last request is recognised for this many of them.


class Refusal(Exception):
    """A request that is answered with an error. `field` is the part of its body that is at fault."""

    def __init__(self, status: HTTPStatus, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.status, self.field = status, field


@dataclass(eq=False)
class Request:
    """One step of an episode. Its `reply` is the action, or None if the step ended the episode."""

    episode: str
    step: int
    digest: bytes
    obs: Any
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]
    reply: Future[Any] = field(default_factory=Future)
    answered_at: float = 0.0

    @property
    def is_last(self) -> bool:
        return self.terminated or self.truncated


class Episodes:
    """The server's threads `submit` requests, and the runner's thread takes and answers them."""

    def __init__(self, max_episodes: int, client_timeout_s: float) -> None:
        self._max_episodes, self._client_timeout_s = max_episodes, client_timeout_s
        self._changed = threading.Condition()
        self._latest: dict[str, Request] = {}  # By episode under way.
        self._ended: OrderedDict[str, Request | str] = OrderedDict()  # Its last request, or why we ended it.
        self._is_closed = False

    def submit(self, request: Request) -> Future[Any]:
        """The reply to come. A repeated request gets that of its first copy."""
        name = request.episode
        with self._changed:
            last = self._latest.get(name) or self._ended.get(name)
            if self._is_closed:
                raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "Training has stopped.")
            if isinstance(last, str) or (last is None and request.step):
                why = last or "is not known here, and may be from before a restart"
                raise Refusal(HTTPStatus.GONE, f"The episode {why}. Start a new one, with a new id.", "episode")
            if last is None:
                if len(self._latest) >= self._max_episodes:
                    raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, f"max_episodes={self._max_episodes} are under way.")
            elif (request.step, request.digest) == (last.step, last.digest):
                return last.reply
            elif problem := _out_of_order(request, last):
                raise Refusal(HTTPStatus.CONFLICT, problem, "step")
            self._latest[name] = request
            self._changed.notify()
            return request.reply

    def take(self, admits_new: bool, timeout_s: float) -> tuple[list[Request], list[str]]:
        """The unanswered requests, and the episodes whose clients have gone silent. It waits until there are any."""
        deadline = time.monotonic() + timeout_s
        with self._changed:
            while True:
                now, latest = time.monotonic(), self._latest.values()
                waiting = [own for own in latest if not own.answered_at and (own.step or admits_new)]
                due = {own.episode: own.answered_at + self._client_timeout_s for own in latest if own.answered_at}
                silent = [name for name, moment in due.items() if moment <= now]
                for name in silent:
                    self.drop(name, f"was truncated after client_timeout_s={self._client_timeout_s:g} of silence")
                if waiting or silent or now >= deadline:
                    return waiting, silent
                self._changed.wait(min([deadline, *due.values()]) - now)

    def answer(self, request: Request, action: Any) -> None:
        with self._changed:
            request.answered_at = time.monotonic()
            if request.is_last:  # Its digest and its reply are all that a repeat needs.
                self._remember(request.episode, replace(self._latest.pop(request.episode), obs=None, info={}))
        request.reply.set_result(action)

    def drop(self, name: str, why: str) -> None:
        """End an episode from our side."""
        with self._changed:
            if request := self._latest.pop(name, None):
                self._remember(name, why)
                if not request.answered_at:
                    request.reply.set_exception(Refusal(HTTPStatus.GONE, f"The episode {why}.", "episode"))

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            for name in list(self._latest):
                self.drop(name, "has ended, because training has stopped")

    def _remember(self, name: str, last: Request | str) -> None:
        self._ended[name] = last
        if len(self._ended) > REMEMBERED_EPISODES:
            self._ended.popitem(last=False)


def _out_of_order(request: Request, last: Request) -> str | None:
    if request.step == last.step:
        return f"step {last.step} of this episode has been sent before, with other values."
    if last.is_last:
        return f"step {last.step} ended this episode. Start a new one, with a new id."
    if not last.answered_at:
        return f"step {last.step} is still waiting for its action. Send that step again."
    return None if request.step == last.step + 1 else f"step is {request.step}, but {last.step + 1} comes next."
