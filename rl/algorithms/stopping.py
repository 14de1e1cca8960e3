"""A run's limits: it stops after the iteration whose result reaches one of them."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

from rl.errors import suggest

RETURN = "env_runners/episode_return_mean"
# Short names for the usual result keys.
LIMITS = {
    "return": RETURN,
    "steps": "num_env_steps_sampled_lifetime",
    "seconds": "time_total_s",
    "iterations": "training_iteration",
}
PARTS = ("env_runners/", "learners/", "evaluation/", "league/")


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


def result_key(setting: str, name: Any) -> str:
    """The key that a short name stands for, or `name` itself if it can be one."""
    key = LIMITS.get(name, name) if isinstance(name, str) else ""
    if key not in LIMITS.values() and not key.startswith(PARTS):
        raise ValueError(
            f"{setting} is unknown.{suggest(name, [*LIMITS, *LIMITS.values()])} Give one of {', '.join(LIMITS)}, "
            f"or a result key such as {RETURN}."
        )
    return key


def figure(result: Mapping[str, Any], key: str) -> float:
    """The number under a key such as `learners/main/entropy`, or NaN while its part of the result is missing."""
    *parents, name = key.split("/")
    level: Any = result
    for parent in parents:
        level = level.get(parent) if isinstance(level, Mapping) else None
    if level and not (isinstance(level, Mapping) and isinstance(level.get(name, ""), Real | None)):
        known = level if isinstance(level, Mapping) else ()
        raise ValueError(f"The result has no number under {key}.{suggest(name, known)}")
    return float("nan") if not level or level[name] is None else float(level[name])


def reached(limits: Mapping[str, float], result: Mapping[str, Any]) -> str | None:
    """The key of the first limit that `result` has reached."""
    return next((key for key, limit in limits.items() if figure(result, key) >= limit), None)
