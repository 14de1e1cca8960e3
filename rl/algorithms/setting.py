"""Declaring a setting in a config's own body, with a `Kind` in place of a type. `rl.config` has the typed way.

Checkpoints hold pickles that name what is in this file, the private functions too.
"""

import itertools
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from rl import config
from rl.errors import suggest

__all__ = [
    "CALLABLE",
    "CALLABLES",
    "CHECKED_LATER",
    "DICT",
    "FLAG",
    "NONE",
    "PATH",
    "POSITIVE",
    "SCHEDULE",
    "SCHEDULERS",
    "TEXT",
    "Kind",
    "Setting",
    "number",
    "one_of",
    "setting",
    "training",
    "whole",
]


@dataclass(frozen=True)
class Kind:
    """The values that a setting takes, and how to say so."""

    wanted: str
    accepts: Callable[[Any], bool]
    choices: tuple[Any, ...] = ()

    def __or__(self, other: "Kind") -> "Kind":
        either = f"{self.wanted}, or {other.wanted}"
        return Kind(either, lambda value: self.accepts(value) or other.accepts(value), self.choices + other.choices)


@dataclass(frozen=True)
class Setting(config.Setting[Any]):
    """A declared setting, as `setting` and `training` make it."""

    section: str = field()  # Without field(), the base class's attribute would count as a default.
    default: Any
    kind: Kind
    doc: str
    per_module: bool

    def accepts(self, value: Any) -> bool:
        return self.kind.accepts(value)

    def requirement(self, value: Any) -> str:
        return f"must be {self.kind.wanted}.{suggest(value, self.kind.choices) if isinstance(value, str) else ''}"


def setting(section: str, default: Any, kind: Kind, doc: str, per_module: bool = False) -> Any:
    """A class attribute of a config, set through the method named `section`."""
    return Setting(section, default, kind, doc, per_module)


def training(default: Any, kind: Kind, doc: str) -> Any:
    """A `training` setting that each module may override."""
    return Setting("training", default, kind, doc, per_module=True)


def number(low: float = 0, high: float = math.inf) -> Kind:
    """Numbers from `low` to `high`, both included."""
    wanted = f"a number of at least {low:g}" if high == math.inf else f"a number from {low:g} to {high:g}"
    return Kind(
        wanted,
        lambda value: isinstance(value, Real) and not isinstance(value, bool) and low <= float(value) <= high,
    )


def whole(low: int = 0) -> Kind:
    """Whole numbers from `low` on."""
    return Kind(
        f"a whole number of at least {low}",
        lambda value: isinstance(value, Integral) and number(low).accepts(value),
    )


def one_of(*choices: str) -> Kind:
    """These strings."""
    return Kind(" or ".join(map(repr, choices)), lambda value: isinstance(value, str) and value in choices, choices)


def _is_schedule(points: Any) -> bool:
    def is_point(point: Any) -> bool:
        return isinstance(point, list | tuple) and len(point) == 2 and all(map(number().accepts, point))

    if not (isinstance(points, list | tuple) and points and all(map(is_point, points))):
        return False
    return points[0][0] == 0 and all(a[0] < b[0] for a, b in itertools.pairwise(points))


def _are_callables(value: Any) -> bool:
    return all(map(callable, value)) if isinstance(value, list | tuple) else callable(value)


def _are_schedulers(value: Any) -> bool:
    return (
        all(map(_are_schedulers, value.values()))
        if isinstance(value, Mapping)
        else value is None or _are_callables(value)
    )


NONE = Kind("None", lambda value: value is None)
FLAG = Kind("True or False", lambda value: isinstance(value, bool))
POSITIVE = Kind("a number above 0", lambda value: number().accepts(value) and value > 0)
TEXT = Kind("a string", lambda value: isinstance(value, str))
PATH = Kind("a path", lambda value: isinstance(value, str | os.PathLike))
DICT = Kind("a dict", lambda value: isinstance(value, Mapping))
CALLABLE = Kind("a callable", callable)
CALLABLES = Kind("a class or function, or a list of them", _are_callables)
SCHEDULE = number() | Kind("[[step, value], ...] with steps that rise from 0", _is_schedule)
SCHEDULERS = Kind("a function from optimiser to scheduler, a list of them, or a dict of those", _are_schedulers)
CHECKED_LATER = Kind("anything", lambda value: True)
