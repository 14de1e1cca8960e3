"""Which generator answers a turn, and which weights each has."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from rl.llm.generation.generator import Generator
from rl.llm.generation.sampling import Completion, Request

logger = logging.getLogger(__name__)


class GeneratorRouter:
    """Routes turns to the fresh pool, which takes every version, or the stale one, which takes every `stale_step`-th.

    In `lockstep`, turns wait until every live conversation has one, and then go out together in a fixed order. A
    forward pass rounds differently in different company, so nothing less makes a run repeat bit for bit. Envs that
    wait for each other would then wait for ever, so lockstep ends once turns have been held up for `patience_s`.
    """

    def __init__(
        self,
        fresh: Sequence[Generator],
        stale: Sequence[Generator] = (),
        stale_step: int = 1,
        lockstep: bool = False,
        patience_s: float = 30.0,
    ) -> None:
        self.fresh, self.stale, self.lockstep, self._stale_step = fresh, stale, lockstep, stale_step
        self.version, self._stale_version = 0, -stale_step
        self._live, self._patience_s = 0, patience_s
        self._alarm: asyncio.TimerHandle | None = None
        self._wave: dict[Any, tuple[Generator, Request, asyncio.Future[Completion]]] = {}
        self._sending: set[asyncio.Task[None]] = set()

    async def load(self, weights: Any, version: int, everywhere: bool = False) -> None:
        takers = list(self.fresh)
        if everywhere or version // self._stale_step != self._stale_version // self._stale_step:
            takers, self._stale_version = [*takers, *self.stale], version
        await asyncio.gather(*(generator.load(weights, version) for generator in takers))
        self.version = version

    async def hold(self, holding: bool) -> None:
        await asyncio.gather(*(generator.hold(holding) for generator in self.fresh))

    def expect(self, change: int) -> None:
        """Count conversations in as they start, and out as they end."""
        self._live += change
        self._send_wave()

    async def generate(
        self, request: Request, group: int, member: int, stale: bool, generator: Generator | None = None
    ) -> Completion:
        """Within a pool, a group's turns all go to the one generator that has their prefix cached."""
        pool = self.stale if stale else self.fresh
        generator = generator or pool[group % len(pool)]
        if not self.lockstep:
            return (await generator.generate([request]))[0]
        reply: asyncio.Future[Completion] = asyncio.get_running_loop().create_future()
        self._wave[group, member] = generator, request, reply
        self._send_wave()
        try:
            return await reply
        finally:
            self._wave.pop((group, member), None)

    def close(self) -> None:
        for generator in (*self.fresh, *self.stale):
            generator.close()

    def _leave_lockstep(self) -> None:
        if self._wave:
            self.lockstep = False
            logger.warning(
                "An env has held the other conversations up for half of env_timeout_s, and may be waiting for one. "
                "They no longer take their turns together, so this run will not repeat bit for bit."
            )
        self._send_wave()

    def _send_wave(self) -> None:
        if self._wave and self.lockstep and len(self._wave) < self._live:
            self._alarm = self._alarm or asyncio.get_running_loop().call_later(self._patience_s, self._leave_lockstep)
            return
        if self._alarm:
            self._alarm.cancel()
            self._alarm = None
        shares = defaultdict(list)
        for key in sorted(self._wave):
            generator, *turn = self._wave.pop(key)
            shares[generator].append(turn)
        for generator, turns in shares.items():
            self._sending.add(task := asyncio.create_task(_answer(generator, *zip(*turns))))
            task.add_done_callback(self._sending.discard)


async def _answer(generator: Generator, requests: Sequence[Request], replies: Sequence[asyncio.Future[Any]]) -> None:
    outcomes: Sequence[Any]
    try:
        outcomes = await generator.generate(requests)
    except Exception as error:
        outcomes = [error] * len(requests)
    for reply, outcome in zip(replies, outcomes):
        settle: Any = reply.set_exception if isinstance(outcome, Exception) else reply.set_result
        if not reply.done():
            settle(outcome)
