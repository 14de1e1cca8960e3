"""The versioned store that users and the LearnerGroup call."""

import time
from collections.abc import Mapping
from typing import Self

from torch import Tensor, nn

from rl.weights.handle import WeightsHandle
from rl.weights.layout import is_sharded
from rl.weights.memory import MemoryTransport
from rl.weights.packing import BUCKET_BYTES, Packed, pack, require_count
from rl.weights.transport import MissingWeights, Transport


class WeightStore:
    """Numbered, immutable copies of state dicts, by key. A reader sees a whole version or none.

    Args:
        transport: Where the versions live. By default, in this process.
        keep: How many of each key's latest versions stay, besides the pinned ones.
        bucket_bytes: The most that is moved in one piece.
    """

    def __init__(self, transport: Transport | None = None, *, keep: int = 2, bucket_bytes: int = BUCKET_BYTES) -> None:
        require_count("keep", keep)
        require_count("bucket_bytes", bucket_bytes)
        if transport is not None and (isinstance(transport, type) or not hasattr(transport, "commit")):
            raise TypeError(
                f"transport is {transport!r}, which is not a transport. Pass RayTransport(), "
                "FolderTransport(path) or BroadcastTransport() from rl.weights, or leave it out."
            )
        self._transport: Transport | None = transport or MemoryTransport()
        self.keep, self.bucket_bytes = keep, bucket_bytes

    def put_state_dict(self, key: str, state_dict: Mapping[str, Tensor], version: int | None = None) -> int:
        """Publish a copy of `state_dict` and return its version. With DTensors, all their ranks must call."""
        transport = self._checked(key, version)
        if isinstance(state_dict, Mapping) and any(map(is_sharded, state_dict.values())):
            from rl.weights.collective import put_sharded

            return put_sharded(
                state_dict, transport, self.bucket_bytes, lambda whole: self.put_packed(key, whole, version)
            )
        return self.put_packed(key, pack(state_dict, transport.share, self.bucket_bytes), version)

    def put_packed(self, key: str, packed: Packed, version: int | None = None) -> int:
        """Publish what `pack` made. Versions count from 1; to resume, give a `version` after the latest."""
        transport = self._checked(key, version)
        if not isinstance(packed, Packed):
            raise TypeError(f"packed is a {type(packed).__name__}. Call pack on it, or use put_state_dict.")
        if name := packed.layout.first_incomplete():
            raise ValueError(f"packed holds only some shards of {name!r}. Call put_state_dict on all of its ranks.")
        return transport.commit(key, packed, version, self.keep)

    def get_state_dict(
        self, key: str, into: nn.Module | Mapping[str, Tensor] | None = None, version: int | None = None
    ) -> dict[str, Tensor]:
        """Load a version, the latest by default: into new tensors, or in place into those of `into`."""
        while True:
            handle = self.handle(key, version)
            try:
                return handle.load(into)
            except MissingWeights:
                # A folder may evict the latest version between our finding and opening it.
                if version is not None or self.latest_version(key) == handle.version:
                    raise

    def handle(self, key: str, version: int | None = None) -> WeightsHandle:
        """A picklable handle to a version, the latest by default. It says which version it loads."""
        return self._checked(key, version).handle(key, version)

    def versions(self, key: str) -> list[int]:
        """The versions of `key` that can be read, oldest first."""
        return self._checked(key).versions(key)

    def latest_version(self, key: str) -> int:
        """The newest whole version of `key`, or 0 if there is none."""
        return max(self.versions(key), default=0)

    def wait_for_version(self, key: str, version: int, timeout: float = 60.0) -> int:
        """Wait until `version` or a later one is written, and return the latest. Raises `TimeoutError`."""
        require_count("version", version)
        deadline, pause = time.monotonic() + timeout, 0.0005
        while (latest := self.latest_version(key)) < version:
            if time.monotonic() >= deadline:
                raise TimeoutError(
                    f"Gave up after {timeout:g} s of waiting for version {version} of {key!r}; "
                    f"the latest is {latest or 'none'}. Check that its writer is alive, or raise timeout."
                )
            time.sleep(pause)
            pause = min(2 * pause, 0.02)
        return latest

    def pin(self, key: str, version: int) -> None:
        """Keep a version until `unpin` or `delete`. Pins are not counted: one `unpin` undoes them all."""
        require_count("version", version)
        self._checked(key).set_pinned(key, version, True, self.keep)

    def unpin(self, key: str, version: int) -> None:
        """Let a version be evicted, at once if it is not among the last `keep`."""
        require_count("version", version)
        self._checked(key).set_pinned(key, version, False, self.keep)

    def delete(self, key: str) -> None:
        """Forget every version of `key`, pinned or not. Its versions then count from 1 again."""
        self._checked(key).delete(key)

    def close(self) -> None:
        """Close the transport. A folder keeps its files. Closing twice is harmless."""
        transport, self._transport = self._transport, None
        if transport:
            transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _checked(self, key: str, version: int | None = None) -> Transport:
        if not isinstance(key, str):
            raise TypeError(f"key must be a str, such as a module id, not a {type(key).__name__}.")
        if version is not None:
            require_count("version", version)
        if self._transport is None:
            raise ValueError("This WeightStore is closed. Make a new one.")
        return self._transport
