"""RLlib's ways of logging a value and of reading a result."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rl import metrics as core
from rl.compat.refusals import STEP, refuse
from rl.compat.spellings import no_effect, say_once

_NESTED = ("env_runners", "evaluation")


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
    """A result that also answers to the keys in `old`, and to `unlisted` ones, which logs have no use for.

    Under a key that the result has too, `old` holds the old keys of that level.
    """

    def __init__(self, result: Mapping[str, Any] = {}, old: Mapping[str, Any] = {}, **unlisted: Any) -> None:
        self._unlisted, self.old = unlisted, {key: value for key, value in old.items() if key not in result}
        nested = {key: Result(result[key], old.get(key, {})) for key in _NESTED if isinstance(result.get(key), Mapping)}
        super().__init__({**result, **nested})
        for key in nested.keys() - old.keys():
            nested[key].old = getattr(result[key], "old", {})

    def __missing__(self, key: str) -> Any:
        if key in self.old:
            say_once(f"The result key {key!r} is an old spelling. docs/results.md lists today's.")
        return {**self.old, **self._unlisted}[key]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or key in self.old or key in self._unlisted

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def pop(self, key: str, *default: Any) -> Any:
        holder = next((own for own in (self._unlisted, self.old) if key in own), None)
        return super().pop(key, *default) if holder is None or key in dict(self) else holder.pop(key)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def with_old_keys(self) -> dict[str, Any]:
        """As a plain dict that holds them, for what looks at its items, such as Tune's `stop` and `metric`."""
        own = {key: value.with_old_keys() if isinstance(value, Result) else value for key, value in self.items()}
        return {**own, **{key: value for key, value in self.old.items() if key not in own}}


def _at(level: Any, path: tuple[str, ...], default: Any = None) -> Any:
    for name in path:
        if not isinstance(level, Mapping) or name not in level:
            return default
        level = level[name]
    return level
