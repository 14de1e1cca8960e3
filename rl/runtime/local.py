"""In-process execution: a call is a direct call, and its errors are raised on the spot."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rl.ops.seeding import GlobalGenerators
from rl.runtime import imports
from rl.runtime.base import Future, Ref, Resources, invoke


@dataclass(eq=False)
class LocalRef:
    """A value that is already here. It serves as both a `Ref` and a `Future`."""

    value: Any

    def get(self) -> Any:
        return self.value

    def result(self, timeout: float, waiting_for: str) -> Any:
        return self.value


class LocalWorker:
    """Draws from the generators of the seeded run that made it, also when the user calls its group directly."""

    def __init__(self, instance: Any) -> None:
        self._instance = instance
        self._generators, self._thread = GlobalGenerators.in_place(), threading.get_ident()

    def call(self, method: str | Callable[..., Any], *args: Any) -> Future:
        generators = self._generators
        # From another thread, it would take the generators away under the user's own code.
        if generators is None or generators.depth or threading.get_ident() != self._thread:
            return LocalRef(invoke(self._instance, method, args))
        with generators:
            return LocalRef(invoke(self._instance, method, args))

    def stop(self, timeout: float) -> None:
        if hasattr(self._instance, "close"):
            self._instance.close()


class LocalRuntime:
    def spawn(self, factory: Callable[[], Any], resources: Resources) -> LocalWorker:
        with imports.inherited():
            return LocalWorker(factory())

    def wait(self, futures: Sequence[Future], timeout: float) -> list[Future]:
        return list(futures)

    @staticmethod
    def share(value: Any) -> Ref:
        return LocalRef(value)

    @staticmethod
    def node_address() -> str:
        return "127.0.0.1"

    def close(self) -> None:
        pass
