"""A replay's column of stacked observations, in which each frame is held once."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rl.data.ring import fill, rows_of

LEAST_BYTES = 1024  # A smaller observation is not worth taking apart.
MOST_FRAMES = 32
# The stacking is judged by this many steps that changed the observation, or by all that the first rows had.
CHANGES_TO_JUDGE, ROWS_TO_JUDGE = 16, 4096


class Frames:
    """Each step holds its stack's oldest frame. The newer ones are the oldest of the steps that followed.

    A step that nothing follows, or whose follower's stack is not its own moved on by a frame, also holds its other
    frames, as its tail. So any observations come back exactly, and forgetting the oldest step harms no other.
    Until `judge` has found how frames are stacked, they have a width of 0, and a tail is a whole observation.
    """

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, links: np.ndarray) -> None:
        self.shape, self.dtype, self._links = (len(links), *shape), dtype, links
        self._lay_out(0, 0)

    @property
    def is_stacked(self) -> bool:
        return self._width > 0

    @property
    def nbytes(self) -> int:
        return self._oldest.nbytes + sum(tail.nbytes for tail in self._tails.values())

    def __setitem__(self, slots: np.ndarray, stacks: np.ndarray) -> None:
        self._oldest[slots], self._has_tail[slots] = self._part(stacks, 0, self._width), True
        for slot, tail in zip(slots.tolist(), self._part(stacks, self._width, None)):
            self._tails[slot] = tail.astype(self.dtype)

    def join(self, slots: np.ndarray) -> None:
        """Drop the tails that the followers repeat. `slots` are oldest first, and their followers were just set."""
        for slot, follower in self._pairs(slots) if self._width else ():
            tail, width = self._tails[slot], self._width
            if np.array_equal(self._part(tail, 0, width), self._oldest[follower]) and np.array_equal(
                self._part(tail, width, None), self._part(self._tails[follower], 0, -width)
            ):
                del self._tails[slot]
                self._has_tail[slot] = False

    def judge(self, slots: np.ndarray) -> bool:
        """Look for the stacking in the complete steps `slots`, oldest first. Returns False if there is none."""
        pairs = ((self._tails[slot], self._tails[follower]) for slot, follower in self._pairs(slots))
        changes = [pair for pair in pairs if not np.array_equal(*pair)][: 4 * CHANGES_TO_JUDGE]
        if len(changes) < CHANGES_TO_JUDGE and len(slots) < min(ROWS_TO_JUDGE, self.shape[0] // 2):
            return True
        for axis in (0, len(self.shape) - 2) if changes else ():
            before, after = (np.moveaxis(np.stack(side), axis + 1, 1) for side in zip(*changes))
            for width in range(1, (length := before.shape[1]) // 2 + 1):
                if length % width == 0 and length // width <= MOST_FRAMES:
                    moved_on = (before[:, width:] == after[:, :-width]).reshape(len(changes), -1).all(1)
                    if moved_on.mean() > 0.5:
                        stacks = self._tails
                        self._lay_out(axis, width)
                        for slot, stack in stacks.items():
                            self[np.array([slot])] = stack[None]
                        self.join(slots)
                        return True
        return False

    def take(self, slots: np.ndarray, axis: int = 0) -> np.ndarray:
        """The observations in `slots`, as an array's method of this name gives rows."""
        flat, shape = slots.ravel(), (*slots.shape, *self.shape[1:])
        if not self._width:
            blank = np.zeros(self.shape[1:], self.dtype)
            return np.array([self._tails.get(slot, blank) for slot in flat.tolist()], self.dtype).reshape(shape)
        depth, path = self.shape[1 + self._axis] // self._width, [flat]
        for _ in range(depth - 1):
            path.append(np.where(self._has_tail[path[-1]], path[-1], self._links[path[-1]] % self.shape[0]))
        steps = np.stack(path, 1)
        stacks = np.ascontiguousarray(np.moveaxis(self._oldest.take(steps, 0), 1, 1 + self._axis))
        stacks = stacks.reshape(len(flat), *self.shape[1:])
        ends = self._has_tail[steps[:, :-1]]
        for row in np.flatnonzero(ends.any(1)).tolist():
            place = int(ends[row].argmax())
            rest = self._part(stacks[row], (place + 1) * self._width, None)
            rest[...] = self._part(self._tails[steps[row, place]], 0, rest.shape[self._axis])
        return stacks.reshape(shape)

    def get_state(self, first: int, stop: int) -> dict[str, Any]:
        steps = first + np.flatnonzero(self._has_tail[np.arange(first, stop) % self.shape[0]])
        return {
            "layout": [list(self.shape[1:]), self._axis, self._width],
            "oldest": rows_of(self._oldest, first, stop) if self._width else self._oldest[:0],
            "tail_steps": steps,
            "tails": [self._tails[step % self.shape[0]] for step in steps.tolist()],  # They are never written to.
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any], links: np.ndarray, stop: int) -> "Frames":
        (shape, axis, width), capacity = state["layout"], len(links)
        frames = cls(tuple(shape), state["oldest"].dtype, links)
        frames._lay_out(axis, width)
        fill(frames._oldest, state["oldest"], stop)
        for step, tail in zip(np.asarray(state["tail_steps"]).tolist(), state["tails"]):
            if step >= stop - capacity:
                frames._tails[step % capacity], frames._has_tail[step % capacity] = np.asarray(tail), True
        return frames

    def _lay_out(self, axis: int, width: int) -> None:
        self._axis, self._width = axis, width
        self._oldest = blank_column(
            [width if at == axis + 1 else size for at, size in enumerate(self.shape)], self.dtype
        )
        self._has_tail = np.zeros(self.shape[0], bool)
        self._tails: dict[int, np.ndarray] = {}

    def _pairs(self, slots: np.ndarray) -> list[tuple[int, int]]:
        followers = self._links[slots] % self.shape[0]
        return [pair for pair in zip(slots.tolist(), followers.tolist()) if pair[0] != pair[1]]

    def _part(self, stacks: np.ndarray, start: int, stop: int | None) -> np.ndarray:
        """Of one stack, or of each of several."""
        return stacks[(..., slice(start, stop), *[slice(None)] * (len(self.shape) - 2 - self._axis))]


def blank_column(shape: Any, dtype: np.dtype) -> np.ndarray:
    """Zeros, which take memory only once they are written to."""
    try:
        return np.zeros(shape, dtype)
    except MemoryError as error:
        raise ValueError(f"The replay does not fit ({error}). Lower replay_buffer_config's capacity.") from None
