"""A ring of one module's latest steps, from which n-step transitions and sequences are drawn."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from rl.data import tree
from rl.data.batch import Batch
from rl.data.columns import Columns
from rl.data.frames import LEAST_BYTES, Frames, blank_column
from rl.data.ring import fill, rows_of
from rl.data.sum_tree import SumTree
from rl.data.tree import Tree

OPEN = -1
MIN_PRIORITY = 1e-6
_LEAVES = np.ndarray, Frames
INPUTS = (Columns.OBS, Columns.ACTION_MASK, Columns.STATE_IN, Columns.ENV_STATE)


class Replay:
    """Holds each observation once, in its own dtype, with a link to the one that followed.

    Steps are numbered as they come, and step i lies in slot i % capacity. A terminal step links to itself. A cut
    segment's last observation is an `OPEN` step, which gets its action if the episode goes on in a later batch.
    Links only lead to newer steps, so overwriting the oldest breaks none. Stacked frames are held once each.

    With `alpha`, steps are drawn in proportion to their last error to that power (Schaul et al. 2016).
    """

    def __init__(self, capacity: int, alpha: float | None = None) -> None:
        self.capacity, self._alpha = capacity, alpha
        self.rows_added = 0
        self._first = self._stop = self._complete = 0
        self._inputs: dict[str, Tree] = {}
        self._actions: Tree = None
        self._extras: dict[str, Tree] = {}
        self._frames: list[Frames] = []  # Those among the inputs.
        self._rewards, self._links = np.zeros(capacity, np.float32), np.full(capacity, OPEN)
        self._open: dict[str, int] = {}  # By episode and agent, oldest first.
        self._priorities, self._top_priority = None if alpha is None else SumTree(capacity), 1.0

    def __len__(self) -> int:
        """The number of steps that can be drawn."""
        return self._complete

    def add(self, batch: Batch, extras: Mapping[str, Tree] | None = None) -> None:
        """Store a batch's rows. `extras` are more columns, which come back with the rows that are drawn."""
        extras = dict(extras or {})
        owners = [f"{episode}/{agent}" for episode, agent in zip(batch.episode_ids.tolist(), batch.agent_ids.tolist())]
        if len(set(owners)) == len(owners):
            return self._add(batch, extras, owners)
        # A segment can go on only from what has been stored, so one episode's fragments are stored in turn.
        cuts, met = [0], set[Any]()
        for segment, owner in enumerate(owners):
            if owner in met:
                cuts, met = [*cuts, segment], set()
            met.add(owner)
        for start, stop in pairwise([*cuts, len(owners)]):
            rows = slice(batch.offsets[start], batch.offsets[stop])
            self._add(batch.segments(start, stop), tree.take(extras, rows), owners[start:stop])

    def draw(self, count: int, rng: np.random.Generator, beta: float = 0.0) -> tuple[np.ndarray, np.ndarray | None]:
        """The numbers of `count` random steps and, with priorities, their importance weights, of at most 1."""
        if self._priorities:
            slots = self._priorities.draw(count, rng)
            priorities = self._priorities.values[slots]
            return self._first + (slots - self._first) % self.capacity, (priorities.min() / priorities) ** beta
        steps = rng.integers(self._first, self._stop, count)
        (again,) = (self._links[self._slots(steps)] == OPEN).nonzero()
        while len(again):
            steps[again] = redrawn = rng.integers(self._first, self._stop, len(again))
            again = again[self._links[self._slots(redrawn)] == OPEN]
        return steps, None

    def transitions(
        self,
        steps: np.ndarray,
        n_step: int,
        gamma: float,
        length: int | None = None,
        rng: np.random.Generator | None = None,
    ) -> dict[str, Tree]:
        """Drawn steps' inputs and actions, the discounted `rewards` of up to `n_step` steps, and what follows those.

        `next` holds the inputs that follow, and `discounts` the weight of their value: 0 after a termination.
        With a `length`, each step starts a sequence, and the columns are `[B, T, ...]` with a `loss_mask`.
        `rng` is for a subclass that chooses anything at random.
        """
        if length is not None:
            steps, real = self._sequences(steps, length)
        own = self._slots(steps)
        rewards, reached = self._rewards[own], self._links[own]
        discounts = np.float32(gamma) * (reached != steps)
        for _ in range(n_step - 1):
            slots = self._slots(reached)
            links = self._links[slots]
            goes_on = links != OPEN
            rewards += discounts * goes_on * self._rewards[slots]
            discounts *= np.where(goes_on, np.float32(gamma) * (links != reached), 1)
            reached = np.maximum(links, reached)
        columns = {
            **(_rows(self._extras, own) if self._extras else {}),
            **self._inputs_in(own),
            Columns.ACTIONS: _rows(self._actions, own),
            Columns.REWARDS: rewards,
            Columns.DISCOUNTS: discounts,
            Columns.NEXT: self._inputs_in(self._slots(reached)),
        }
        if length is not None:
            # Near a cut, several rows lead to the same step, and a recurrent module sees it rightly only once.
            real[:, 1:] &= (reached[:, 1:] != reached[:, :-1]) | (discounts[:, 1:] == 0)
            columns[Columns.LOSS_MASK] = real
        return columns

    def update_priorities(self, steps: np.ndarray, errors: np.ndarray) -> None:
        """Take the latest errors of steps that were drawn with weights."""
        assert self._priorities and self._alpha is not None
        finite = np.isfinite(errors)
        priorities = (errors[finite].astype(np.float64) + MIN_PRIORITY) ** self._alpha
        self._priorities.set(steps[finite] % self.capacity, priorities)
        self._top_priority = float(priorities.max(initial=self._top_priority))

    def get_state(self) -> dict[str, Any]:
        """The steps, oldest first."""
        span = self._first, self._stop

        def rows(own: np.ndarray | Frames) -> Any:
            return [own.get_state(*span)] if isinstance(own, Frames) else rows_of(own, *span)  # A list is a leaf.

        return {
            "columns": tree.tree_map(rows, self._columns()) if self._inputs else None,
            "extras": tree.tree_map(rows, self._extras),
            "priorities": rows(self._priorities.values[: self.capacity]) if self._priorities else None,
            "top_priority": self._top_priority,
            "stop": self._stop,
            "rows_added": self.rows_added,
            "open": dict(self._open),
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Fill an empty replay. Its capacity and its kind may differ from the saved one's."""
        assert not self._stop
        if state["columns"] is None:
            return
        self._stop, self.rows_added, self._top_priority = state["stop"], state["rows_added"], state["top_priority"]

        def restored(rows: Any) -> np.ndarray | Frames:
            if isinstance(rows, list):
                return Frames.from_state(rows[0], self._links, self._stop)
            fill(own := self._column(rows), rows, self._stop)
            return own

        *columns, links = state["columns"]
        fill(self._links, links, self._stop)
        self._inputs, self._actions, self._rewards, self._extras = tree.tree_map(
            restored, (*columns, state.get("extras", {}))
        )
        self._find_frames()
        self._first = self._stop - min(len(links), self.capacity)
        self._open = {owner: step for owner, step in state["open"].items() if step >= self._first}
        slots = np.arange(self._first, self._stop) % self.capacity
        complete = self._links[slots] != OPEN
        self._complete = int(complete.sum())
        if self._priorities:
            saved = state["priorities"]
            self._priorities.set(slots, complete * self._top_priority if saved is None else saved[-self.capacity :])

    def _add(self, batch: Batch, extras: dict[str, Tree], owners: list[str]) -> None:
        columns = batch.columns
        inputs = {name: columns[name] for name in INPUTS if name in columns}
        if not self._inputs:
            self._allocate(inputs, columns[Columns.ACTIONS])
        resumed = self._resumed(owners, inputs[Columns.OBS], batch.offsets[:-1])
        steps, links, lasts, stop = _numbered(batch, resumed, self._stop)
        self._advance(stop - self._stop)

        rows = inputs, columns[Columns.ACTIONS], columns[Columns.REWARDS], links
        if np.count_nonzero(forgotten := steps < self._first):
            steps, rows, extras = tree.take((steps, rows, extras), ~forgotten)
        slots = self._slots(steps)
        _put(self._columns(), slots, rows)
        for name, values in extras.items():
            if name not in self._extras:
                self._extras[name] = tree.tree_map(self._column, values)
            _put((self._extras[name],), slots, (values,))
        self._complete += len(slots)
        self.rows_added += len(batch)
        if self._priorities:
            self._priorities.set(slots, self._top_priority)

        if lasts := {segment: step for segment, step in lasts.items() if step >= self._first}:
            last = {name: batch.last[name] for name in inputs}
            if len(lasts) < len(owners):
                last = tree.take(last, list(lasts))
            if (mask := last.get(Columns.ACTION_MASK)) is not None:  # At a time limit, an env may allow nothing.
                last[Columns.ACTION_MASK] = mask | ~mask.any(1, keepdims=True)
            _put(self._inputs, np.array([step % self.capacity for step in lasts.values()]), last)
            for segment, step in lasts.items():
                self._open[owners[segment]] = step
        self._link(steps)

    def _link(self, steps: np.ndarray) -> None:
        """These steps have just got their actions and links. Each episode's are in order."""
        for frames in self._frames:
            if frames.is_stacked:
                frames.join(self._slots(steps))
                continue
            slots = np.arange(self._first, self._stop) % self.capacity
            if not frames.judge(slots[self._links[slots] != OPEN]):
                plain = self._column(frames)
                plain[slots] = frames.take(slots)
                self._inputs = tree.tree_map(lambda own: plain if own is frames else own, self._inputs)  # noqa: B023
                self._find_frames()

    def _columns(self) -> tuple[Tree, ...]:
        return self._inputs, self._actions, self._rewards, self._links

    def _column(self, rows: Any) -> np.ndarray:
        return blank_column((self.capacity, *rows.shape[1:]), _stored_type(rows))

    def _allocate(self, inputs: dict[str, Tree], actions: Tree) -> None:
        def for_observations(rows: np.ndarray) -> np.ndarray | Frames:
            is_large = math.prod(rows.shape[1:]) * _stored_type(rows).itemsize >= LEAST_BYTES
            return Frames(rows.shape[1:], _stored_type(rows), self._links) if is_large else self._column(rows)

        self._inputs = {
            name: tree.tree_map(for_observations if name == Columns.OBS else self._column, own)
            for name, own in inputs.items()
        }
        self._actions = tree.tree_map(self._column, actions)
        self._find_frames()

    def _find_frames(self) -> None:
        self._frames = [own for _, own in tree.leaves(self._inputs) if isinstance(own, Frames)]

    def _slots(self, steps: np.ndarray) -> np.ndarray:
        return steps % self.capacity if self._stop > self.capacity else steps

    def _resumed(self, owners: list[str], obs: Tree, starts: np.ndarray) -> list[int]:
        """For each segment, the open step that it continues, or `OPEN`. A fragment in between may have been lost."""
        steps = [self._open.pop(owner, OPEN) for owner in owners]
        slots = np.array([step % self.capacity for step in steps], np.int64)

        def drop_those_that_differ(column: np.ndarray, rows: np.ndarray) -> None:
            differs = column.take(slots, 0) != rows.take(starts, 0)
            if np.count_nonzero(differs):
                for segment in np.flatnonzero(differs.reshape(len(steps), -1).any(1)):
                    steps[segment] = OPEN

        tree.tree_map(drop_those_that_differ, self._inputs[Columns.OBS], obs)
        return steps

    def _advance(self, count: int) -> None:
        """Make room for `count` new steps, by forgetting the oldest."""
        first = max(self._first, self._stop + count - self.capacity)
        if first > self._first:
            freed = np.arange(self._first, min(first, self._stop)) % self.capacity
            self._complete -= int(np.count_nonzero(self._links[freed] != OPEN))
            self._links[freed] = OPEN
            if self._priorities:
                self._priorities.set(freed, 0.0)
        self._first, self._stop = first, self._stop + count
        while self._open and self._open[oldest := next(iter(self._open))] < first:
            del self._open[oldest]

    def _sequences(self, starts: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Padding repeats a sequence's last step, which is valid input for any module."""
        path = [starts]
        for _ in range(length - 1):
            links = self._links[path[-1] % self.capacity]
            path.append(np.where(self._links[links % self.capacity] == OPEN, path[-1], links))
        steps = np.stack(path, 1)
        return steps, np.diff(steps, prepend=OPEN) != 0

    def _inputs_in(self, slots: np.ndarray) -> dict[str, Tree]:
        return {
            name: _rows(column, slots[:, 0] if name == Columns.STATE_IN else slots)
            for name, column in self._inputs.items()
        }


def _numbered(batch: Batch, resumed: list[int], stop: int) -> tuple[np.ndarray, np.ndarray, dict[int, int], int]:
    """Each row's step and link, the step of each cut segment's last observation, and the next unused number.

    Each row takes a new step from `stop` on, unless it fills an open one, and so does each such observation.
    Most batches have few rows, for which lists are several times faster than arrays.
    """
    steps: list[int] = []
    links: list[int] = []
    lasts = {}
    segments = zip(pairwise(batch.offsets.tolist()), resumed, batch.terminated.tolist())
    for segment, ((start, end), open_step, terminated) in enumerate(segments):
        if open_step != OPEN:
            steps.append(open_step)
        new = range(stop, stop + end - len(steps))
        steps += new
        links += steps[start + 1 :]
        stop = new.stop
        if terminated:
            links.append(steps[-1])
        else:
            links.append(stop)
            lasts[segment] = stop
            stop += 1
    return np.array(steps, np.int64), np.array(links, np.int64), lasts, stop


def _stored_type(rows: Any) -> np.dtype:
    return np.dtype(np.float32 if rows.dtype.kind == "f" else rows.dtype)


def _rows(columns: Tree, slots: np.ndarray) -> Tree:
    """`take` copies short rows several times faster than indexing does."""
    if isinstance(columns, np.ndarray):
        return columns.take(slots, 0)
    return tree.tree_map(lambda column: column.take(slots, 0), columns)


def _put(into: Tree, slots: np.ndarray, values: Tree) -> None:
    for key, column in into.items() if isinstance(into, dict) else enumerate(into):
        if isinstance(column, _LEAVES):
            column[slots] = values[key]
        else:
            _put(column, slots, values[key])
