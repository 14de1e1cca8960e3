"""One module's experience: flat columns, cut by offsets into segments."""

from collections.abc import Iterator, KeysView, Sequence
from typing import Any

import numpy as np

from rl.data import tree
from rl.data.device_array import as_array
from rl.data.tree import Tree


class Batch:
    """Columns of N rows. Rows `offsets[i]:offsets[i + 1]` are one agent's consecutive decisions in one episode.

    A row's reward is all that the agent received until its next decision, or its end. `last` holds the
    module's inputs (`obs`, and any mask and state) after each segment's last row. A segment that `terminated` needs
    none: if its env gave no usable one, its own last row stands in.

    Given only columns, the batch is one terminated segment.
    """

    def __init__(
        self,
        columns: dict[str, Tree],
        *,
        offsets: Any = None,
        terminated: Any = None,
        last: dict[str, Tree] | None = None,
        episode_ids: Any = None,
        agent_ids: Any = None,
    ) -> None:
        self.columns = tree.tree_map(as_array, columns)
        lengths = {path: len(leaf) for path, leaf in tree.leaves(self.columns)}
        if len(set(lengths.values())) != 1:
            raise ValueError(f"A Batch needs columns with the same number of rows, but got {lengths}.")
        rows = next(iter(lengths.values()))
        self.offsets = np.asarray(([0, rows] if rows else [0]) if offsets is None else offsets, np.int64)
        if self.offsets[0] != 0 or self.offsets[-1] != rows or (np.diff(self.offsets) <= 0).any():
            raise ValueError(f"offsets must rise from 0 to the number of rows, {rows}, but are {offsets}.")
        count = len(self.offsets) - 1
        self.terminated = np.ones(count, bool) if terminated is None else np.asarray(terminated, bool)
        self.last = tree.tree_map(as_array, last or {})
        self.episode_ids = np.arange(count) if episode_ids is None else np.asarray(episode_ids)
        self.agent_ids = tree.objects([None] * count if agent_ids is None else agent_ids)
        if len(self.terminated) != count or not (self.last or self.terminated.all()):
            raise ValueError(
                f"terminated needs a flag for each of the {count} segments, and if one is False, "
                "last={'obs': ...} must give each segment's last observation."
            )

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def __getitem__(self, column: str) -> Tree:
        return self.columns[column]

    def __setitem__(self, column: str, values: Tree) -> None:
        self.columns[column] = values

    def __contains__(self, column: str) -> bool:
        return column in self.columns

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __repr__(self) -> str:
        return f"Batch({len(self)} rows in {len(self.terminated)} segments: {', '.join(self.columns)})"

    def keys(self) -> KeysView[str]:
        """The columns' names."""
        return self.columns.keys()

    @property
    def ends(self) -> np.ndarray:
        """Each segment's last row."""
        return self.offsets[1:] - 1

    def get_state(self) -> dict[str, Any]:
        """The arguments that make this batch again."""
        return dict(vars(self))

    def segments(self, start: int, stop: int) -> "Batch":
        """A view of segments `start` to `stop`."""
        part = slice(start, stop)
        return Batch(
            tree.take(self.columns, slice(self.offsets[start], self.offsets[stop])),
            offsets=self.offsets[start : stop + 1] - self.offsets[start],
            terminated=self.terminated[part],
            last=tree.take(self.last, part),
            episode_ids=self.episode_ids[part],
            agent_ids=self.agent_ids[part],
        )

    def chunks(self, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Segments cut into chunks of at most `length`: row indices `[B, T]`, and which of them are real.

        Padding repeats a chunk's last row, so that it is valid input for any module and distribution.
        """
        counts = -(-np.diff(self.offsets) // length)
        nth = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        starts, ends = np.repeat(self.offsets[:-1], counts) + nth * length, np.repeat(self.ends, counts)
        rows = starts[:, None] + np.arange(min(length, np.diff(self.offsets).max(initial=1)))
        return np.minimum(rows, ends[:, None]), rows <= ends[:, None]

    @staticmethod
    def concat(batches: Sequence["Batch"]) -> "Batch":
        """All the batches' segments, in order."""
        if len(batches) == 1:
            return batches[0]
        lengths = np.concatenate([np.diff(batch.offsets) for batch in batches])
        return Batch(
            tree.concat([batch.columns for batch in batches]),
            offsets=np.concatenate([[0], lengths.cumsum()]),
            terminated=np.concatenate([batch.terminated for batch in batches]),
            last=tree.concat([batch.last for batch in batches]),
            episode_ids=np.concatenate([batch.episode_ids for batch in batches]),
            agent_ids=np.concatenate([batch.agent_ids for batch in batches]),
        )


def unchecked_batch(
    columns: dict[str, Tree],
    offsets: np.ndarray,
    terminated: np.ndarray,
    last: dict[str, Tree],
    episode_ids: np.ndarray,
    agent_ids: np.ndarray,
) -> Batch:
    """A batch of arrays that are right by construction. For a few rows, the checks cost more than the sampling."""
    batch = Batch.__new__(Batch)
    batch.columns, batch.offsets, batch.terminated, batch.last = columns, offsets, terminated, last
    batch.episode_ids, batch.agent_ids = episode_ids, agent_ids
    return batch
