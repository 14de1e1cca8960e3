"""What a transport does for the store, and the rules for versions that all transports share."""

from collections.abc import Collection
from typing import Protocol

from rl.errors import suggest
from rl.runtime import Ref
from rl.weights.handle import WeightsHandle
from rl.weights.packing import Bucket, Packed

ABANDONED_AFTER_S = 3600.0
"""A bucket that waits this long for its commit belongs to a dead writer, and is dropped."""


class MissingWeights(ValueError):
    """The key or version asked for was never written, or is gone."""


class Transport(Protocol):
    """Where versions live. Buckets are shared first; a commit then shows all of them at once."""

    def share(self, bucket: Bucket) -> Ref:
        """Take one bucket of a version that no reader can see yet."""

    def hand_over(self, packed: Packed) -> Packed:
        """What one rank shared, in a small form that it can pickle to the rank that commits."""

    def commit(self, key: str, packed: Packed, version: int | None, keep: int) -> int:
        """Publish `packed` atomically, evict what is neither pinned nor among the last `keep`."""

    def versions(self, key: str) -> list[int]:
        """The whole versions of `key`, oldest first."""

    def handle(self, key: str, version: int | None) -> WeightsHandle:
        """That version, or the latest. Raises `MissingWeights`."""

    def set_pinned(self, key: str, version: int, pinned: bool, keep: int) -> None:
        """Pin or unpin a version, then evict as `commit` does."""

    def delete(self, key: str) -> None:
        """Forget every version of `key`, if there are any."""

    def close(self) -> None:
        """Give back what this transport holds."""


def next_version(key: str, versions: Collection[int], asked: int | None) -> int:
    """The number of a new version: `asked`, or one more than the latest."""
    latest = max(versions, default=0)
    if asked is not None and asked <= latest:
        raise ValueError(
            f"version={asked} is not after {latest}, the latest version of {key!r}. "
            "Leave version out, or delete the key first."
        )
    return asked or latest + 1


def find_version(key: str, versions: Collection[int], asked: int | None, keys: Collection[str] = ()) -> int:
    """`asked`, or the latest version, if it is among `versions`."""
    if not versions:
        raise MissingWeights(
            f"No weights are stored under the key {key!r}.{suggest(key, keys)} "
            "Put some first, or call wait_for_version."
        )
    latest = max(versions)
    if asked is None or asked in versions:
        return asked or latest
    if asked > latest:
        raise MissingWeights(
            f"Version {asked} of {key!r} is not written yet; the latest is {latest}. Call wait_for_version."
        )
    raise MissingWeights(
        f"Version {asked} of {key!r} was evicted or skipped; the store has {sorted(versions)}. "
        "Pin a version that you will need later, or raise keep."
    )


def evictable(versions: Collection[int], pinned: Collection[int], keep: int) -> list[int]:
    """The versions that are neither pinned nor among the last `keep`."""
    return [version for version in sorted(versions)[:-keep] if version not in pinned]
