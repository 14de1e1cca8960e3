"""Values as JSON beside tensors and pickles. docs/checkpoints.md lists the tags."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePath
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from rl.checkpoint import classes, format_1, names, rows_file, sources
from rl.data.ring import Rows

_COLLECTIONS: dict[str, type] = {"$tuple": tuple, "$set": set, "$frozenset": frozenset}


@dataclass(frozen=True)
class Code:
    """A class, function or object of the user's: its place among the pickles, and what is known without them.

    `values` are a function's closure and defaults, or an object's constructor arguments, if all are plain.
    """

    index: int
    name: str
    kind: str
    source: str | None = None
    values: Any = None
    fingerprint: str | None = None

    def is_of(self, code: CodeType) -> bool:
        """Whether the saved function is written as this one is."""
        if self.fingerprint:
            return self.fingerprint == format_1.fingerprint(code)
        return self.source is not None and self.source == sources.source_of(code)


def is_plain(value: Any, depth: int = 0) -> bool:
    """Whether `value` can be part of a state."""
    if depth > 50:
        return False
    if isinstance(value, np.ndarray) and value.dtype.kind in "OU":
        value = value.tolist()
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list | tuple | set | frozenset):
        return all(is_plain(item, depth + 1) for item in value)
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufU"
    return value is None or type(value) in (bool, int, float, str) or isinstance(value, torch.Tensor)


class Encoder:
    """Gathers the tensors, by their place, the replays' rows and the users' code of all that it encodes."""

    def __init__(self) -> None:
        self.tensors: dict[str, torch.Tensor] = {}
        self.code: list[tuple[str, Any]] = []
        self.rows: list[Rows] = []
        self._storages: set[int] = set()

    def encode(self, value: Any, place: str, with_code: bool) -> Any:
        def inner(item: Any, key: Any = "") -> Any:
            return self.encode(item, f"{place}/{key}".rstrip("/"), with_code)

        def is_a(*kinds: type) -> bool:  # A state keeps only the content of a subclass.
            return type(value) in kinds if with_code else isinstance(value, kinds)

        if isinstance(value, np.generic) and is_plain(value):
            return {"$scalar": [value.dtype.str, inner(value.item())]}
        if value is None or is_a(bool, int, str):
            return value
        if is_a(float):
            return value if math.isfinite(value) else {"$float": str(value)}
        if isinstance(value, Rows):
            offset = sum(map(rows_file.size_of, self.rows))
            self.rows.append(value)
            return {"$rows": [value.dtype.str, list(map(int, value.shape)), offset]}
        if isinstance(value, np.ndarray) and value.dtype.kind in "OU":
            return {"$objects": [value.dtype.str, list(value.shape), inner(value.ravel().tolist())]}
        if isinstance(value, torch.Tensor | np.ndarray) and is_plain(value):
            return {"$tensor" if isinstance(value, torch.Tensor) else "$array": self._keep(value, place)}
        if is_a(dict) and all(type(key) is str and not key.startswith("$") for key in value):
            return {key: inner(item, key) for key, item in value.items()}
        if is_a(dict):
            return {"$dict": [[inner(key), inner(item, key)] for key, item in value.items()]}
        if is_a(list):
            return [inner(item, index) for index, item in enumerate(value)]
        for tag, kind in _COLLECTIONS.items():
            if is_a(kind):
                return {tag: inner(list(value) if kind is tuple else sorted(value, key=repr))}
        if not with_code:
            raise TypeError(f"get_state() must give tensors and JSON values, but {place} is a {type(value).__name__}.")
        return self._object(value, place, inner)

    def _object(self, value: Any, place: str, inner: Callable[[Any], Any]) -> Any:
        if isinstance(value, PurePath):
            return {"$path": str(value)}
        if arguments := space_arguments(value):
            return {"$space": [type(value).__name__, inner(arguments)]}
        if type(value) is functools.partial:
            return {"$partial": inner([value.func, value.args, value.keywords])}
        if classes.is_built_in(value):
            return {"$class": classes.stable_name(value)}
        kind, source, values = "class", None, None
        if isinstance(value, FunctionType):
            kind, source, values = "function", sources.source_of(value.__code__), names.bound_values(value)
        elif not isinstance(value, type):
            kind, values = "object", names.constructor_arguments(value)
            if values is not None and classes.is_built_in(type(value)) and "Connector" in classes.kinds_of(type(value)):
                return {"$connector": [classes.stable_name(type(value)), inner(values)]}
        index = next((i for i, (_, known) in enumerate(self.code) if known is value), len(self.code))
        self.code[index : index + 1] = [(place, value)]
        described = {"index": index, "name": names.full_name(value), "kind": kind, "source": source}
        return {"$code": {**described, "values": inner(values) if is_plain(values) else None}}

    def _keep(self, value: torch.Tensor | np.ndarray, place: str) -> str:
        """Copies only what safetensors cannot take as it is: views, and tensors that share their memory."""
        if isinstance(value, np.ndarray):
            value = torch.from_numpy(
                value if value.flags.owndata and value.flags.carray else np.array(value, order="C")
            )
        tensor = value.detach().cpu().contiguous()
        if tensor.untyped_storage().data_ptr() in self._storages:
            tensor = tensor.clone()
        self._storages.add(tensor.untyped_storage().data_ptr())
        name = place if place not in self.tensors and place.isprintable() else f"#{len(self.tensors)}"
        self.tensors[name] = tensor
        return name


def decode(
    value: Any, tensors: dict[str, torch.Tensor], find_code: Callable[[Code], Any], find_rows: Any = None
) -> Any:
    """The inverse of `Encoder.encode`. It runs nothing that `value` names but our own connectors' constructors."""
    # A closure that called itself would be a cycle, and keep the checkpoint's files open until a collection.
    inner = functools.partial(decode, tensors=tensors, find_code=find_code, find_rows=find_rows)
    if isinstance(value, list):
        return list(map(inner, value))
    if not isinstance(value, dict):
        return value
    tag = next(iter(value), "")
    if not tag.startswith("$"):
        return {key: inner(part) for key, part in value.items()}
    content = inner(value[tag])
    if tag in ("$tensor", "$array"):
        return tensors[content] if tag == "$tensor" else tensors[content].numpy().copy()
    if tag == "$rows":
        return find_rows(*content)
    return find_code(Code(**content)) if tag == "$code" else _DECODERS[tag](content)


