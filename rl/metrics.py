"""Values logged under nested keys, and reduced into a result dict."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

from rl.errors import suggest

Key = str | tuple[str, ...]
Entry = tuple[tuple[str, ...], Any, str, int | None, float]
REDUCTIONS = ("mean", "ema", "sum", "lifetime_sum", "min", "max", "item", "item_series")
_CARRIED_OVER = frozenset({"ema", "lifetime_sum", "item"})
# Most values are of these types, and need none of the slower checks for arrays and mappings.
_PLAIN = frozenset({float, int, bool})


@dataclass
class _Series:
    reduce: str
    window: int | None
    ema_coeff: float
    values: list[Any] = field(default_factory=list)
    on_device = False  # Whether a value may be a GPU's number. It is not a field, and so not saved.

    def push(self, value: Any) -> None:
        if self.window == 1 or self.reduce == "item":
            self.values = [value]
        elif self.values and self.reduce == "ema":
            self.values[0] = self.values[0] + self.ema_coeff * (value - self.values[0])
        elif self.values and self.reduce == "lifetime_sum":
            self.values[0] = self.values[0] + value
        else:
            self.values.append(value)
            if self.window:
                del self.values[: -self.window]

    def settled(self) -> "_Series":
        """With Python's numbers in place of a GPU's."""
        self.values = [value.item() if getattr(value, "shape", None) == () else value for value in self.values]
        self.on_device = False
        return self

    def peek(self) -> Any:
        if self.on_device:
            self.settled()
        reduce, values = self.reduce, self.values
        if reduce == "mean" or reduce == "ema":
            return sum(values) / len(values) if values else math.nan
        if reduce == "item":
            return values[-1] if values else None
        if reduce == "item_series":
            return list(values)
        if reduce in ("sum", "lifetime_sum"):
            return sum(values)
        return (min if reduce == "min" else max)(values, default=math.nan)


class MetricsLogger:
    """Collects values and reduces them.

    With a `window`, a reduction covers the last that many values. Without one, `mean`, `sum`, `min`, `max`
    and `item_series` cover one result's values, while `ema`, `lifetime_sum` and `item` carry over.
    """

    def __init__(self, *, forwarding: bool = False) -> None:
        self._series: dict[tuple[str, ...], _Series] = {}
        self._outbox: list[Entry] | None = [] if forwarding else None

    def log_value(
        self,
        key: Key,
        value: Any,
        *,
        reduce: str | None = None,
        window: int | None = None,
        ema_coeff: float = 0.01,
    ) -> None:
        """Log one value. The first call for a key fixes its reduction: `mean` with a window, else `ema`."""
        path = key if isinstance(key, tuple) else (key,)
        series = self._series.get(path)
        if series is None:
            series = self._series[path] = _new_series(path, reduce, window, ema_coeff)
        if type(value) not in _PLAIN and getattr(value, "shape", None) == ():
            if getattr(value, "is_cpu", True) or self._outbox is not None:
                value = value.item()
            else:  # Reading a GPU's number waits for the device, so that is put off until someone asks.
                value, series.on_device = value.detach().clone(), True
        series.push(value)
        if self._outbox is not None:
            self._outbox.append((path, value, series.reduce, series.window, series.ema_coeff))

    def log_dict(self, values: Mapping[str, Any], *, key: Key = (), **how: Any) -> None:
        """`log_value` for each leaf of a nested dict, under `key`."""
        for path, value in flatten(values, _path(key)):
            self.log_value(path, value, **how)

    @contextmanager
    def log_time(self, key: Key) -> Iterator[None]:
        """Log the seconds that a block takes, summed per result."""
        start = time.perf_counter()
        yield
        self.log_value(key, time.perf_counter() - start, reduce="sum")

    def peek(self, key: Key = (), default: Any = None) -> Any:
        """The present value under `key`, or the nested dict below it."""
        path = _path(key)
        if path in self._series:
            return self._series[path].peek()
        below = {p[len(path) :]: s.peek() for p, s in self._series.items() if p[: len(path)] == path}
        return nest(below) if below else default

    def reduce(self) -> dict[str, Any]:
        """Everything as a nested dict. Starts the next result."""
        return nest({path: value for path, (_, value) in self.reduce_flat().items()})

    def reduce_flat(self) -> dict[tuple[str, ...], tuple[str, Any]]:
        """Like `reduce`, as `{path: (reduction, value)}`."""
        result = {}
        for path, series in self._series.items():
            result[path] = series.reduce, series.peek()
            if series.window is None and series.reduce not in _CARRIED_OVER:
                series.values.clear()
        return result

    def delete(self, key: Key) -> None:
        """Forget everything under `key`."""
        path = _path(key)
        self._series = {p: series for p, series in self._series.items() if p[: len(path)] != path}

    def drain(self) -> list[Entry]:
        """What a worker's logger has logged since the last call, for the driver's `absorb`."""
        assert self._outbox is not None
        entries, self._outbox = self._outbox, []
        self.reduce_flat()
        return entries

    def absorb(self, entries: list[Entry]) -> None:
        for path, value, reduce, window, ema_coeff in entries:
            self.log_value(path, value, reduce=reduce, window=window, ema_coeff=ema_coeff)

    def get_state(self) -> dict[tuple[str, ...], Any]:
        """Every series but the items, which may be any object."""
        return {p: asdict(s.settled()) for p, s in self._series.items() if not s.reduce.startswith("item")}

    def set_state(self, state: Mapping[tuple[str, ...], Any]) -> None:
        """Replace every series by those that `get_state` gave."""
        self._series = {path: _Series(**{**s, "values": list(s["values"])}) for path, s in state.items()}


def _new_series(path: tuple[str, ...], reduce: str | None, window: int | None, ema_coeff: float) -> _Series:
    reduce = reduce or ("mean" if window else "ema")
    if reduce not in REDUCTIONS:
        raise ValueError(f"reduce={reduce!r} for {path} is unknown.{suggest(reduce, REDUCTIONS, 'Choices')}")
    if window is not None and (window < 1 or reduce in ("ema", "lifetime_sum")):
        raise ValueError(f"window={window} does not fit reduce={reduce!r} for {path}. Leave the window out.")
    return _Series(reduce, window, ema_coeff)


def _path(key: Key) -> tuple[str, ...]:
    return key if isinstance(key, tuple) else (key,)


def flatten(nested: Mapping[Any, Any], prefix: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each leaf of a nested dict with its path."""
    for name, value in nested.items():
        if type(value) not in _PLAIN and isinstance(value, Mapping):
            yield from flatten(value, (*prefix, name))
        else:
            yield (*prefix, name), value


def nest(flat: Mapping[tuple[str, ...], Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    level = nested
    parents: tuple[str, ...] = ()
    for path, value in flat.items():
        if path[:-1] != parents:  # Neighbours mostly share their parents.
            level, parents = nested, path[:-1]
            for parent in parents:
                level = level.setdefault(parent, {})
        level[path[-1]] = value
    return nested
