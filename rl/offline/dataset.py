"""A data set: its files, its spaces, and its rows joined into episodes."""

import itertools
import math
import os
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from glob import glob
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rl.core.rl_module.action_heads import head_for
from rl.data import tree
from rl.data.table_files import format_of
from rl.env.spaces import categories, flattener, has_mask, leaf_spaces
from rl.errors import BadEnvData, suggest
from rl.offline.episode import Episode, Spaces
from rl.offline.fields import ANY_NUMBER, FIELDS, FLAG, Fields, complete, is_among
from rl.offline.minari_data import is_minari, minari_parts
from rl.offline.tables import FORMATS, Chunk, header_of, read_chunks

Inputs = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
NUMBERS_PER_CHUNK, ROWS_PER_CHUNK = 1 << 20, 8192
_OPTIONAL = ("action_mask", "action_logp")
ROWS_WITHOUT_ENDS = 32  # A table that marks no episodes is taken in runs of this many rows.


@dataclass(frozen=True)
class Source:
    """A file, or some of a Minari data set's episodes."""

    chunks: Callable[[int], Iterator[Chunk]]
    own_spaces: Callable[[], dict[Hashable, Spaces]]


class _Run(NamedTuple):
    """A chunk's consecutive rows of one episode and agent, which are its `owner`."""

    fields: Fields
    spaces: Spaces
    rows: slice
    steps: dict[str, Any]
    owner: tuple[Any, Any]
    ends: bool
    terminates: bool


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """`spaces` are by agent. `needs_ends` names what needs a table to mark its episodes, if anything does.

    With `needs_transitions`, every row of an episode is followed by the observation that really followed it.
    """

    inputs: Inputs
    schema: Mapping[str, Any] = field(default_factory=dict)
    decimal: str = "."
    spaces: Mapping[Hashable, Spaces] = field(default_factory=dict)
    needs_rewards: bool = False
    needs_ends: str = ""
    needs_transitions: bool = False

    def sources(self) -> list[Source]:
        for name in self.schema:
            if name not in FIELDS:
                raise BadEnvData(f"input_read_schema has no field {name!r}.{suggest(name, FIELDS, 'Fields')}")
        inputs = [self.inputs] if isinstance(self.inputs, str | os.PathLike) else self.inputs
        return [source for given in inputs for source in self._sources_in(os.fspath(given))]

    def own_spaces(self) -> dict[Hashable, Spaces]:
        """The spaces that the data itself states, by agent."""
        found = {agent: own for source in self.sources() for agent, own in source.own_spaces().items()}
        if not found:
            raise BadEnvData(
                f"The tables in {self.inputs} do not state their spaces. Give an env, or its observation_space "
                "and action_space."
            )
        return found

    def episodes(self, source: Source) -> Iterator[Episode]:
        """Only one chunk and one episode are in memory at a time."""
        width = max(sum(math.prod(s.shape) for _, s in leaf_spaces(own.observation)) for own in self.spaces.values())
        left_open: set[Hashable] = set()
        runs: list[_Run] = []
        numbers = itertools.count()
        finish = _true_episodes if self.needs_transitions else lambda *found: [_episode(*found)]
        for chunk in source.chunks(max(1, min(ROWS_PER_CHUNK, NUMBERS_PER_CHUNK // max(width, 1)))):
            for run in self._runs(chunk):
                if runs and run.owner != runs[-1].owner:
                    left_open.add(runs[-1].owner)
                    yield from finish(runs, next(numbers))
                    runs = []
                if run.owner in left_open:
                    problem = f"episode {run.owner[0]!r} goes on here, after other rows."
                    raise chunk.error(run.rows.start, f"{problem} Sort the table by episode, then agent, then step.")
                runs.append(run)
                if run.ends:
                    yield from finish(runs, next(numbers))
                    runs = []
        if runs:
            yield from finish(runs, next(numbers))

    def _runs(self, chunk: Chunk) -> Iterator[_Run]:
        fields, size = Fields(chunk, self.schema, self.decimal), len(chunk.numbers)
        ids, agents = (fields.labels(name) if name in fields else [None] * size for name in ("eps_id", "agent_id"))
        by_agent = {agent: self._spaces_of(agent, chunk, agents.index(agent)) for agent in dict.fromkeys(agents)}
        first, owners = by_agent[agents[0]], list(zip(ids, agents))
        are_alike = all(own is first or own == first for own in by_agent.values())
        steps, (terminated, ends) = (
            self._steps(fields, first, slice(0, size)) if are_alike else None,
            self._ends(fields),
        )
        changes = [first != second for first, second in itertools.pairwise(owners)]
        stops = (np.flatnonzero(ends | [*changes, True]) + 1).tolist()
        for start, stop in zip([0, *stops], stops):
            rows, spaces = slice(start, stop), by_agent[agents[start]]
            own = self._steps(fields, spaces, rows) if steps is None else tree.take(steps, rows)
            yield _Run(fields, spaces, rows, own, owners[start], ends[stop - 1], terminated[stop - 1])

    def _sources_in(self, given: str) -> list[Source]:
        if is_minari(given):
            return [Source(*part) for part in minari_parts(given)]
        path = Path(given).expanduser()
        if path.is_file() and format_of(path) not in FORMATS:
            raise BadEnvData(f"{given} is no table that can be read. Its name must end in {', '.join(FORMATS)}.")
        found: Iterable[Path] = [path]
        if path.is_dir():
            found = (p for p in path.rglob("*") if not any(part[0] in "._" for part in p.relative_to(path).parts))
        elif not path.exists():
            found = map(Path, glob(str(path), recursive=True))
        # A .json file among tables tends to describe them, and an archive beside its content would count twice.
        formats = FORMATS if format_of(path) == ".json" else set(FORMATS) - {".json"}
        tables = {file for file in found if format_of(file) in formats and file.is_file()}
        files = sorted(f for f in tables if f.suffix.lower() in FORMATS or f.with_suffix("") not in tables)
        if not files:
            raise BadEnvData(
                f"There is no data at {given}. Give a folder of recorded episodes, a table that ends in "
                f"{', '.join(FORMATS)}, or minari:ID."
            )
        return [Source(partial(read_chunks, f, is_header=self._is_header), partial(_stated_spaces, f)) for f in files]

    def _is_header(self, names: Sequence[str]) -> bool:
        """A title may hold one of the words, but hardly both."""
        schema = complete(self.schema, names)
        return all(field in schema and is_among(schema[field], names) for field in ("obs", "actions"))

    def _spaces_of(self, agent: Hashable, chunk: Chunk, row: int) -> Spaces:
        first, *others = self.spaces.values()
        by_name = {str(name): own for name, own in self.spaces.items()}
        if str(agent) not in by_name and any(other != first for other in others):
            raise chunk.error(row, f"agent_id is {agent!r}, but the agents' spaces differ, and it is none of them.")
        return by_name.get(str(agent), first)

    def _steps(self, fields: Fields, spaces: Spaces, rows: slice) -> dict[str, Any]:
        steps = {
            "obs": fields.read("obs", spaces.observation, rows),
            "actions": fields.read("actions", spaces.action, rows),
        }
        pays = self.needs_rewards or "rewards" in fields
        steps["rewards"] = fields.read("rewards", ANY_NUMBER, rows) if pays else np.zeros(rows.stop - rows.start, "f4")
        if "action_logp" in fields:
            steps["action_logp"] = fields.read("action_logp", ANY_NUMBER, rows)
        mask = steps["obs"]["action_mask"] if has_mask(spaces.observation) else None
        if "action_mask" in fields:
            flags = gym.spaces.MultiBinary(head_for(spaces.action).size)
            mask = steps["action_mask"] = fields.read("action_mask", flags, rows).astype(bool)
        if isinstance(mask, np.ndarray) and categories(spaces.action):
            taken = flattener(spaces.action)(steps["actions"])
            if mask.shape == taken.shape and len(illegal := np.argwhere(taken > (mask != 0))):
                raise fields.chunk.error(rows.start + illegal[0, 0], "the action is one that its action_mask forbids.")
        return steps

    def _ends(self, fields: Fields) -> tuple[np.ndarray, np.ndarray]:
        """Which rows terminate their episode, and which end it in any way."""
        size, names = len(fields.chunk.numbers), ("terminateds", "truncateds")
        terminated, truncated = (fields.read(n, FLAG) == 1 if n in fields else np.zeros(size, bool) for n in names)
        if (
            self.needs_rewards
            and not any(n in fields for n in names)
            and is_among(["done", "dones"], fields.chunk.columns)
        ):
            problem = "'done' may mean a termination or a time limit, and they are worth different amounts."
            raise fields.chunk.error(0, f"{problem} Name its column as terminateds or truncateds in input_read_schema.")
        if any(name in fields for name in (*names, "eps_id")):
            return terminated, terminated | truncated
        if self.needs_ends:
            raise fields.chunk.error(
                0,
                f"{self.needs_ends} needs to know where episodes end, and there is no column terminateds, truncateds "
                f"or eps_id. It has {list(fields.chunk.columns)!s:.300}. Name one in input_read_schema.",
            )
        return terminated, np.arange(1, size + 1) % ROWS_WITHOUT_ENDS == 0


def _episode(runs: Sequence[_Run], number: int) -> Episode:
    """Without a final observation, the last one stands in."""
    steps, last = tree.concat([run.steps for run in runs]), runs[-1]
    (name, agent), terminated = last.owner, bool(last.terminates)
    final = tree.take(steps["obs"], np.s_[-1:])
    try:
        if "new_obs" in last.fields:
            final = last.fields.read("new_obs", last.spaces.observation, slice(last.rows.stop - 1, last.rows.stop))
    except BadEnvData:
        if not terminated:  # Nothing follows a termination, so tables often leave it empty there.
            raise
    id_ = number if name is None else name if isinstance(name, int) else zlib.crc32(str(name).encode())
    obs = tree.concat([steps["obs"], final])
    return Episode(obs, steps["actions"], steps["rewards"], terminated, id_, agent, *map(steps.get, _OPTIONAL))


def _true_episodes(runs: Sequence[_Run], number: int) -> list[Episode]:
    """The same, cut wherever a row's `new_obs` is not the next row's `obs`, as in a table of shuffled transitions.

    A row of which nothing tells what followed serves only as what followed the row before.
    """
    episode, last = _episode(runs, number), runs[-1]
    if "new_obs" not in last.fields:
        stop = len(episode) - (not episode.terminated)
        return [episode.part(0, stop)] if stop else []
    rows = [run.rows for run in runs[:-1]] + [slice(last.rows.start, last.rows.stop - 1)]
    try:
        read = [
            run.fields.read("new_obs", run.spaces.observation, own)
            for run, own in zip(runs, rows)
            if own.start < own.stop
        ]
    except BadEnvData:  # It is filled only at an episode's end, as in our own files.
        return [episode]
    if not read:
        return [episode]
    following = tree.concat([*read, tree.take(episode.obs, np.s_[-1:])])
    differs = tree.tree_map(
        lambda new, obs: ~np.isclose(new, obs[1:]).reshape(len(new), -1).all(1), following, episode.obs
    )
    stops = [*(np.flatnonzero(np.any([own for _, own in tree.leaves(differs)], 0)) + 1).tolist(), len(episode)]
    parts = [episode.part(start, stop) for start, stop in itertools.pairwise([0, *stops])]
    for part, stop in zip(parts, stops):
        part.obs = tree.replace(part.obs, -1, tree.take(following, stop - 1))
    return parts


def _stated_spaces(file: Path) -> dict[Hashable, Spaces]:
    header = header_of(file)
    return dict.fromkeys(header.agents, header.spaces) if header else {}


def read_episodes(
    inputs: Inputs,
    observation_space: gym.Space | None = None,
    action_space: gym.Space | None = None,
    *,
    schema: Mapping[str, Any] | None = None,
    decimal: str = ".",
) -> Iterator[Episode]:
    """The checked episodes of anything that `offline_data(input_=...)` takes, in order and one at a time.

    Only a table of your own needs the spaces, and `schema` is its `input_read_schema`.
    """
    options: dict[str, Any] = {"inputs": inputs, "schema": schema or {}, "decimal": decimal}
    if observation_space is None or action_space is None:
        data = Dataset(**options, spaces=Dataset(**options).own_spaces())
    else:
        data = Dataset(**options, spaces={None: Spaces(observation_space, action_space)})
    return (episode for source in data.sources() for episode in data.episodes(source))
