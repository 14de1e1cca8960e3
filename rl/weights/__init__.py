"""Versioned weights: published by one process, loaded in place by others."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rl.weights.handle import WeightsHandle
from rl.weights.memory import MemoryTransport
from rl.weights.packing import Packed, pack
from rl.weights.store import WeightStore
from rl.weights.transport import MissingWeights, Transport

if TYPE_CHECKING:
    from rl.weights.broadcast import BroadcastTransport
    from rl.weights.folder import FolderTransport
    from rl.weights.ray_transport import RayTransport

__all__ = [
    "BroadcastTransport",
    "FolderTransport",
    "MemoryTransport",
    "MissingWeights",
    "Packed",
    "RayTransport",
    "Transport",
    "WeightStore",
    "WeightsHandle",
    "pack",
]

_LAZY = {"BroadcastTransport": "broadcast", "FolderTransport": "folder", "RayTransport": "ray_transport"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
