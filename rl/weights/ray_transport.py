"""Versions in Ray's object store, owned by an actor of their own so that they outlive their writers."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rl.runtime import Ref, ray_session
from rl.runtime.ray_runtime import RayFuture, RayRef
from rl.runtime.threads import available_cores
from rl.weights.handle import WeightsHandle
from rl.weights.memory import MemoryTransport
from rl.weights.packing import Bucket, Packed
from rl.weights.transport import ABANDONED_AFTER_S


class RayTransport:
    """Pass its store to any Ray actor or task. The versions last until the process that made it closes it.

    Args:
        timeout: Seconds to wait for each answer of the actor that owns the versions.
    """

    def __init__(self, timeout: float = 120.0) -> None:
        ray_session.connect()
        self._timeout, self._is_maker = timeout, True
        # On the maker's node and outside any placement group, so that losing a worker's node loses nothing.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._keeper = ray.remote(_Keeper).options(num_cpus=0, scheduling_strategy=here).remote()

    def share(self, bucket: Bucket) -> Ref:
        """Put the bucket in the object store."""
        return (_MakersRef if self._is_maker else RayRef)(ray.put(bucket))

    def hand_over(self, packed: Packed) -> Packed:
        """Swap references for tokens, because Ray never frees an object once its reference is pickled."""
        return Packed(packed.layout, self._ask("stage", packed.buckets))

    def commit(self, key: str, packed: Packed, version: int | None, keep: int) -> int:
        """Publish `packed`, in one call to the keeper."""
        refs = [ref if isinstance(ref, RayRef | _Token) else self.share(ref.get()) for ref in packed.buckets]
        return self._ask("commit", key, Packed(packed.layout, refs), version, keep)

    def versions(self, key: str) -> list[int]:
        """The versions of `key`, oldest first."""
        return self._ask("versions", key)

    def handle(self, key: str, version: int | None) -> WeightsHandle:
        """A handle that keeps its data alive, even after eviction."""
        return self._ask("handle", key, version)

    def set_pinned(self, key: str, version: int, pinned: bool, keep: int) -> None:
        """Pin or unpin a version."""
        self._ask("set_pinned", key, version, pinned, keep)

    def delete(self, key: str) -> None:
        """Forget `key`."""
        self._ask("delete", key)

    def close(self) -> None:
        """In the maker, end the keeper and every version. In a copy, do nothing."""
        if self._is_maker:
            self._is_maker = False
            if ray.is_initialized():
                ray.kill(self._keeper)
            ray_session.disconnect()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_is_maker": False}

    def _ask(self, method: str, *args: Any) -> Any:
        future = RayFuture(self._keeper.answer.remote(method, *args))
        answer = future.result(self._timeout, "the weight store's actor, which ends when its maker closes it")
        if isinstance(answer, ValueError):
            raise answer
        return answer


class _MakersRef(RayRef):
    """Put by the transport's maker. It lives as long as the keeper, which therefore need not copy it."""


@dataclass(frozen=True)
class _Token:
    """Stands for a bucket that the keeper holds until its commit."""

    id: uuid.UUID
    expires: float

    def get(self) -> Any:
        raise AssertionError("A bucket that was handed over is read only after its commit.")


class _Keeper(MemoryTransport):
    """The actor. A Ray object dies with the process that put it, so the keeper puts a worker's again."""

    def __init__(self) -> None:
        super().__init__()
        self._staged: dict[_Token, Ref] = {}
        self._copiers = ThreadPoolExecutor(min(4, available_cores()))

    def answer(self, method: str, *args: Any) -> Any:
        try:
            return getattr(self, method)(*args)
        except ValueError as mistake:  # Returned, since Ray would bury its message under a traceback.
            return mistake.with_traceback(None)

    def stage(self, refs: list[Ref]) -> list[_Token]:
        now = time.monotonic()
        new = {_Token(uuid.uuid4(), now + ABANDONED_AFTER_S): ref for ref in self._adopt(refs)}
        self._staged = {token: ref for token, ref in self._staged.items() if token.expires > now} | new
        return list(new)

    def commit(self, key: str, packed: Packed, version: int | None, keep: int) -> int:
        return super().commit(key, Packed(packed.layout, self._adopt(packed.buckets)), version, keep)

    def _adopt(self, refs: list[Ref]) -> list[Ref]:
        return list(self._copiers.map(self._adopt_one, refs))

    def _adopt_one(self, ref: Ref) -> Ref:
        if isinstance(ref, _Token):
            return self._staged.pop(ref)
        return ref if isinstance(ref, _MakersRef) else RayRef(ray.put(ref.get()))
