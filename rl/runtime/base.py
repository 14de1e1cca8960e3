"""What the rest of the library knows about where its workers run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol


class WorkerDied(RuntimeError):
    """A worker's process is gone, or a value that it held is."""


@dataclass(frozen=True)
class Resources:
    """What one worker needs. `role` names it in messages."""

    role: str
    cpus: float = 1
    gpus: float = 0


class Ref(Protocol):
    """A small, picklable reference to a value that stays where it is until someone reads it."""

    def get(self) -> Any: ...


class Future(Protocol):
    def result(self, timeout: float, waiting_for: str) -> Any:
        """The call's value. Raises what the call raised, `WorkerDied` or `TimeoutError`."""


class Worker(Protocol):
    def call(self, method: str | Callable[..., Any], *args: Any) -> Future:
        """Run a method by name, or `method(instance, *args)`. Calls run in the order they were made."""

    def stop(self, timeout: float) -> None:
        """Wait up to `timeout` for the instance's `close()`, then end the worker."""


class Runtime(Protocol):
    def spawn(self, factory: Callable[[], Any], resources: Resources) -> Worker:
        """Start a worker around the object that `factory` returns."""

    def wait(self, futures: Sequence[Future], timeout: float) -> list[Future]:
        """The finished ones among `futures`, as soon as there is one. Empty after `timeout` seconds."""

    @staticmethod
    def share(value: Any) -> Ref:
        """Make `value` readable by the other workers. Picklable, so that workers can call it."""

    @staticmethod
    def node_address() -> str:
        """Where the other workers can reach the calling one. Picklable, like `share`."""

    def close(self) -> None:
        """Give back what the runtime reserved."""


def invoke(instance: Any, method: str | Callable[..., Any], args: Sequence[Any]) -> Any:
    return getattr(instance, method)(*args) if isinstance(method, str) else method(instance, *args)
