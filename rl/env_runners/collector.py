"""What the single-agent and the multi-agent collector have in common."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rl.data.batch import Batch
from rl.env.episode import EpisodeSummary, MappingFn
from rl.env_runners.module_sampler import ModuleSampler
from rl.errors import require_module

# Called with a hook's name, the episode and the env's index.
EpisodeHook = Callable[[str, Any, int], None]


class Collector:
    """Steps a runner's envs and feeds its samplers. An env whose episode ends starts another if `may_start`."""

    def __init__(self, rng: np.random.Generator, hook: EpisodeHook | None, record_infos: bool) -> None:
        self.rng, self._hook, self._record_infos = rng, hook, record_infos
        # Replaced, never changed: an episode keeps the ones that it started with.
        self.samplers: dict[str, ModuleSampler] = {}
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

    def truncate(self, length: float) -> None:
        """Between steps, end the episodes that have this length. Their envs wait for the next `start`."""
        raise NotImplementedError

    def cut(self, limit: int | None) -> dict[ModuleSampler, Batch]:
        """The rows that are complete. `limit` env steps are kept to exactly, where a step is a row."""
        raise NotImplementedError

    def reseed(self, seeds: Sequence[int]) -> None:
        """Reset each env with its seed. The next `start` begins with what those resets gave."""
        raise NotImplementedError

    def remap(self, samplers: dict[str, ModuleSampler], mapping_fn: MappingFn) -> None:
        """For the episodes that start from now on."""
        self.samplers, self.mapping_fn = samplers, mapping_fn

    def samplers_in_play(self) -> list[ModuleSampler]:
        """Those that episodes under way need, whether or not their modules have been removed since."""
        return []

    def get_state(self, samplers: list[ModuleSampler]) -> dict[str, Any]:
        """Right after a `cut`. It shares what it holds, and names a sampler by its place in `samplers`."""
        return {"random": self.rng.bit_generator.state, "playing": self.playing}

    def set_state(self, state: Mapping[str, Any], samplers: list[ModuleSampler]) -> None:
        self.rng.bit_generator.state, self.playing, self.finished = state["random"], state["playing"], []

    def _new_episode_id(self) -> int:
        return self.rng.bit_generator.random_raw() >> 4


def sampler_of(samplers: dict[str, ModuleSampler], module_id: str) -> ModuleSampler:
    if module_id not in samplers:
        require_module("policy_mapping_fn", module_id, samplers)
    return samplers[module_id]
