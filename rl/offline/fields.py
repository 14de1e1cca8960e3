"""From a table's columns to checked arrays, by the user's mapping. Every refusal names the file and the row."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from gymnasium import spaces

from rl.data.tree import Tree
from rl.env.spaces import categories, leaf_spaces
from rl.errors import BadEnvData, suggest
from rl.offline.tables import Chunk

# Each field, and the other names under which it is found without a mapping.
FIELDS = {
    "obs": ("observation", "observations"),
    "actions": ("action",),
    "rewards": ("reward",),
    "terminateds": ("terminated", "terminations", "terminal", "terminals"),
    "truncateds": ("truncated", "truncations", "timeout", "timeouts"),
    "eps_id": ("episode_id", "episode"),
    "agent_id": ("agent",),
    "new_obs": ("next_obs", "next_observation", "next_observations"),
    "action_mask": (),
    "action_logp": ("logp", "log_prob", "logprob", "action_log_prob"),
}
ANY_NUMBER = spaces.Box(-np.inf, np.inf, ())
FLAG: spaces.Space = spaces.Discrete(2)
WORDS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9]\d*))(?:\.0*)?")
BOUNDS_TOLERANCE = 1e-5  # Text and float32 round an action that lies on a bound.


class ColumnNames:
    """A table's column names, indexed once, since a wide table has thousands."""

    def __init__(self, names: Collection[str]) -> None:
        keys = {name: _key(name) for name in names}
        self._by_key = {key: name for name, key in keys.items()} | {name: name for name in names}
        self._parents = {key[:end] for key in keys.values() if "/" in key for end, c in enumerate(key) if c == "/"}
        self._endings: dict[str, list[tuple[str, str]]] = defaultdict(list)  # By what comes before a last number.
        for name, key in keys.items():
            stem = (body := key.removesuffix("]")).rstrip("0123456789")
            if stem != body:
                self._endings[stem].append((body[len(stem) :], name))

    def find(self, name: object) -> list[str]:
        """The column of this name, in any letter case; or else the numbered ones, such as `obs_0` and `obs_1`."""
        if found := self._by_key.get(str(name)) or self._by_key.get(_key(name)):
            return [found]
        if not isinstance(name, str):
            return []
        stem = (key := _key(name)).rstrip("0123456789")
        own = key[len(stem) :]
        numbered = [pair for mark in "_./[" for pair in self._endings.get(key + mark, ())]
        joined = [(digits, column) for digits, column in self._endings.get(stem, ()) if digits.startswith(own)]
        numbered += [(digits[len(own) :], column) for digits, column in joined if digits != own]
        return [column for _, column in sorted((int(digits), column) for digits, column in numbered)]

    def have(self, source: Any) -> bool:
        """Whether any column of a field's source is here, whole or as the parts of a nested space."""
        if isinstance(source, Mapping | list | tuple):
            return any(map(self.have, source.values() if isinstance(source, Mapping) else source))
        return _key(source) in self._parents or bool(self.find(source))


def is_among(source: Any, names: Collection[str]) -> bool:
    return _indexed(tuple(names)).have(source)


