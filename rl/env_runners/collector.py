"""What the single-agent and the multi-agent collector have in common."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rl.data.batch import Batch
from rl.env.episode import EpisodeSummary, MappingFn
from rl.env_runners.lane import Lane
from rl.errors import require_module

# Called with a hook's name, the episode and the env's index.
EpisodeHook = Callable[[str, Any, int], None]


class Collector:
    """Steps a runner's envs and feeds its lanes. An env whose episode ends starts another if `may_start`."""

    def __init__(self, rng: np.random.Generator, hook: EpisodeHook | None, record_infos: bool) -> None:
        self._rng, self._hook, self._record_infos = rng, hook, record_infos
        # Replaced, never changed: an episode keeps the ones that it started with.
        self.lanes: dict[str, Lane] = {}
        self.mapping_fn: MappingFn
        self.may_start: Callable[[int], bool] = lambda env_index: True
        self.playing = 0
        self.first_infos: Sequence[Any] = ()
        self.finished: list[EpisodeSummary] = []

    def start(self) -> None:
        """Begin anew in every env that `may_start`."""
        raise NotImplementedError

    def step(self) -> int:
        """Step each playing env once, and return how many env steps that was."""
        raise NotImplementedError

    def cut(self, limit: int | None) -> dict[Lane, Batch]:
        """The rows that are complete. `limit` env steps are kept to exactly, where a step is a row."""
        raise NotImplementedError

    def _new_episode_id(self) -> int:
        return self._rng.bit_generator.random_raw() >> 4


def lane_of(lanes: dict[str, Lane], module_id: str) -> Lane:
    if module_id not in lanes:
        require_module("policy_mapping_fn", module_id, lanes)
    return lanes[module_id]
