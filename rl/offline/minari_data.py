"""Minari's data sets as chunks of columns, one chunk per episode."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rl.data import tree
from rl.data.table_files import clear_errors
from rl.errors import BadEnvData
from rl.extras import require_extra
from rl.offline.episode import Spaces
from rl.offline.tables import Chunk

PREFIX, METADATA = "minari:", "data/metadata.json"
EPISODES_PER_PART = 16


def is_minari(given: str) -> bool:
    return given.startswith(PREFIX) or (Path(given).expanduser() / METADATA).is_file()


def minari_parts(given: str) -> list[tuple[Callable[[int], Iterator[Chunk]], Callable[[], Any]]]:
    """Runs of episodes that can be read in any order: for each, its chunks and its spaces. Nothing is downloaded."""
    require_extra("minari", f"Reading {given}")
    import minari
    from minari.storage import get_dataset_path

    name = given.removeprefix(PREFIX)
    folder = Path(given).expanduser() if name == given else get_dataset_path(name)
    if not (folder / METADATA).is_file():
        raise BadEnvData(f"The Minari data set {name} is not at {folder}. Run: minari download {name}")
    with clear_errors(given):
        data = minari.MinariDataset(folder / "data")
    spaces = {None: Spaces(data.observation_space, data.action_space)}
    runs = np.split(data.episode_indices, range(EPISODES_PER_PART, len(data), EPISODES_PER_PART))
    return [(partial(_chunks, given, data, indices), spaces.copy) for indices in runs]


def _chunks(given: str, data: Any, indices: np.ndarray, size: int) -> Iterator[Chunk]:
    with clear_errors(given):
        for episode in data.iterate_episodes(indices):
            if steps := len(episode.rewards):
                columns = {
                    "eps_id": np.full(steps, episode.id),
                    "obs": tree.take(episode.observations, np.s_[:-1]),
                    "new_obs": tree.take(episode.observations, np.s_[1:]),
                    "actions": episode.actions,
                    "rewards": episode.rewards,
                    "terminateds": episode.terminations,
                    "truncateds": episode.truncations,
                }
                yield Chunk(f"{given}, episode {episode.id}", dict(tree.leaves(columns)), range(steps))