def complete(schema: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """The schema, and the other fields that a table with these columns has under a usual name."""
    columns = _indexed(tuple(names))
    usual = {field: next(filter(columns.have, (field, *others)), None) for field, others in FIELDS.items()}
    return {**{field: name for field, name in usual.items() if name}, **schema}


_indexed = lru_cache(4)(ColumnNames)


def _key(name: object) -> str:
    return re.sub(r"[\s-]+", "_", str(name).strip().casefold())


class Fields:
    """One chunk, seen through `schema`: by field, a column's name, a list of names, or a dict of those by key."""

    def __init__(self, chunk: Chunk, schema: Mapping[str, Any], decimal: str = ".") -> None:
        self.chunk, self._schema, self._decimal = chunk, complete(schema, chunk.columns), decimal
        self._names = _indexed(tuple(chunk.columns))

    def __contains__(self, field: str) -> bool:
        """A field that the schema names counts as present, so that reading it says what is missing."""
        return field in self._schema

    def read(self, field: str, space: spaces.Space, rows: slice = slice(None)) -> Tree:
        """The field's rows as stacked members of `space`."""
        return self._tree(field, self._schema.get(field, field), space, rows)

    def labels(self, field: str) -> list[Any]:
        """Ids, of which whole numbers are ints however they were saved."""
        cells = self.chunk.cells(self._columns(field, self._schema.get(field, field))[0])
        cells = cells.tolist() if isinstance(cells, np.ndarray) else cells
        for row, cell in enumerate(cells):
            if cell in (None, "") or cell != cell or isinstance(cell, list):
                raise self.chunk.error(row, f"{field} is {cell!r:.60}. Give each row one number or name.")
        return [int(match[1]) if (match := WHOLE_NUMBER.fullmatch(str(cell))) else cell for cell in cells]

    def _tree(self, field: str, source: Any, space: spaces.Space, rows: slice) -> Tree:
        if not isinstance(space, spaces.Dict | spaces.Tuple):
            values = self._numbers(field, source, space.shape or (), rows)
            return self._checked(field, source, space, values, rows)
        keys: list[Any] = list(space.keys() if isinstance(space, spaces.Dict) else range(len(space)))
        if isinstance(source, Mapping) or (isinstance(source, str) and not self._is_flat(source, keys)):
            if isinstance(source, Mapping) and set(source) != set(keys):
                raise BadEnvData(f"input_read_schema's {field} has the keys {list(source)}, but its space has {keys}.")
            sources = [source[key] if isinstance(source, Mapping) else f"{source}/{key}" for key in keys]
            parts = [self._tree(field, own, space[key], rows) for key, own in zip(keys, sources)]
            return dict(zip(keys, parts)) if isinstance(space, spaces.Dict) else tuple(parts)

        sizes = [math.prod(leaf.shape) for _, leaf in leaf_spaces(space)]  # All its numbers, side by side.
        pieces = iter(np.split(self._numbers(field, source, (sum(sizes),), rows), np.cumsum(sizes), 1))

        def fill(part: Any) -> Tree:
            if isinstance(part, spaces.Dict | spaces.Tuple):
                return {k: fill(v) for k, v in part.items()} if isinstance(part, spaces.Dict) else (*map(fill, part),)
            return self._checked(field, source, part, next(pieces), rows)

        return fill(space)

    def _is_flat(self, name: str, keys: list[Any]) -> bool:
        found = self._names.find(name)
        return bool(found) and _key(found[0]) != _key(f"{name}/{keys[0]}")

    def _columns(self, field: str, source: Any) -> list[str]:
        known, columns = list(self.chunk.columns), []
        for name in source if isinstance(source, list | tuple) else [source]:
            if not (found := self._names.find(name)):
                raise self.chunk.error(
                    0,
                    f"there is no column {name!r} for {field}.{suggest(name, known)} It has {known!s:.300}. "
                    f"Name the right ones in input_read_schema={{{field!r}: ...}}.",
                )
            columns += found
        return columns

    def _numbers(self, field: str, source: Any, shape: tuple[int, ...], rows: slice) -> np.ndarray:
        """The source's columns side by side, `[N, size]`."""
        names = self._columns(field, source)
        parts = [self._column(name, rows, shape if len(names) == 1 else None) for name in names]
        values = np.concatenate([part.reshape(len(part), -1) for part in parts], 1)
        if values.shape[1] != math.prod(shape):
            problem = f"{field} needs {math.prod(shape)} numbers, but {names!s:.200} hold {values.shape[1]}."
            raise self.chunk.error(rows.start or 0, problem)
        return values

    def _column(self, name: str, rows: slice, shape: tuple[int, ...] | None) -> np.ndarray:
        """Each cell must have `shape`, or be that flattened. Without one, they must be like the first."""
        cells, first = self.chunk.cells(name, rows), rows.start or 0
        parsed: Any = cells
        if not (isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf"):
            try:
                parsed = np.array(cells, np.float64) if self._decimal == "." and None not in cells else None
            except (ValueError, TypeError, OverflowError):
                parsed = None
            if parsed is None:
                parsed = [self._cell(name, cell, row) for row, cell in enumerate(cells, first)]
        shape = parsed[0].shape if shape is None else shape
        for row, cell in enumerate(parsed if isinstance(parsed, list) else parsed[:1], first):
            if cell.size != math.prod(shape) or (cell.squeeze().ndim > 1 and cell.shape != shape):
                raise self.chunk.error(row, f"{name!r} has the shape {cell.shape}, but must have {shape}.")
        return np.stack([cell.reshape(-1) for cell in parsed]) if isinstance(parsed, list) else parsed

    def _cell(self, name: str, cell: Any, row: int) -> np.ndarray:
        if cell is None or (isinstance(cell, str) and not cell):
            raise self.chunk.error(row, f"{name!r} is empty. Fill it, or drop that episode.")
        value = cell
        if isinstance(cell, str):
            other = "," if self._decimal == "." else "."
            if re.fullmatch(rf"[-+]?\d*\{other}\d+([eE][-+]?\d+)?", cell):
                problem = f"{name!r} is {cell!r}, and the decimal mark is {self._decimal!r}."
                raise self.chunk.error(row, f"{problem} If it is {other!r}, set input_decimal={other!r}.")
            if re.fullmatch(rf"\(\d*\{self._decimal}?\d+\)|-?\d{{1,3}}(\{other}\d{{3}})+\{self._decimal}\d+", cell):
                raise self.chunk.error(row, f"{name!r} is {cell!r}. Write numbers plainly, as in -1200.5.")
            text = cell.lower().replace("−", "-").replace(self._decimal, ".")
            value = [WORDS.get(word, word) for word in re.findall(r"[^\s,;\[\]()]+", text)]
        try:
            return np.array(value, np.float64)
        except (ValueError, TypeError, OverflowError):
            raise self.chunk.error(
                row, f"{name!r} is {cell!r:.60}, but must be a number or an array of them."
            ) from None

    def _checked(self, field: str, source: Any, leaf: Any, values: np.ndarray, rows: slice) -> np.ndarray:
        """Observations may leave a Box's bounds, as many envs' do. Actions may not."""
        dtype = np.dtype(np.float32 if leaf.dtype.kind == "f" else leaf.dtype)
        with np.errstate(invalid="ignore", over="ignore"):
            result = values.astype(dtype)
        finite = np.isfinite(result if dtype.kind == "f" else values)
        fits = finite if dtype.kind == "f" else result == values
        if counts := categories(leaf):
            fits = fits & (values >= counts[1]) & (values < counts[1] + counts[0])
        elif isinstance(leaf, spaces.MultiBinary):
            fits = fits & (values >= 0) & (values <= 1)
        elif field == "actions":
            slack = BOUNDS_TOLERANCE * np.maximum(np.abs(result), 1) if dtype.kind == "f" else 0
            with np.errstate(invalid="ignore"):
                fits = fits & (values + slack >= leaf.low.ravel()) & (values - slack <= leaf.high.ravel())
        if not fits.all():
            row, entry = np.argwhere(~fits)[0]
            wrong = f"is outside {leaf}" if finite[row, entry] else "cannot be trained on"
            problem = f"{source!r} holds {float(values[row, entry]):g}, which {wrong}."
            raise self.chunk.error((rows.start or 0) + row, f"{problem} Correct it, or drop that episode.")
        return result.reshape(len(result), *leaf.shape)
