"""Endless passes over a share of a data set, shuffled within windows of bounded size."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from rl.errors import BadEnvData
from rl.offline.dataset import Dataset
from rl.offline.episode import Episode

SOURCES_PER_READER = 4  # With fewer, whole files would make the readers' shares too unequal.


class Piece(NamedTuple):
    episode: Episode
    start: int
    stop: int


class Found(NamedTuple):
    place: tuple[int, int]
    source: int
    episode: Episode


@dataclass(frozen=True, kw_only=True)
class Share:
    """Reader `index` of `count` takes its part of the episodes that are held out, or of the others."""

    index: int = 0
    count: int = 1
    holdout_share: float = 0.0
    held_out: bool = False

    def episodes(
        self, data: Dataset, rng: np.random.Generator | None = None, start: tuple[int, int] = (0, 0)
    ) -> Iterator[Found]:
        """`rng` shuffles the files. A later call with an equal one can `start` at any episode's `place`."""
        sources = data.sources()
        by_source = len(sources) >= SOURCES_PER_READER * self.count
        own = np.arange(len(sources))[self.index :: self.count] if by_source else np.arange(len(sources))
        for nth, source in list(enumerate((rng.permutation(own) if rng else own).tolist()))[start[0] :]:
            turn = itertools.count(source)
            for number, episode in enumerate(data.episodes(sources[source])):
                before, after = (math.ceil((source + number + step) * self.holdout_share) for step in (0, 1))
                is_own = (after > before) == self.held_out and (by_source or next(turn) % self.count == self.index)
                if is_own and (nth, number) >= start:
                    yield Found((nth, number), source, episode)


@dataclass
class _Position:
    passes: int = 0
    window_start: tuple[int, int] = (0, 0)
    taken: int = 0


class Stream:
    """Its state is a position, from which the window is read again. Data that fits one window is read only once."""

    def __init__(self, data: Dataset, share: Share, window_bytes: int, piece_length: int | None, seed: int) -> None:
        self._data, self._share, self._window_bytes, self._length = data, share, window_bytes, piece_length
        self._at = _Position()
        self.set_state({"seed": seed, **asdict(self._at)})

    @property
    def passes(self) -> int:
        return self._at.passes

    def take(self, rows: int) -> list[Piece]:
        """Whole pieces, until they have at least `rows` rows."""
        pieces = []
        while rows > 0:
            if not len(self._order):
                self._fill()
            if self._at.taken >= len(self._order):
                self._at = _Position(self._at.passes + (not self._ahead), self._ahead.place if self._ahead else (0, 0))
                self._fill()
            pieces.append(self._piece(self._order[self._at.taken]))
            self._at.taken += 1
            rows -= pieces[-1].stop - pieces[-1].start
        return pieces

    def get_state(self) -> dict[str, Any]:
        return {"seed": self._seed, **asdict(self._at)}

    def set_state(self, state: Mapping[str, Any]) -> None:
        self._seed, self._at = state["seed"], _Position(state["passes"], state["window_start"], state["taken"])
        self._window: list[Episode] = []
        self._order: Any = ()
        self._ahead: Found | None = None
        self._rest: Iterator[Found] = iter(())
        self._holds_all = False

    def _fill(self) -> None:
        if not self._holds_all:
            self._read_window()
        if not self._window and self._at.window_start != (0, 0):  # The data has shrunk since the position was saved.
            self._at = _Position(self._at.passes + 1)
            self._read_window()
        if not self._window:
            raise BadEnvData(
                f"{self._data.inputs} has no episode to train on for reader {self._share.index + 1} of "
                f"{self._share.count}. Add data, or lower num_env_runners or holdout_share."
            )
        rng = np.random.default_rng([self._seed, self._at.passes, *self._at.window_start])
        starts = [range(0, len(episode), self._length or len(episode)) for episode in self._window]
        self._order = rng.permutation([(index, start) for index, own in enumerate(starts) for start in own])

    def _read_window(self) -> None:
        at, size = self._at, 0
        if not self._ahead:
            self._rest = self._share.episodes(
                self._data, np.random.default_rng([self._seed, at.passes]), at.window_start
            )
            self._ahead = next(self._rest, None)
        self._window, found = [], []
        while self._ahead and size < self._window_bytes:
            found.append(self._ahead)
            size, self._ahead = size + self._ahead.episode.nbytes, next(self._rest, None)
        self._holds_all = bool(found) and at.window_start == (0, 0) and not self._ahead
        # Sorted, so that a window that is kept does not depend on the pass in which it was read.
        self._window = [own.episode for own in sorted(found, key=lambda own: own.source)]

    def _piece(self, entry: np.ndarray) -> Piece:
        episode, start = self._window[entry[0]], int(entry[1])
        return Piece(episode, start, min(start + (self._length or len(episode)), len(episode)))
