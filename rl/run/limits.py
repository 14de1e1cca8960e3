"""A run's limits: it stops after the iteration whose result reaches one of them."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

from rl.run.results import LIMITS, figure, result_key


def checked_limits(stop: Any) -> dict[str, float]:
    """A `stop` section as limits by result key. A limit of None is none."""
    if not isinstance(stop, Mapping | None):
        raise ValueError(f"stop is {stop!r:.80}, but must hold limits by name: {', '.join(LIMITS)}.")
    limits: dict[str, Any] = {}
    for name, limit in (stop or {}).items():
        key = result_key(f"stop.{name}", name)
        if key in limits:
            raise ValueError(f"stop has {key} under two names. Keep one.")
        if limit is not None and (isinstance(limit, bool) or not isinstance(limit, Real) or limit != limit):
            raise ValueError(f"stop.{name} is {limit!r:.80}, but must be a number.")
        limits[key] = limit
    return {key: limit for key, limit in limits.items() if limit is not None}


def reached(limits: Mapping[str, float], result: Mapping[str, Any]) -> str | None:
    """The key of the first limit that `result` has reached."""
    keys = [key for key, limit in limits.items() if figure(result, key) >= limit]  # All, so that a typo shows.
    return keys[0] if keys else None


def short_names(limits: Mapping[str, float]) -> dict[str, float]:
    """As a config file's `stop` section."""
    short = {key: name for name, key in LIMITS.items()}
    return {short.get(key, key): limit if type(limit) is int else float(limit) for key, limit in limits.items()}
