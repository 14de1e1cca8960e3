"""In-process execution: a call is a direct call, and its errors are raised on the spot."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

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
    def __init__(self, instance: Any) -> None:
        self._instance = instance

    def call(self, method: str | Callable[..., Any], *args: Any) -> Future:
        return LocalRef(invoke(self._instance, method, args))

    def stop(self, timeout: float) -> None:
        if hasattr(self._instance, "close"):
            self._instance.close()


class LocalRuntime:
    def spawn(self, factory: Callable[[], Any], resources: Resources) -> LocalWorker:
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
