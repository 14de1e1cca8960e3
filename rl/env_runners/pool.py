"""Env runners that are replaced when they die, raise or get stuck."""

import heapq
import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from rl.env_runners.env_runner import EnvRunner
from rl.errors import BadEnvData
from rl.runtime import Future, Resources, Runtime, Worker
from rl.runtime.restarts import STOP_TIMEOUT_S, Restartable


@dataclass(frozen=True, kw_only=True)
class PoolConfig:
    """The settings of `AlgorithmConfig` that say how many runners there are, and how long they get."""

    num_env_runners: int = 0
    resources: Resources = field(default=Resources("env runner"))
    sample_timeout_s: float = 60.0
    env_runner_restore_timeout_s: float = 120.0
    restart_failed_env_runners: bool = True
    max_consecutive_env_runner_failures: int = 3


@dataclass(eq=False)
class Call:
    """A call to a runner. It ends `done`, with a value, or `lost` with its runner."""

    future: Future
    what: str
    sampling: bool
    done: bool = False
    lost: bool = False
    value: Any = None

    @property
    def timeout_setting(self) -> str:
        return "sample_timeout_s" if self.sampling else "env_runner_restore_timeout_s"


class PooledRunner(Restartable[Worker]):
    """One env runner of a pool, with its unfinished calls. A replacement keeps its index."""

    def __init__(self, index: int, start: Callable[[int], Worker], config: PoolConfig) -> None:
        name = f"{config.resources.role.capitalize()} {index}"
        if config.restart_failed_env_runners:
            limit, advice = config.max_consecutive_env_runner_failures, " (max_consecutive_env_runner_failures)"
        else:
            limit, advice = 1, " and restart_failed_env_runners is off"
        super().__init__(name, start, limit, advice)
        self.index = index
        self.calls: deque[Call] = deque()
        self.busy_since, self.last_turn, self.restarting = 0.0, 0, False


class RunnerPool:
    """Tracks every call's deadline. `equip` is called with each replacement, to bring it up to date."""

    def __init__(
        self,
        runtime: Runtime,
        make_runner: Callable[..., EnvRunner],
        config: PoolConfig,
        equip: Callable[[PooledRunner], None],
    ) -> None:
        self._runtime, self._make_runner, self._config, self._equip = runtime, make_runner, config, equip
        indices = range(1, config.num_env_runners + 1) if config.num_env_runners else [0]
        self.runners = [PooledRunner(index, partial(self._spawn, index), config) for index in indices]
        self._turns = itertools.count(1)
        self.recovers = False  # A failure while building is the user's to see at once.

    def call(self, runner: PooledRunner, method: Any, *args: Any, what: str, sampling: bool = False) -> Call:
        if not runner.calls:
            runner.busy_since = time.monotonic()
        runner.calls.append(Call(runner.worker.call(method, *args), what, sampling))
        return runner.calls[-1]

    def call_in_process(self, method: str, *args: Any) -> Any:
        """The result of the one runner in this process. Such a call ends at once, so there is nothing to track."""
        return self.runners[0].worker.call(method, *args).result(0, method)

    def least_busy(self) -> Iterator[PooledRunner]:
        """For one request after another, the runner with the least sampling ahead of it.

        Ties go to whoever has waited longest for work, and a restarting runner comes last.
        """
        queue = [(r.restarting, sum(call.sampling for call in r.calls), r.last_turn, r.index, r) for r in self.runners]
        heapq.heapify(queue)
        while True:
            restarting, load, _, index, runner = queue[0]
            runner.last_turn = next(self._turns)
            heapq.heapreplace(queue, (restarting, load + 1, runner.last_turn, index, runner))
            yield runner

    def advance(self, block: bool = True) -> None:
        """Settle the calls that have ended or are overdue. With `block`, first wait for one."""
        while busy := [runner for runner in self.runners if runner.calls]:
            patience = min(map(self._time_left, busy)) if block else 0
            ready = set(self._runtime.wait([runner.calls[0].future for runner in busy], max(patience, 0)))
            for runner in busy:
                if runner.calls[0].future in ready:
                    self._settle(runner)
                elif self._time_left(runner) <= 0:
                    call = runner.calls[0]
                    limit = getattr(self._config, call.timeout_setting)
                    message = f"It did not {call.what} within {call.timeout_setting}={limit:g}"
                    self._fail(runner, TimeoutError(f"{message}. If the env is just slow, raise that."))
            if not ready:
                return
            block = False

    def close(self) -> None:
        runners, self.runners = self.runners, []
        for runner in runners:
            runner.worker.stop(STOP_TIMEOUT_S)

    def _spawn(self, index: int, restarts: int) -> Worker:
        factory = partial(self._make_runner, index, restarts, self._runtime.share)
        return self._runtime.spawn(factory, self._config.resources)

    def _time_left(self, runner: PooledRunner) -> float:
        return runner.busy_since + getattr(self._config, runner.calls[0].timeout_setting) - time.monotonic()

    def _settle(self, runner: PooledRunner) -> None:
        call = runner.calls[0]
        try:
            call.value = call.future.result(STOP_TIMEOUT_S, f"{runner.name.lower()} to {call.what}")
        except Exception as error:
            self._fail(runner, error)
            return
        call.done, runner.busy_since = True, time.monotonic()
        runner.calls.popleft()
        runner.restarting = False
        if call.sampling:
            runner.note_progress()

    def _fail(self, runner: PooledRunner, error: Exception) -> None:
        if not self.recovers or isinstance(error, BadEnvData):
            runner.calls.popleft().lost = True
            raise error
        for call in runner.calls:
            call.lost = True
        runner.calls.clear()
        runner.restart(error)
        runner.restarting = True
        self._equip(runner)
