"""The one seam between in-process and Ray execution."""

from rl.runtime.base import Future, Ref, Resources, Runtime, Worker, WorkerDied
from rl.runtime.local import LocalRef, LocalRuntime

__all__ = ["Future", "LocalRef", "LocalRuntime", "Ref", "Resources", "Runtime", "Worker", "WorkerDied"]
