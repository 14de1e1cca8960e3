"""`dict[ModuleID, Batch]` whose data stays where it is until someone reads it."""

from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rl.data.batch import Batch
from rl.runtime import LocalRef, Ref, WorkerDied


class Part(NamedTuple):
    """The segments that start in rows `start:stop` of a batch that may be in another process."""

    ref: Ref
    start: int
    stop: int

    def fetch(self) -> Batch:
        batch: Batch = self.ref.get()
        if (self.start, self.stop) == (0, len(batch)):
            return batch
        return batch.segments(*np.searchsorted(batch.offsets, [self.start, self.stop]).tolist())


class Samples(MutableMapping[str, Batch]):
    """Batches by module id. Looking a module up fetches its batch; listing the modules does not."""

    def __init__(self, batches: Mapping[str, Batch] | None = None, env_steps: int = 0) -> None:
        self.env_steps = env_steps
        self.parts: dict[str, list[Part]] = {}
        # What connectors have seen while sampling, per module and fragment. The first update takes it.
        self.statistics: dict[str, list[Any]] = {}
        if batches:
            self.update(batches)

    def __getitem__(self, module_id: str) -> Batch:
        batch, _ = gather(self.parts[module_id])
        if batch is None:
            raise WorkerDied(f"The samples of {module_id!r} were lost with the env runner that held them.")
        self[module_id] = batch  # Kept, so that the reader's changes reach the learners.
        return batch

    def __setitem__(self, module_id: str, batch: Batch) -> None:
        if not isinstance(batch, Batch):
            raise TypeError(f"The batch of {module_id!r} is a {type(batch).__name__}. Wrap it: rl.Batch(...).")
        self.parts[module_id] = [Part(LocalRef(batch), 0, len(batch))]

    def __delitem__(self, module_id: str) -> None:
        del self.parts[module_id]

    def __contains__(self, module_id: object) -> bool:
        return module_id in self.parts

    def __iter__(self) -> Iterator[str]:
        return iter(self.parts)

    def __len__(self) -> int:
        return len(self.parts)

    def rows(self, module_id: str) -> int:
        return sum(part.stop - part.start for part in self.parts[module_id])

    def extend(self, other: "Samples") -> None:
        self.env_steps += other.env_steps
        for module_id, parts in other.parts.items():
            self.parts.setdefault(module_id, []).extend(parts)
        for module_id, statistics in other.statistics.items():
            self.statistics.setdefault(module_id, []).extend(statistics)

    def shard(self, module_id: str, index: int, count: int) -> list[Part]:
        """About the `index`-th of `count` equal shares of a module's rows, in whole segments."""
        total = self.rows(module_id)
        low, high = total * index // count, total * (index + 1) // count
        shard = []
        for part in self.parts[module_id]:
            if max(low, 0) < min(high, part.stop):
                shard.append(Part(part.ref, max(low, 0), min(high, part.stop)))
            low, high = low - part.stop, high - part.stop
        return shard


def gather(parts: Sequence[Part]) -> tuple[Batch | None, int]:
    """The parts as one batch, and how many rows were lost because their holder has died."""
    batches, lost = [], 0
    for part in parts:
        try:
            batches.append(part.fetch())
        except WorkerDied:
            lost += part.stop - part.start
    return Batch.concat(batches) if batches else None, lost
