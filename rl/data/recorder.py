"""From arrays in time order to a `Batch` in segment order."""

import copy
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from rl.data import tree
from rl.data.batch import Batch, unchecked_batch
from rl.data.columns import Columns
from rl.data.tree import Tree

NO_STREAM = -1
INPUTS = (Columns.OBS, Columns.ACTION_MASK, Columns.STATE_IN, Columns.ENV_STATE)


class Recorder:
    """Logs one module's steps as they come, and sorts them once per fragment.

    A stream is one agent's life in one episode. Decisions and rewards are logged apart, and a stream's
    n-th reward belongs to its n-th decision; a decision without one yet is waiting. Whatever is logged
    under `NO_STREAM` is discarded. The recorder keeps the arrays it is given: never change them.
    """

    def __init__(self) -> None:
        self._next_stream = 0
        self._owners: dict[int, tuple[int, Hashable]] = {}
        self._ended: dict[int, bool] = {}
        self._rows: list[tuple[Any, dict[str, Tree]]] = []
        self._rewards: list[tuple[Any, Any]] = []
        self._finals: list[tuple[Any, dict[str, Tree]]] = []

    def open(self, episode_id: int, agent_id: Hashable) -> int:
        stream, self._next_stream = self._next_stream, self._next_stream + 1
        self._owners[stream] = episode_id, agent_id
        return stream

    def reopen(self, stream: int) -> int:
        """Terminate a stream, and open another for the same agent and episode."""
        self.close(stream, True)
        return self.open(*self._owners[stream])

    def add_rows(self, streams: Sequence[int] | np.ndarray, columns: dict[str, Tree]) -> None:
        self._rows.append((streams, columns))

    def add_rewards(self, streams: Sequence[int] | np.ndarray, rewards: Any) -> None:
        self._rewards.append((streams, rewards))

    def take_back_rewards(self, places: list[int]) -> None:
        """Forget these entries of the latest rewards, so that their rows wait again."""
        streams, rewards = self._rewards[-1]
        self._rewards[-1] = tree.replace(streams, places, NO_STREAM), rewards

    def add_finals(self, streams: Sequence[int] | np.ndarray, inputs: dict[str, Tree]) -> None:
        """What these streams' agents observed at their end."""
        self._finals.append((streams, inputs))

    def close(self, stream: int, terminated: bool) -> None:
        """End a stream. If it has a waiting row, that row's inputs serve as its last, and the row is dropped."""
        self._ended[stream] = terminated

    def cut(self, current: tuple[Any, dict[str, Tree]] | None = None, limit: int | None = None) -> Batch | None:
        """The earliest `limit` rewarded rows. `current` is the streams about to act, with their inputs."""
        if current and self._is_one_block(current[0], limit):
            return self._cut_block(*current)
        batch = None
        if self._rewards:
            batch = self._cut(current, limit)
        held = {int(stream) for streams, _ in self._rewards for stream in streams}
        for stream in self._ended.keys() - held:
            del self._ended[stream], self._owners[stream]
        self._rows, self._finals = self._of_open_streams(self._rows), self._of_open_streams(self._finals)
        return batch

    def get_state(self) -> dict[str, Any]:
        return {name: copy.copy(value) for name, value in vars(self).items()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        vars(self).update({name: copy.copy(state[name]) for name in vars(self)})

    def _is_one_block(self, streams: Any, limit: int | None) -> bool:
        """Whether just these open streams have acted, all at every step, and all their rows are to be shipped."""
        steps = len(self._rows)
        if not steps or steps != len(self._rewards) or self._ended or self._finals:
            return False
        for (acted, _), (paid, _) in zip(self._rows, self._rewards):
            if acted is not streams or paid is not streams:
                return False
        return (limit is None or steps * len(streams) <= limit) and NO_STREAM not in streams.tolist()

    def _cut_block(self, streams: np.ndarray, current: dict[str, Tree]) -> Batch:
        """What `_cut` gives for such a log, without searching it. Short fragments are mostly of this kind."""
        steps, count = len(self._rows), len(streams)
        columns = tree.concat([columns for _, columns in self._rows])
        columns[Columns.REWARDS] = np.concatenate([rewards for _, rewards in self._rewards], dtype=np.float32)
        self._rows, self._rewards = [], []
        last = {name: current[name] for name in INPUTS if name in columns}
        if count == 1:
            last = tree.copy(last)
        else:
            order = streams.argsort()
            rows = order if steps == 1 else np.add.outer(order, np.arange(0, steps * count, count)).ravel()
            streams, columns, last = streams[order], tree.take(columns, rows), tree.take(last, order)
        episode_ids, agent_ids = zip(*map(self._owners.__getitem__, streams.tolist()))
        offsets = np.arange(0, steps * count + 1, steps, dtype=np.int64)
        return unchecked_batch(
            columns, offsets, np.zeros(count, bool), last, np.array(episode_ids), tree.objects(agent_ids)
        )

    def _cut(self, current: tuple[Any, dict[str, Tree]] | None, limit: int | None) -> Batch | None:
        paid, rewards = _merge(self._rewards)
        paid, rewards = paid[paid != NO_STREAM], rewards[paid != NO_STREAM]
        limit = len(paid) if limit is None else limit
        self._rewards = [(paid[limit:], rewards[limit:])] if limit < len(paid) else []
        paid, rewards = paid[:limit], rewards[:limit]
        if not len(paid):
            return None
        streams, counts = np.unique(paid, return_counts=True)
        offsets = np.concatenate([[0], counts.cumsum()])

        acted, columns = _merge(self._rows)
        order = acted.argsort(kind="stable")
        firsts = np.searchsorted(acted[order], streams)
        rows = order[np.repeat(firsts - offsets[:-1], counts) + np.arange(len(paid))]
        waiting = np.ones(len(acted), bool)
        waiting[rows] = False
        waiting &= acted != NO_STREAM
        self._rows = [(acted[waiting], tree.take(columns, waiting))]

        # What follows a segment is its stream's first waiting row, or else its final or current inputs.
        # A terminated stream may have none of these; its own last row then fills the place.
        inputs = {name: columns[name] for name in INPUTS if name in columns}
        followers = [(acted[waiting], tree.take(inputs, waiting)), *self._finals, *filter(None, [current])]
        followed, candidates = _merge([*followers, (streams, tree.take(inputs, rows[offsets[1:] - 1]))])
        known, first = np.unique(followed, return_index=True)

        unfinished = set(self._rewards[0][0].tolist()) if self._rewards else ()
        ids = streams.tolist()
        episode_ids, agent_ids = zip(*[self._owners[stream] for stream in ids])
        return Batch(
            {**tree.take(columns, rows), Columns.REWARDS: rewards[paid.argsort(kind="stable")].astype("f4")},
            offsets=offsets,
            terminated=[self._ended.get(stream, False) and stream not in unfinished for stream in ids],
            last=tree.take(candidates, first[np.searchsorted(known, streams)]),
            episode_ids=episode_ids,
            agent_ids=agent_ids,
        )

    def _of_open_streams(self, log: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
        if not log:
            return []
        streams, values = _merge(log)
        keep = np.array([stream in self._owners for stream in streams.tolist()], bool)
        return [(streams[keep], tree.take(values, keep))] if keep.any() else []


def _merge(log: Sequence[tuple[Any, Tree]]) -> tuple[np.ndarray, Tree]:
    streams, values = zip(*log)
    return tree.concat(streams), tree.concat(values)
