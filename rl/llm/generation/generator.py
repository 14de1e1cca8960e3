"""What samples replies, and the embedded one: an `Engine` in this process or on Ray."""

import asyncio
import contextlib
import itertools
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
from rl.runtime.restarts import Restartable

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
        self._role, self._timeout_s = resources.role, timeout_s
        self._engine = Restartable(f"A {self._role}", lambda _: runtime.spawn(engine, resources))
        self._inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._numbers = itertools.count()
        self._jobs: dict[int, _Job] = {}
        # The requests that the engine may hold. After a timeout, they include some that have no job any more.
        self._sent: set[int] = set()
        # The calls that bring a new engine to where the old one was.
        self._history: list[tuple[Any, ...]] = []
        self._closed, self._needs_history = False, False
        self._thread = threading.Thread(
            target=self._serve, args=[torch.get_num_threads()], name=self._role, daemon=True
        )
        self._thread.start()

    async def generate(
        self, requests: Sequence[Request], on_token: Callable[[Token], None] | None = None
    ) -> list[Completion]:
        """The requests enter the engine together. `on_token` is called from the generator's thread."""
        jobs = [_Job(request, on_token) for request in requests]
        self._inbox.put(lambda: self._jobs.update(zip(self._numbers, jobs)))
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
            self._engine.worker.stop(1)

    async def _between_steps(self, *call: Any) -> None:
        done: Future[None] = Future()

        def run() -> None:
            try:
                self._surviving_deaths(lambda: self._ask(*call))
            except Exception as error:
                return _settle(done.set_exception, error)
            earlier = [entry for entry in self._history if entry[0] == "load"]
            held = self._history[:2] if self._history[1:2] == [("hold", True)] else []
            self._history = [*held, call] if call[0] == "load" else earlier[-1:] + [call] * call[1]
            _settle(done.set_result, None)

        self._inbox.put(run)
        await asyncio.wrap_future(done)

    def _serve(self, threads: int) -> None:
        torch.set_num_threads(threads)  # The count is per thread, and would else be whatever was set last.
        while not self._closed:
            if not self._jobs or not self._inbox.empty():
                self._inbox.get()()
                continue
            try:
                self._surviving_deaths(self._step)
            except Exception as error:
                self._fail_all(error)

    def _step(self) -> None:
        jobs = self._jobs = {number: job for number, job in self._jobs.items() if not job.future.cancelled()}
        added = [(number, job.remainder()) for number, job in jobs.items() if number not in self._sent]
        cancelled = self._sent - jobs.keys()
        self._sent.update(jobs)
        tokens = self._ask("step", added, cancelled)
        self._sent -= cancelled
        for token in tokens:
            job = jobs[token.request_id]
            job.completion.tokens.append(token.token)
            job.completion.logprobs.append(token.logprob)
            job.completion.versions.append(token.version)
            if job.on_token:
                job.on_token(token)
            if token.finish:
                job.completion.finish = token.finish
                _settle(jobs.pop(token.request_id).future.set_result, job.completion)

    def _surviving_deaths(self, action: Callable[[], object]) -> None:
        """Run `action`. If the engine dies, run it again on a new one that has the old one's weights."""
        while True:
            try:
                for call in self._history if self._needs_history else ():
                    self._ask(*call)
                self._needs_history = False
                action()
            except WorkerDied as error:
                if self._closed:
                    raise
                self._engine.restart(error)
                self._sent, self._needs_history = set(), True
            else:
                return self._engine.note_progress()

    def _ask(self, method: str, *args: Any) -> Any:
        waiting_for = f"a {self._role} to {method} (sample_timeout_s)"
        return self._engine.worker.call(method, *args).result(self._timeout_s, waiting_for)

    def _fail_all(self, error: Exception) -> None:
        jobs, self._jobs = self._jobs, {}
        for job in list(jobs.values()):
            _settle(job.future.set_exception, error)


def _settle(setter: Callable[[Any], None], outcome: Any) -> None:
    with contextlib.suppress(InvalidStateError):  # Its caller has just cancelled it.
        setter(outcome)
