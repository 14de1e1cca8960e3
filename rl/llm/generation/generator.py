"""What samples replies, and the embedded one: an `Engine` in this process or on Ray."""

import asyncio
import contextlib
import itertools
import logging
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import torch

from rl.llm.generation.engine import Engine, Token, Weights
from rl.llm.generation.sampling import Completion, Request
from rl.runtime import Resources, Runtime, WorkerDied

logger = logging.getLogger(__name__)
MAX_RESTARTS_IN_A_ROW = 3
STOP_TIMEOUT_S = 30.0


class GenerationFailed(RuntimeError):
    """One request got no usable reply. It costs its episode, where any other error ends the run."""


class Generator(Protocol):
    async def generate(self, requests: Sequence[Request]) -> list[Completion]:
        """A reply to each. Cancelling the call cancels the requests."""

    async def load(self, weights: Any, version: int) -> None:
        """Sample with these weights from now on, and report them as `version`."""

    async def hold(self, holding: bool) -> None:
        """While holding, `held` requests get the present weights. A generator may delay `load` to ensure that."""

    def close(self) -> None: ...


@dataclass(eq=False)
class _Job:
    request: Request
    on_token: Callable[[Token], None] | None
    completion: Completion = field(default_factory=Completion)
    future: Future[Completion] = field(default_factory=Future)

    def remainder(self) -> Request:
        done = self.completion.tokens
        return replace(
            self.request, prompt=[*self.request.prompt, *done], max_tokens=self.request.max_tokens - len(done)
        )


class EmbeddedGenerator:
    """A thread that steps an engine while there is work. One on Ray that dies is replaced, and no reply is lost."""

    def __init__(self, runtime: Runtime, resources: Resources, engine: Callable[[], Engine], timeout_s: float) -> None:
        self._spawn, self._role, self._timeout_s = lambda: runtime.spawn(engine, resources), resources.role, timeout_s
        self._worker = self._spawn()
        self._inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._numbers = itertools.count()
        self._jobs: dict[int, _Job] = {}
        self._unsent: list[int] = []
        # The calls that bring a new engine to where the old one was.
        self._history: list[tuple[Any, ...]] = []
        self._closed, self.restarts = False, 0
        self._thread = threading.Thread(
            target=self._serve, args=[torch.get_num_threads()], name=self._role, daemon=True
        )
        self._thread.start()

    async def generate(
        self, requests: Sequence[Request], on_token: Callable[[Token], None] | None = None
    ) -> list[Completion]:
        """The requests enter the engine together. `on_token` is called from the generator's thread."""
        jobs = [_Job(request, on_token) for request in requests]
        self._inbox.put(lambda: self._add(jobs))
        return list(await asyncio.gather(*(asyncio.wrap_future(job.future) for job in jobs)))

    async def load(self, weights: Weights, version: int) -> None:
        await self._between_steps("load", weights, version)

    async def hold(self, holding: bool) -> None:
        await self._between_steps("hold", holding)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._inbox.put(lambda: None)
            self._thread.join(STOP_TIMEOUT_S)
            self._fail_all(GenerationFailed("The generator was closed."))
            self._worker.stop(1)

    async def _between_steps(self, *call: Any) -> None:
        done: Future[None] = Future()

        def run() -> None:
            try:
                self._call(*call)
            except Exception as error:
                return _settle(done.set_exception, error)
            earlier = [entry for entry in self._history if entry[0] == "load"]
            held = self._history[:2] if self._history[1:2] == [("hold", True)] else []
            self._history = [*held, call] if call[0] == "load" else earlier[-1:] + [call] * call[1]
            _settle(done.set_result, None)

        self._inbox.put(run)
        await asyncio.wrap_future(done)

    def _add(self, jobs: list[_Job]) -> None:
        numbered = dict(zip(self._numbers, jobs))
        self._jobs |= numbered
        self._unsent += numbered

    def _serve(self, threads: int) -> None:
        torch.set_num_threads(threads)  # The count is per thread, and would else be whatever was set last.
        while not self._closed:
            if not self._jobs or not self._inbox.empty():
                self._inbox.get()()
                continue
            try:
                self._step()
            except Exception as error:
                self._fail_all(error)

    def _step(self) -> None:
        cancelled = {number for number, job in self._jobs.items() if job.future.cancelled()}
        self._jobs = {number: job for number, job in self._jobs.items() if number not in cancelled}
        for token in self._call("step", cancelled):
            job = self._jobs[token.request_id]
            job.completion.tokens.append(token.token)
            job.completion.logprobs.append(token.logprob)
            job.completion.versions.append(token.version)
            if job.on_token:
                job.on_token(token)
            if token.finish:
                job.completion.finish = token.finish
                _settle(self._jobs.pop(token.request_id).future.set_result, job.completion)

    def _call(self, method: str, *args: Any) -> Any:
        for attempt in range(MAX_RESTARTS_IN_A_ROW + 1):
            try:
                for earlier in self._history if attempt else ():
                    self._ask(*earlier)
                if method != "step":
                    return self._ask(method, *args)
                numbers, self._unsent = self._unsent, []
                return self._ask(method, [(n, self._jobs[n].remainder()) for n in numbers if n in self._jobs], *args)
            except WorkerDied as error:
                if self._closed or attempt == MAX_RESTARTS_IN_A_ROW:
                    raise
                logger.warning("A %s died and is being replaced: %s", self._role, error)
                self._worker.stop(0)
                self._worker, self._unsent, self.restarts = self._spawn(), list(self._jobs), self.restarts + 1

    def _ask(self, method: str, *args: Any) -> Any:
        waiting_for = f"a {self._role} to {method} (sample_timeout_s)"
        return self._worker.call(method, *args).result(self._timeout_s, waiting_for)

    def _fail_all(self, error: Exception) -> None:
        jobs, self._jobs, self._unsent = self._jobs, {}, []
        for job in jobs.values():
            _settle(job.future.set_exception, error)


def _settle(setter: Callable[[Any], None], outcome: Any) -> None:
    with contextlib.suppress(InvalidStateError):  # Its caller has just cancelled it.
        setter(outcome)