def _connector(name: str, arguments: dict[str, Any]) -> Any:
    if "Connector" not in classes.kinds_of(cls := classes.find(name)):
        raise ValueError(f"{name} is no connector")
    return cls(**arguments)


def space_arguments(space: Any) -> dict[str, Any] | None:
    kind = type(space)
    if kind is spaces.Box:
        low, high = (b.flat[0].item() if b.size and (b == b.flat[0]).all() else b for b in (space.low, space.high))
        if space.dtype == bool:
            low, high = space.low, space.high
        return {"low": low, "high": high, "shape": space.shape, "dtype": space.dtype.name}
    if kind is spaces.Discrete:
        dtype = {} if space.dtype == np.int64 else {"dtype": space.dtype.name}
        return {"n": int(space.n), "start": int(space.start), **dtype}
    if kind is spaces.MultiDiscrete:
        return {"nvec": space.nvec, "start": space.start, "dtype": space.dtype.name}
    if kind is spaces.MultiBinary:
        return {"n": space.n}
    if kind in (spaces.Dict, spaces.Tuple):
        return {"spaces": list(space.spaces.items() if kind is spaces.Dict else space.spaces)}
    return None


def _objects(dtype: str, shape: list[int], items: list[Any]) -> np.ndarray:
    array = np.fromiter(items, object, len(items)).reshape(shape)
    return array if np.dtype(dtype) == object else array.astype(str)


_SPACES = {name: getattr(spaces, name) for name in ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple")}
_DECODERS: dict[str, Callable[[Any], Any]] = {
    **_COLLECTIONS,
    "$dict": dict,
    "$float": float,
    "$path": Path,
    "$class": classes.find,
    "$scalar": lambda content: np.dtype(content[0]).type(content[1]),
    "$objects": lambda content: _objects(*content),
    "$space": lambda content: _SPACES[content[0]](**content[1]),
    "$partial": lambda content: functools.partial(content[0], *content[1], **content[2]),
    "$connector": lambda content: _connector(*content),
}
