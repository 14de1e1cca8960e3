"""Env runners that are replaced when they die, raise or get stuck."""

import heapq
import itertools
import logging
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from rl.env_runners.env_runner import EnvRunner
from rl.errors import BadEnvData
from rl.runtime import Future, Resources, Runtime, Worker

logger = logging.getLogger(__name__)
STOP_TIMEOUT_S = 10.0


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


@dataclass(eq=False)
class Member:
    index: int
    worker: Worker
    calls: deque[Call] = field(default_factory=deque)
    busy_since: float = 0.0
    restarts: int = 0
    restarting: bool = False
    last_turn: int = 0
    failures_in_a_row: int = 0


class RunnerPool:
    """Tracks every call's deadline. `equip` is called with each replacement, to bring it up to date."""

    def __init__(
        self,
        runtime: Runtime,
        make_runner: Callable[..., EnvRunner],
        config: PoolConfig,
        equip: Callable[[Member], None],
    ) -> None:
        self._runtime, self._make_runner, self._config, self._equip = runtime, make_runner, config, equip
        indices = range(1, config.num_env_runners + 1) if config.num_env_runners else [0]
        self.members = [Member(index, self._spawn(index, 0)) for index in indices]
        self._turns = itertools.count(1)
        self.recovers = False  # A failure while building is the user's to see at once.

    def call(self, member: Member, method: Any, *args: Any, what: str, sampling: bool = False) -> Call:
        if not member.calls:
            member.busy_since = time.monotonic()
        member.calls.append(Call(member.worker.call(method, *args), what, sampling))
        return member.calls[-1]

    def call_in_process(self, method: str, *args: Any) -> Any:
        """The result of the one runner in this process. Such a call ends at once, so there is nothing to track."""
        return self.members[0].worker.call(method, *args).result(0, method)

    def least_busy(self) -> Iterator[Member]:
        """For one request after another, the runner with the least sampling ahead of it.

        Ties go to whoever has waited longest for work, and a restarting runner comes last.
        """
        queue = [(m.restarting, sum(call.sampling for call in m.calls), m.last_turn, m.index, m) for m in self.members]
        heapq.heapify(queue)
        while True:
            restarting, load, _, index, member = queue[0]
            member.last_turn = next(self._turns)
            heapq.heapreplace(queue, (restarting, load + 1, member.last_turn, index, member))
            yield member

    def advance(self, block: bool = True) -> None:
        """Settle the calls that have ended or are overdue. With `block`, first wait for one."""
        while busy := [member for member in self.members if member.calls]:
            patience = min(map(self._time_left, busy)) if block else 0
            ready = set(self._runtime.wait([member.calls[0].future for member in busy], max(patience, 0)))
            for member in busy:
                if member.calls[0].future in ready:
                    self._settle(member)
                elif self._time_left(member) <= 0:
                    call = member.calls[0]
                    limit = getattr(self._config, call.timeout_setting)
                    message = f"It did not {call.what} within {call.timeout_setting}={limit:g}"
                    self._fail(member, TimeoutError(f"{message}. If the env is just slow, raise that."))
            if not ready:
                return
            block = False

    def close(self) -> None:
        members, self.members = self.members, []
        for member in members:
            member.worker.stop(STOP_TIMEOUT_S)

    def _spawn(self, index: int, restarts: int) -> Worker:
        factory = partial(self._make_runner, index, restarts, self._runtime.share)
        return self._runtime.spawn(factory, self._config.resources)

    def _name(self, member: Member) -> str:
        return f"{self._config.resources.role.capitalize()} {member.index}"

    def _time_left(self, member: Member) -> float:
        return member.busy_since + getattr(self._config, member.calls[0].timeout_setting) - time.monotonic()

    def _settle(self, member: Member) -> None:
        call = member.calls[0]
        try:
            call.value = call.future.result(STOP_TIMEOUT_S, f"{self._name(member).lower()} to {call.what}")
        except Exception as error:
            self._fail(member, error)
            return
        call.done, member.busy_since = True, time.monotonic()
        member.calls.popleft()
        member.restarting = False
        if call.sampling:
            member.failures_in_a_row = 0

    def _fail(self, member: Member, error: Exception) -> None:
        if not self.recovers or isinstance(error, BadEnvData):
            member.calls.popleft().lost = True
            raise error
        for call in member.calls:
            call.lost = True
        member.calls.clear()
        member.failures_in_a_row += 1
        limit = self._config.max_consecutive_env_runner_failures
        if not self._config.restart_failed_env_runners or member.failures_in_a_row >= limit:
            why = (
                f"{limit} times in a row (max_consecutive_env_runner_failures)"
                if self._config.restart_failed_env_runners
                else "and restart_failed_env_runners is off"
            )
            kind = TimeoutError if isinstance(error, TimeoutError) else RuntimeError
            raise kind(f"{self._name(member)} failed {why}. The last failure: {error}") from None
        logger.warning("%s failed and is being replaced: %s", self._name(member), error)
        member.worker.stop(0 if isinstance(error, TimeoutError) else STOP_TIMEOUT_S)
        member.restarts, member.restarting = member.restarts + 1, True
        member.worker = self._spawn(member.index, member.restarts)
        self._equip(member)
