"""The in-process transport, which is also the index of the Ray and broadcast transports."""

import threading
from typing import NoReturn

from rl.runtime import LocalRef, Ref
from rl.weights.handle import WeightsHandle
from rl.weights.packing import Bucket, Packed
from rl.weights.transport import evictable, find_version, next_version


class MemoryTransport:
    """Versions held by this process, for any of its threads. Their buckets stay wherever they were shared."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stored: dict[str, dict[int, Packed]] = {}
        self._pinned: dict[str, set[int]] = {}

    def share(self, bucket: Bucket) -> Ref:
        """Keep the bucket here."""
        return LocalRef(bucket)

    def hand_over(self, packed: Packed) -> Packed:
        """Refused: one process would have to hold every rank's shards."""
        raise ValueError(
            f"state_dict is sharded over several ranks, but a {type(self).__name__} has one writer. "
            "Use a FolderTransport or a RayTransport."
        )

    def commit(self, key: str, packed: Packed, version: int | None, keep: int) -> int:
        """Publish `packed`, without reading its buckets."""
        with self._lock:
            version = next_version(key, self._stored.get(key, {}), version)
            self._stored.setdefault(key, {})[version] = packed
            self._evict(key, keep)
            return version

    def versions(self, key: str) -> list[int]:
        """The versions of `key`, oldest first."""
        with self._lock:
            return list(self._stored.get(key, {}))

    def handle(self, key: str, version: int | None) -> WeightsHandle:
        """A handle that keeps its data alive, even after eviction."""
        with self._lock:
            version = find_version(key, self._stored.get(key, {}), version, self._stored)
            return WeightsHandle(key, version, self._stored[key][version])

    def set_pinned(self, key: str, version: int, pinned: bool, keep: int) -> None:
        """Pin or unpin a version."""
        with self._lock:
            if pinned:
                find_version(key, self._stored.get(key, {}), version, self._stored)
                self._pinned.setdefault(key, set()).add(version)
            else:
                self._pinned.get(key, set()).discard(version)
                self._evict(key, keep)

    def delete(self, key: str) -> None:
        """Forget `key`."""
        with self._lock:
            self._stored.pop(key, None)
            self._pinned.pop(key, None)

    def close(self) -> None:
        """Forget everything."""
        with self._lock:
            self._stored.clear()
            self._pinned.clear()

    def _evict(self, key: str, keep: int) -> None:
        for version in evictable(self._stored.get(key, {}), self._pinned.get(key, ()), keep):
            del self._stored[key][version]

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"A store on a {type(self).__name__} cannot be sent to another process, where it would miss "
            "later versions. Send store.handle(key), or use a RayTransport or a FolderTransport."
        )
