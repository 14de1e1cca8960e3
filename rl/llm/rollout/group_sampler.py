"""Sampling whole groups on the generators, for training or validation."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rl.llm.chat.template import Chat
from rl.llm.generation.generator import Generator
from rl.llm.generation.router import GeneratorRouter
from rl.llm.generation.sampling import Completion, Request
from rl.llm.rollout.conversation import Limits, Sampler, play, score_group
from rl.llm.rollout.rollout import Rollout
from rl.llm.tasks.task import LoadedTask
from rl.ops.seeding import derive_seed

logger = logging.getLogger(__name__)
MAX_WARNINGS = 20


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How a prompt's episodes are drawn."""

    group_size: int = 8
    concurrency: int = 128
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int | None = None
    rollout_stale_ratio: float = 0.0
    held: bool = False


# From a sampler and a seed, the episodes of one conversation or game.
Play = Callable[[Sampler, int], Awaitable[list[Rollout]]]
# From a task, a row and the prompt's number, the plays that make up its group.
Plan = Callable[[LoadedTask, Any, int, Sampling], list[Play]]


class GroupSampler:
    """Starts each prompt's group of conversations, and counts those that are under way.

    `plans` has, by name, the tasks that are not played in a `TextEnv`.
    """

    def __init__(
        self,
        router: GeneratorRouter,
        chat: Chat,
        limits: Limits,
        sampling: Sampling,
        plans: Mapping[str, Plan] | None = None,
    ) -> None:
        self.router, self.chat, self.limits, self.sampling = router, chat, limits, sampling
        self._plans, self.live = plans or {}, 0
        self.last_progress = time.monotonic()
        self.on_room = lambda: None
        self._warned: set[tuple[str, str]] = set()

    @property
    def has_room(self) -> bool:
        return self.live + self.sampling.group_size <= self.sampling.concurrency

    def start(self, task: LoadedTask, row: Any, number: int, seed: int) -> "asyncio.Future[list[Rollout]]":
        """Start a prompt's episodes. The result is the whole group, failed episodes included."""
        plays = self._plans.get(task.name, self._in_envs)(task, row, number, self.sampling)
        self._count(len(plays))
        episodes = [asyncio.create_task(self._play(one, number, member, seed)) for member, one in enumerate(plays)]
        for episode in episodes:  # Also called for one that is cancelled before it starts.
            episode.add_done_callback(lambda _: self._count(-1))
        scored = asyncio.create_task(self._scored(task, number, playing := asyncio.gather(*episodes)))
        scored.add_done_callback(lambda _: playing.cancel())  # It may be cancelled before it has awaited them.
        return scored

    async def play_all(self, prompts: Sequence[tuple[LoadedTask, Any]], seed: int) -> list[list[Rollout]]:
        """A group for each prompt, `concurrency` conversations at a time."""
        groups: list[asyncio.Future[list[Rollout]]] = []
        until = asyncio.ALL_COMPLETED if self.router.lockstep else asyncio.FIRST_COMPLETED
        try:
            for number, (task, row) in enumerate(prompts):
                while not self.has_room and (running := [group for group in groups if not group.done()]):
                    await asyncio.wait(running, return_when=until)
                groups.append(self.start(task, row, number, seed))
            return list(await asyncio.gather(*groups))
        finally:
            for group in groups:
                group.cancel()

    def _count(self, change: int) -> None:
        self.live, self.last_progress = self.live + change, time.monotonic()
        self.router.expect(change)
        if change < 0:
            self.on_room()

    def _in_envs(self, task: LoadedTask, row: Any, number: int, sampling: Sampling) -> list[Play]:
        async def one(sample: Sampler, seed: int) -> list[Rollout]:
            return [await play(task, row, self.chat, sample, self.limits, seed, in_group=True)]

        return [one] * sampling.group_size

    async def _play(self, one: Play, number: int, member: int, seed: int) -> list[Rollout]:
        rng, how = random.Random(derive_seed(seed, "episode", number, member)), self.sampling

        async def sample(
            prompt: list[int], max_tokens: int, /, generator: Generator | None = None, **own: Any
        ) -> tuple[Completion, bool]:
            stale = rng.random() < how.rollout_stale_ratio and not generator
            options: dict[str, Any] = {name: getattr(how, name) for name in ("temperature", "top_p", "top_k", "held")}
            options |= {"stop": self.chat.stop, "end_ids": self.chat.end_ids, **own}
            request = Request(prompt=prompt, max_tokens=max_tokens, seed=rng.getrandbits(31), **options)
            completion = await self.router.generate(request, number, member, stale, generator)
            self.last_progress = time.monotonic()
            return completion, stale

        return await one(sample, rng.getrandbits(63))

    async def _scored(
        self, task: LoadedTask, number: int, playing: "asyncio.Future[list[list[Rollout]]]"
    ) -> list[Rollout]:
        group = [rollout for played in await playing for rollout in played]
        await score_group(task, group, self.limits)
        self.last_progress = time.monotonic()
        for rollout in group:
            rollout.info["group"] = number
            if rollout.error:
                self._warn(task.name, rollout.error)
        return group

    def _warn(self, task: str, error: str) -> None:
        """Once for each line of code that fails. The counts are in the metrics."""
        place = task, error.rpartition("(")[2]
        if place not in self._warned and len(self._warned) < MAX_WARNINGS:
            self._warned.add(place)
            logger.warning("An episode of task %r failed, and is left out: %s", task, error)
