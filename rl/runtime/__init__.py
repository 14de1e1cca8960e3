"""The one seam between in-process and Ray execution."""

from collections.abc import Sequence

from rl.runtime.base import Future, Ref, Resources, Runtime, Worker, WorkerDied
from rl.runtime.local import LocalRef, LocalRuntime

__all__ = [
    "Future",
    "LocalRef",
    "LocalRuntime",
    "Ref",
    "Resources",
    "Runtime",
    "Worker",
    "WorkerDied",
    "runtime_for",
]


def runtime_for(remote_workers: Sequence[Resources], timeout: float) -> Runtime:
    """Ray, with a place for each of these workers. Without any, this process, and Ray is not even imported."""
    if not remote_workers:
        return LocalRuntime()
    from rl.runtime.ray_runtime import RayRuntime

    return RayRuntime(remote_workers, timeout)
