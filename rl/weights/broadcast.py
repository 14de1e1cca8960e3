"""One rank's versions, copied to every other rank by torch.distributed."""

import json
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from rl.runtime import LocalRef, process_group
from rl.weights.handle import WeightsHandle
from rl.weights.layout import Chunk, Layout
from rl.weights.memory import MemoryTransport
from rl.weights.packing import Bucket, Packed, as_bytes
from rl.weights.transport import next_version


class BroadcastTransport(MemoryTransport):
    """Each rank keeps its own copy and its own pins. Every rank of the default process group must make one.

    A put on `source` ends when the other ranks have received it, which any read of their stores does.

    Args:
        source: The rank that writes. Its store's `keep` applies to all.
        ranks: The ranks that take part, `source` included. By default, all.
        timeout: Seconds to wait for the other ranks.
    """

    def __init__(self, source: int = 0, ranks: Sequence[int] | None = None, timeout: float = 120.0) -> None:
        super().__init__()
        if not dist.is_initialized():
            raise ValueError(
                "BroadcastTransport needs a process group. Call torch.distributed.init_process_group first."
            )
        ranks = sorted(range(dist.get_world_size()) if ranks is None else ranks)
        if source not in ranks:
            raise ValueError(f"source={source} is not among the ranks {ranks}. Name one of them.")
        self._source, self._timeout = source, timeout
        self._announced = 0
        self._unusable = "" if dist.get_rank() in ranks else f"This rank is not among ranks={ranks}."
        # A group of our own, so that weights never interleave with the caller's gradient reductions.
        group = process_group.subgroup(ranks, timeout)
        self._group: Any = None if self._unusable else group

    def commit(self, key: str, packed: Packed, version: int | None, keep: int) -> int:
        """Send `packed` to every rank, one broadcast per bucket."""
        version = next_version(key, super().versions(key), version)
        buckets = [ref.get() for ref in packed.buckets]
        self._announce({"key": key, "version": version, "keep": keep, "layout": packed.layout.to_json()})
        for number, chunks in _by_bucket(packed.layout).items():
            data = torch.cat([as_bytes(buckets[number].tensors[chunk.label]) for chunk in chunks])
            self._broadcast(data, key, version)
        return super().commit(key, packed, version, keep)

    def versions(self, key: str) -> list[int]:
        """The versions of `key`, after receiving what the source is sending."""
        self._catch_up()
        return super().versions(key)

    def handle(self, key: str, version: int | None) -> WeightsHandle:
        """A handle to this rank's copy, after receiving what the source is sending."""
        self._catch_up()
        return super().handle(key, version)

    def delete(self, key: str) -> None:
        """Forget `key` on every rank."""
        self._announce({"key": key, "version": None})
        super().delete(key)

    def close(self) -> None:
        """Forget this rank's copies and leave the group."""
        super().close()
        if self._group is not None and dist.is_initialized():
            dist.destroy_process_group(self._group)
        self._group, self._unusable = None, "It is closed."

    def _announce(self, message: dict[str, Any]) -> None:
        """Through the group's key-value store, which an idle reader can poll without blocking."""
        if self._unusable:
            raise ValueError(f"This BroadcastTransport cannot be used. {self._unusable} Make a new one.")
        if dist.get_rank() != self._source:
            raise ValueError(
                f"Rank {dist.get_rank()} cannot write to a BroadcastTransport with source={self._source}. "
                "Write on the source, and call wait_for_version here."
            )
        self._group.get_group_store().set(f"weights/{self._announced}", json.dumps(message))
        self._announced += 1

    def _catch_up(self) -> None:
        if self._unusable or dist.get_rank() == self._source:
            return
        board = self._group.get_group_store()
        while board.check([name := f"weights/{self._announced}"]):
            message = json.loads(board.get(name))
            self._announced += 1
            key, version = message["key"], message["version"]
            if version is None:
                super().delete(key)
            else:
                super().commit(key, self._receive(message), version, message["keep"])
                return  # A source that never pauses must not keep this rank from its own work.

    def _receive(self, message: dict[str, Any]) -> Packed:
        layout = Layout.from_json(message["layout"])
        buckets = [Bucket({}) for _ in range(1 + max((chunk.bucket for chunk in layout.chunks), default=-1))]
        for number, chunks in _by_bucket(layout).items():
            dtypes = [layout.specs[chunk.name].dtype for chunk in chunks]
            sizes = [math.prod(chunk.sizes) * dtype.itemsize for chunk, dtype in zip(chunks, dtypes)]
            data = torch.empty(sum(sizes), dtype=torch.uint8, device="cpu")
            data = self._broadcast(data, message["key"], message["version"]).cpu()
            for chunk, dtype, piece in zip(chunks, dtypes, data.split(sizes)):
                buckets[number].tensors[chunk.label] = piece.view(dtype).view(chunk.sizes)
        return Packed(layout, [LocalRef(bucket) for bucket in buckets])

    def _broadcast(self, data: Tensor, key: str, version: int) -> Tensor:
        if "cpu:" not in dist.get_backend_config(self._group):  # A default group may be NCCL's without that name.
            data = data.cuda()
        try:
            dist.broadcast(data, self._source, self._group)
        except RuntimeError as error:
            self._unusable = "An earlier broadcast failed, so its ranks are out of step."
            raise TimeoutError(
                f"A rank died, or {self._timeout:g} s passed, while we waited for all ranks to exchange "
                f"version {version} of {key!r}. Each reader must call wait_for_version while the source puts."
            ) from error
        return data


def _by_bucket(layout: Layout) -> dict[int, list[Chunk]]:
    """The chunks of each bucket, widest dtype first, so that each is aligned when they are concatenated."""
    groups: dict[int, list[Chunk]] = {}
    for chunk in sorted(layout.chunks, key=lambda chunk: -layout.specs[chunk.name].dtype.itemsize):
        groups.setdefault(chunk.bucket, []).append(chunk)
    return groups
