"""A ring of one module's latest steps, from which n-step transitions and sequences are drawn."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rl.data import tree
from rl.data.batch import Batch
from rl.data.columns import Columns
from rl.data.sum_tree import SumTree
from rl.data.tree import Tree

OPEN = -1
MIN_PRIORITY = 1e-6
INPUTS = (Columns.OBS, Columns.ACTION_MASK, Columns.STATE_IN)


class Replay:
    """Holds each observation once, in its own dtype, with a link to the one that followed.

    Steps are numbered as they come, and step i lies in slot i % capacity. A terminal step links to itself. A cut
    segment's last observation is an `OPEN` step, which gets its action if the episode goes on in a later batch.
    Links only lead to newer steps, so overwriting the oldest breaks none.

    With `alpha`, steps are drawn in proportion to their last error to that power (Schaul et al. 2016).
    """

    def __init__(self, capacity: int, alpha: float | None = None) -> None:
        self.capacity, self._alpha = capacity, alpha
        self.rows_added = 0
        self._first = self._stop = self._complete = 0
        self._inputs: dict[str, Tree] = {}
        self._actions: Tree = None
        self._rewards, self._links = np.zeros(capacity, np.float32), np.full(capacity, OPEN)
        self._open: dict[str, int] = {}  # By episode and agent, oldest first.
        self._priorities, self._top_priority = None if alpha is None else SumTree(capacity), 1.0

    def __len__(self) -> int:
        """The number of steps that can be drawn."""
        return self._complete

    def add(self, batch: Batch) -> None:
        inputs = {name: batch[name] for name in INPUTS if name in batch}
        if not self._inputs:
            self._allocate(inputs, batch[Columns.ACTIONS])
        owners = [f"{episode}/{agent}" for episode, agent in zip(batch.episode_ids.tolist(), batch.agent_ids)]
        starts, cut = batch.offsets[:-1], ~batch.terminated
        resumed = self._resumed(owners, tree.take(inputs[Columns.OBS], starts))

        # Each row takes a new step, unless it fills an open one, and so does each cut segment's last observation.
        taken = np.ones(len(batch), int)
        taken[starts] = resumed == OPEN
        taken[batch.ends] += cut
        steps = self._stop + taken.cumsum() - taken
        lasts = (steps + taken - 1)[batch.ends]
        steps[starts] = np.where(resumed == OPEN, steps[starts], resumed)
        links = np.roll(steps, -1)
        links[batch.ends] = np.where(cut, lasts, steps[batch.ends])
        self._advance(int(taken.sum()))

        kept = steps >= self._first
        slots = steps[kept] % self.capacity
        rows = inputs, batch[Columns.ACTIONS], batch[Columns.REWARDS], links
        _put(self._columns(), slots, rows if kept.all() else tree.take(rows, kept))
        self._complete += len(slots)
        self.rows_added += len(batch)
        if self._priorities:
            self._priorities.set(slots, self._top_priority)

        cut &= lasts >= self._first
        if cut.any():
            last = tree.take({name: batch.last[name] for name in inputs}, cut)
            if (mask := last.get(Columns.ACTION_MASK)) is not None:  # At a time limit, an env may allow nothing.
                mask |= ~mask.any(1, keepdims=True)
            _put(self._inputs, lasts[cut] % self.capacity, last)
            self._open |= {owners[i]: int(lasts[i]) for i in np.flatnonzero(cut)}

    def draw(self, count: int, rng: np.random.Generator, beta: float = 0.0) -> tuple[np.ndarray, np.ndarray | None]:
        """The numbers of `count` random steps and, with priorities, their importance weights, of at most 1."""
        if self._priorities:
            slots = self._priorities.draw(count, rng)
            priorities = self._priorities.values[slots]
            return self._first + (slots - self._first) % self.capacity, (priorities.min() / priorities) ** beta
        steps = rng.integers(self._first, self._stop, count)
        while (is_open := self._links[steps % self.capacity] == OPEN).any():
            steps[is_open] = rng.integers(self._first, self._stop, is_open.sum())
        return steps, None

    def transitions(self, steps: np.ndarray, n_step: int, gamma: float, length: int | None = None) -> dict[str, Tree]:
        """The steps' inputs and actions, the discounted `rewards` of up to `n_step` steps, and what follows those.

        `next` holds the inputs that follow, and `discounts` the weight of their value: 0 after a termination.
        With a `length`, each step starts a sequence, and the columns are `[B, T, ...]` with a `loss_mask`.
        """
        if length is not None:
            steps, real = self._sequences(steps, length)
        rewards, discounts, reached = np.zeros(steps.shape, np.float32), np.ones(steps.shape, np.float32), steps
        for _ in range(n_step):
            slots = reached % self.capacity
            links = self._links[slots]
            goes_on = links != OPEN
            rewards += discounts * goes_on * self._rewards[slots]
            discounts *= np.where(goes_on, np.float32(gamma) * (links != reached), 1)
            reached = np.maximum(links, reached)
        columns = {
            **self._inputs_at(steps),
            Columns.ACTIONS: tree.take(self._actions, steps % self.capacity),
            Columns.REWARDS: rewards,
            Columns.DISCOUNTS: discounts,
            Columns.NEXT: self._inputs_at(reached),
        }
        if length is not None:
            # Near a cut, several rows lead to the same step, and a recurrent module sees it rightly only once.
            real[:, 1:] &= (reached[:, 1:] != reached[:, :-1]) | (discounts[:, 1:] == 0)
            columns[Columns.LOSS_MASK] = real
        return columns

    def update_priorities(self, steps: np.ndarray, errors: np.ndarray) -> None:
        assert self._priorities and self._alpha is not None
        finite = np.isfinite(errors)
        priorities = (errors[finite].astype(np.float64) + MIN_PRIORITY) ** self._alpha
        self._priorities.set(steps[finite] % self.capacity, priorities)
        self._top_priority = float(priorities.max(initial=self._top_priority))

    def get_state(self) -> dict[str, Any]:
        slots = np.arange(self._first, self._stop) % self.capacity
        return {
            "columns": tree.take(self._columns(), slots) if self._inputs else None,
            "priorities": self._priorities.values[slots] if self._priorities else None,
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
        columns = tree.take(state["columns"], np.s_[-self.capacity :])
        self._allocate(*columns[:2])
        self._stop, self.rows_added, self._top_priority = state["stop"], state["rows_added"], state["top_priority"]
        self._first = self._stop - len(columns[-1])
        self._open = {owner: step for owner, step in state["open"].items() if step >= self._first}
        slots, complete = np.arange(self._first, self._stop) % self.capacity, columns[-1] != OPEN
        _put(self._columns(), slots, columns)
        self._complete = int(complete.sum())
        if self._priorities:
            saved = state["priorities"]
            self._priorities.set(slots, complete * self._top_priority if saved is None else saved[-self.capacity :])

    def _columns(self) -> tuple[Tree, ...]:
        return self._inputs, self._actions, self._rewards, self._links

    def _allocate(self, inputs: dict[str, Tree], actions: Tree) -> None:
        def empty(leaf: np.ndarray) -> np.ndarray:
            try:
                return np.zeros((self.capacity, *leaf.shape[1:]), np.float32 if leaf.dtype.kind == "f" else leaf.dtype)
            except MemoryError as error:
                raise ValueError(f"The replay does not fit ({error}). Lower replay_buffer_config's capacity.") from None

        self._inputs, self._actions = tree.tree_map(empty, (inputs, actions))

    def _resumed(self, owners: list[str], first_obs: Tree) -> np.ndarray:
        """For each segment, the open step that it continues, or `OPEN`. A fragment in between may have been lost."""
        steps = np.array([self._open.pop(owner, OPEN) for owner in owners])
        held = tree.take(self._inputs[Columns.OBS], steps % self.capacity)
        for _, equal in tree.leaves(tree.tree_map(np.equal, held, first_obs)):
            steps[~equal.reshape(len(steps), -1).all(1)] = OPEN
        return steps

    def _advance(self, count: int) -> None:
        """Make room for `count` new steps, by forgetting the oldest."""
        first = max(self._first, self._stop + count - self.capacity)
        freed = np.arange(self._first, min(first, self._stop)) % self.capacity
        self._first, self._stop = first, self._stop + count
        self._complete -= int((self._links[freed] != OPEN).sum())
        self._links[freed] = OPEN
        if self._priorities:
            self._priorities.set(freed, 0.0)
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

    def _inputs_at(self, steps: np.ndarray) -> dict[str, Tree]:
        slots = steps % self.capacity
        return {
            name: tree.take(column, slots[:, 0] if name == Columns.STATE_IN else slots)
            for name, column in self._inputs.items()
        }


def _put(into: Tree, slots: np.ndarray, values: Tree) -> None:
    tree.tree_map(lambda column, rows: column.__setitem__(slots, rows), into, values)
