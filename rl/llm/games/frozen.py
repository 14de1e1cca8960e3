"""The generator that plays for a model's frozen versions."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from rl.llm.generation.generator import Generator
from rl.weights import WeightsHandle


class FrozenGenerator:
    """It is built when it is first needed, and holds one version at a time, however large the league is."""

    def __init__(self, make: Callable[[], Generator]) -> None:
        self._make = make
        self._generator: Generator | None = None
        self._loaded: WeightsHandle | None = None
        self._games, self._queue, self._idle = 0, asyncio.Lock(), asyncio.Event()

    @asynccontextmanager
    async def serving(self, weights: WeightsHandle | None) -> AsyncIterator[Generator]:
        """For one game. It waits its turn while games of another version end. None is the model as it is built."""
        async with self._queue:
            self._generator = generator = self._generator or await asyncio.to_thread(self._make)
            if weights is not self._loaded:
                while self._games:
                    self._idle.clear()
                    await self._idle.wait()
                self._loaded = None  # In case the wait is cancelled, with the load under way.
                await generator.load(weights, 0)
                self._loaded = weights
            self._games += 1
        try:
            yield generator
        finally:
            self._games -= 1
            self._idle.set()

    def close(self) -> None:
        if self._generator:
            self._generator.close()
