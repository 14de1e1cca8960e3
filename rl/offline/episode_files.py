"""Our own Parquet files: a row per step, whole episodes, and a header with the version and the spaces."""

import json
import os
import time
import uuid
import zlib
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.torch

from rl.checkpoint import durable
from rl.checkpoint.encoding import Encoder, decode
from rl.data import tree
from rl.errors import BadEnvData
from rl.offline.episode import Episode, Spaces

FORMAT_VERSION = 1
HEADER, BOUNDS, CHECKSUM = b"rl.episodes", b"rl.bounds", b"rl.checksum"
FILE_BYTES, FILE_SECONDS = 32 << 20, 60


@dataclass(frozen=True)
class Header:
    spaces: Spaces
    agents: list[Hashable]
    rows: int
    columns: list[str]


class EpisodeWriter:
    """Writes episodes into new files in `folder`, each of which appears whole or not at all.

    A file is written once 32 MB or a minute's episodes have gathered, and at `close()`.
    """

    def __init__(self, folder: str | os.PathLike[str], observation_space: gym.Space, action_space: gym.Space) -> None:
        self.folder, self.spaces = Path(folder).expanduser(), Spaces(observation_space, action_space)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._episodes: list[Episode] = []
        self._bytes, self._since = 0, time.monotonic()

    def add(self, episode: Episode) -> None:
        """Gather a finished episode. A file is written when enough have gathered, and at `close`."""
        rows = {len(leaf) + 1 for _, leaf in tree.leaves((episode.actions, episode.rewards))}
        if not len(episode) or rows | {len(leaf) for _, leaf in tree.leaves(episode.obs)} != {len(episode) + 1}:
            raise ValueError("An episode needs at least one action, a reward for each, and one more observation.")
        if episode.action_logp is not None and np.shape(episode.action_logp) != (len(episode),):
            raise ValueError("An episode's action_logp needs one number for each action.")
        if self._episodes and (episode.action_logp is None) != (self._episodes[0].action_logp is None):
            self.close()  # A file has that column for all its episodes, or for none.
        self._episodes.append(episode)
        self._bytes += episode.nbytes
        if self._bytes >= FILE_BYTES or time.monotonic() - self._since >= FILE_SECONDS:
            self.close()

    def close(self) -> None:
        """Write what has gathered. The writer can be used again."""
        if self._episodes:
            content = pa.BufferOutputStream()
            pq.write_table(self._table(), content, compression="zstd", write_page_checksum=True)
            name = f"episodes-{time.time_ns()}-{uuid.uuid4().hex[:8]}.parquet"
            durable.replace_file(self.folder / name, content.getvalue())
        self._episodes, self._bytes, self._since = [], 0, time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _table(self) -> pa.Table:
        episodes = self._episodes
        lengths = np.array([len(episode) for episode in episodes])
        owner = np.repeat(np.arange(len(episodes)), lengths)
        is_last = np.diff(owner, append=-1) != 0
        terminated = np.array([episode.terminated for episode in episodes], bool)[owner]
        steps = {
            "eps_id": np.array([episode.id_ for episode in episodes])[owner],
            "obs": tree.concat([tree.take(episode.obs, np.s_[:-1]) for episode in episodes]),
            "actions": tree.concat([episode.actions for episode in episodes]),
            "rewards": np.concatenate([episode.rewards for episode in episodes]),
            "terminateds": is_last & terminated,
            "truncateds": is_last & ~terminated,
        }
        if masks := [episode.action_mask for episode in episodes if episode.action_mask is not None]:
            shape = masks[0].shape[1:]
            every = [np.ones((len(e), *shape), bool) if e.action_mask is None else e.action_mask for e in episodes]
            steps["action_mask"] = np.concatenate(every)
        if episodes[0].action_logp is not None:
            logps: list[Any] = [episode.action_logp for episode in episodes]
            steps["action_logp"] = np.concatenate(logps, dtype=np.float32)
        columns = {name: _arrow(leaf) for name, leaf in tree.leaves(steps)}
        finals = tree.concat([tree.take(episode.obs, np.s_[-1:]) for episode in episodes])
        for name, leaf in tree.leaves(finals, "new_obs"):
            columns[name] = _arrow(leaf).take(pa.array(owner, mask=~is_last))

        agents: list[Any] = [episode.agent_id for episode in episodes]
        if agents != [None] * len(agents):
            numbered = all(isinstance(agent, int | np.integer) for agent in agents)
            agents = [int(agent) if numbered else str(agent) for agent in agents]
            columns["agent_id"] = pa.array(agents).take(owner)
        header = Header(self.spaces, list(dict.fromkeys(agents)), len(owner), list(columns))
        return pa.table(columns, metadata=_metadata(header))


def _arrow(values: np.ndarray) -> pa.Array:
    """Anything but a single number is stored as a flat list."""
    flat = pa.array(values.reshape(-1))
    return flat if values.ndim == 1 else pa.ListArray.from_arrays(np.arange(len(values) + 1) * values[0].size, flat)


def _metadata(header: Header) -> dict[bytes, bytes]:
    encoder = Encoder()
    fields = {**vars(header), "spaces": encoder.encode(list(header.spaces), "spaces", with_code=True)}
    if encoder.code:
        raise ValueError(f"{header.spaces} cannot be recorded. Use Gymnasium's own spaces, not subclasses of them.")
    text = json.dumps({"format_version": FORMAT_VERSION, **fields}).encode()
    bounds = safetensors.torch.save(encoder.tensors).hex().encode()
    return {HEADER: text, BOUNDS: bounds, CHECKSUM: b"%d" % zlib.crc32(text + bounds)}


def read_header(file: pq.ParquetFile, path: Path) -> Header | None:
    """None for a table that is not one of ours. It runs no code from the file."""
    metadata = file.metadata.metadata or {}
    if not metadata.keys() & {HEADER, BOUNDS, CHECKSUM}:
        return None
    text, bounds = metadata.get(HEADER, b""), metadata.get(BOUNDS, b"")
    if metadata.get(CHECKSUM) != b"%d" % zlib.crc32(text + bounds):
        raise BadEnvData(f"{path} is damaged: its header fails its checksum. Remove it, or record it again.")
    fields = json.loads(text)
    if (version := fields.pop("format_version")) != FORMAT_VERSION:
        raise BadEnvData(f"{path} has format {version}, and this version reads {FORMAT_VERSION}. Upgrade rlcore.")
    if fields["columns"] != file.schema_arrow.names:
        raise BadEnvData(f"{path} is damaged: its columns are not those that were written. Record it again.")
    spaces = decode(fields["spaces"], safetensors.torch.load(bytes.fromhex(bounds.decode())), lambda code: None)
    return Header(**{**fields, "spaces": Spaces(*spaces)})
