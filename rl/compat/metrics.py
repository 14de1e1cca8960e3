"""RLlib's ways of logging a value and of reading a result."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rl import metrics as core
from rl.compat.refusals import STEP, refuse
from rl.compat.spellings import no_effect, translated

_EPISODE_KEYS = {
    **{f"episode_reward_{how}": f"episode_return_{how}" for how in ("mean", "min", "max")},
    "episodes_this_iter": "num_episodes",
    "episodes_total": "num_episodes_lifetime",
    "policy_reward_mean": "module_episode_returns_mean",
}
# By old key: the path to its value, from the dict that had the key.
OLD_KEYS: dict[str, list[tuple[str, ...]]] = {
    **{old: [(new,), ("env_runners", new)] for old, new in _EPISODE_KEYS.items()},
    "episode_len_mean": [("env_runners", "episode_len_mean")],
    "timesteps_total": [("num_env_steps_sampled_lifetime",)],
    "sampler_results": [("env_runners",)],
}


class MetricsLogger(core.MetricsLogger):
    """On the algorithm, `peek` also finds what the last result had."""

    last_result: Mapping[str, Any] = {}

    def log_value(
        self,
        key: core.Key,
        value: Any,
        *,
        reduce: str | None = None,
        window: float | None = None,
        ema_coeff: float | None = None,
        clear_on_reduce: bool | None = None,
        **others: Any,
    ) -> None:
        if reduce == "percentiles" or others.pop("percentiles", None):
            refuse("Logging percentiles", "Log with reduce='item_series', and take them from the list in the result.")
        for name in [name for name, given in others.items() if given]:
            no_effect(f"log_value({name}=...)", "a result has one reduced value per key")
        if reduce == "sum" and clear_on_reduce is False:
            reduce = "lifetime_sum"
        reduce = reduce or ("mean" if window else "ema")
        unlimited = window is None or window == math.inf or reduce in ("ema", "lifetime_sum")
        size = None if unlimited else int(window or 0)
        super().log_value(key, value, reduce=reduce, window=size, ema_coeff=ema_coeff or 0.01)

    @contextmanager
    def log_time(self, key: core.Key, **how: Any) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.log_value(key, time.perf_counter() - start, **how)

    def set_value(self, key: core.Key, value: Any, **how: Any) -> None:
        self.delete(key)
        self.log_value(key, value, **how)

    def peek(self, key: core.Key = (), default: Any = None, **options: Any) -> Any:
        found = super().peek(key or ())
        return _at(self.last_result, key if isinstance(key, tuple) else (key,), default) if found is None else found

    def aggregate(self, *args: Any, **kwargs: Any) -> None:
        refuse("MetricsLogger.aggregate", f"The runners' and learners' metrics reach the result by themselves. {STEP}")


class Result(dict[str, Any]):
    """A result that also answers to its old keys, and to `unlisted` ones, which logs have no use for."""

    def __init__(self, result: Mapping[str, Any] = {}, **unlisted: Any) -> None:
        self._unlisted = unlisted
        nested = ("env_runners", "evaluation")
        super().__init__({key: Result(value) if key in nested else value for key, value in result.items()})

    def __missing__(self, key: str) -> Any:
        if key in self._unlisted:
            return self._unlisted[key]
        if (path := self._path_of(key)) is None:
            raise KeyError(key)
        translated(f"The result key {key!r}", repr("/".join(path)))
        return _at(self, path)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self or key in self._unlisted or self._path_of(key) else default

    def pop(self, key: str, *default: Any) -> Any:
        return self._unlisted.pop(key) if key in self._unlisted and key not in self else super().pop(key, *default)

    def with_old_keys(self) -> dict[str, Any]:
        """As a plain dict that holds them, for Tune's `stop` and `metric`, which look at its items."""
        own = {key: value.with_old_keys() if isinstance(value, Result) else value for key, value in self.items()}
        paths = {key: self._path_of(key) for key in OLD_KEYS if key != "sampler_results"}
        return {key: _at(self, path) for key, path in paths.items() if path} | own

    def _path_of(self, key: str) -> tuple[str, ...] | None:
        return next((path for path in OLD_KEYS.get(key, ()) if _at(self, path) is not None), None)


def _at(level: Any, path: tuple[str, ...], default: Any = None) -> Any:
    for name in path:
        if not isinstance(level, Mapping) or name not in level:
            return default
        level = level[name]
    return level
