"""Search spaces in a config file, such as `lr: {loguniform: [1e-5, 1e-2]}`, and its `tune` section."""

import copy
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from rl.config.setters import Section, section
from rl.config.setting import Setting
from rl.config.types import PositiveFloat, PositiveInt

# Ray Tune's names. A list holds values; a range holds the low end, the high end and, after a `q`, the step.
LISTS = ("choice", "grid_search")
RANGES = ("uniform", "loguniform", "randint", "lograndint", "quniform", "qloguniform", "qrandint", "qlograndint")
KINDS = (*LISTS, *RANGES)
_RUNS_OWN = ("tune", "stop", "checkpoints", "import_from")


# fmt: off
@section("tune")
class Sweep(Section):
    """How `rl tune` searches."""

    num_samples: Setting[PositiveInt | None] = Setting(None,
        "The number of trials that are drawn from the random search spaces, for each point of the grid. "
        "None means 10, or 1 if there is only a grid.")
    metric: Setting[str | None] = Setting(None,
        "The result key that ranks trials, with `min:` before it if lower is better. "
        "None takes `checkpoints.best_by` if that is set, and otherwise the run's main figure, such as the return.")
    scheduler: Setting[Literal["asha", "median", "pbt"] | None] = Setting("asha",
        "What happens to poor trials: `asha` and `median` stop them, and `pbt` replaces them. None lets all finish.")
    grace_period: Setting[PositiveFloat | None] = Setting(None,
        "How long a trial runs before the scheduler judges it, in the unit of the limit that ends it, such as env "
        "steps. None means a fifth of that limit.")
    max_concurrent_trials: Setting[PositiveInt | None] = Setting(None,
        "The largest number of trials that run at once. None runs as many as there are CPUs for.")
# fmt: on


@dataclass(frozen=True)
class Space:
    """`path` leads to it from the top of the document, through dicts and lists."""

    path: tuple[Any, ...]
    kind: str
    arguments: list[Any]

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path))

    @property
    def is_whole(self) -> bool:
        return self.kind.endswith("randint")

    def extremes(self) -> list[Any]:
        """A list's values, or a range's lowest and highest. As in Tune, `randint` stops before its high end."""
        if self.kind in LISTS:
            return self.arguments
        return [self.arguments[0], self.arguments[1] - (self.kind in ("randint", "lograndint"))]


def is_space(value: Any) -> bool:
    return isinstance(value, dict) and len(value) == 1 and next(iter(value)) in KINDS


def find_spaces(document: Mapping[str, Any]) -> list[Space]:
    spaces = [space for key, value in document.items() for space in _spaces_in(value, (key,))]
    for space in spaces:
        if space.path[0] in _RUNS_OWN:
            raise ValueError(f"{space.name} is a search space, but {space.path[0]} is the same for all trials. Fix it.")
    return spaces


def with_values(document: Mapping[str, Any], spaces: list[Space], values: Mapping[str, Any]) -> dict[str, Any]:
    """A copy with each space replaced by the value under its name."""
    filled = copy.deepcopy(dict(document))
    for space in spaces:
        level: Any = filled
        for key in space.path[:-1]:
            level = level[key]
        value = values[space.name]
        level[space.path[-1]] = value if space.kind in LISTS else int(value) if space.is_whole else float(value)
    return filled


def _spaces_in(value: Any, path: tuple[Any, ...]) -> Iterator[Space]:
    if is_space(value):
        yield _checked(Space(path, *next(iter(value.items()))))
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _spaces_in(item, (*path, key))


def _checked(space: Space) -> Space:
    kind, given = space.kind, space.arguments
    start = f"{space.name} has {kind}: {given!r:.80}, but {kind} takes"
    if kind in LISTS:
        if not (isinstance(given, list) and given) or any(_spaces_in(given, space.path)):
            raise ValueError(f"{start} a list of values, with no search space inside them.")
        return space
    wanted = "[low, high, step]" if kind.startswith("q") else "[low, high]"
    are_numbers = isinstance(given, list) and all(type(x) in (int, float) and abs(x) < 2**62 for x in given)
    if not (are_numbers and len(given) == wanted.count(",") + 1 and given[0] < given[1] and min([1, *given[2:]]) > 0):
        raise ValueError(f"{start} {wanted}, with low below high.")
    if "log" in kind and given[0] <= 0:
        raise ValueError(f"{start} numbers above 0.")
    if space.is_whole and any(x != math.floor(x) for x in given):
        raise ValueError(f"{start} whole numbers.")
    return Space(space.path, kind, list(map(int if space.is_whole else float, given)))
