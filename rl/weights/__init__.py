"""Versioned weights: published by one process, loaded in place by others."""

from importlib import import_module
from typing import Any

from rl.weights.handle import WeightsHandle
from rl.weights.memory import MemoryTransport
from rl.weights.packing import Packed, pack
from rl.weights.store import WeightStore
from rl.weights.transport import MissingWeights, Transport

__all__ = [
    "MemoryTransport",
    "MissingWeights",
    "Packed",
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
