"""Types that many settings have. A string in `Annotated` is how a message words that type."""

import itertools
import os
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from annotated_types import Ge, Gt, Le, Len, Predicate

__all__ = [
    "NonNegativeFloat",
    "NonNegativeInt",
    "PositiveFloat",
    "PositiveInt",
    "Schedule",
    "ZeroToOne",
]


def _steps_rise_from_zero(points: Sequence[Sequence[float]]) -> bool:
    return bool(points) and points[0][0] == 0 and all(a[0] < b[0] for a, b in itertools.pairwise(points))


NonNegativeFloat = Annotated[float, Ge(0)]
PositiveFloat = Annotated[float, Gt(0)]
ZeroToOne = Annotated[float, Ge(0), Le(1)]
NonNegativeInt = Annotated[int, Ge(0)]
PositiveInt = Annotated[int, Ge(1)]

Options = Annotated[dict[Any, Any], "a dict"]
Path = Annotated[str | os.PathLike[str], "a path"]
Function = Callable[..., Any]
Functions = Annotated[Function | Sequence[Function], "a class or function, or a list of them"]

Finite = Annotated[float, Ge(0), Le(sys.float_info.max), "a number of at least 0 that is finite"]
Points = Annotated[
    Sequence[Annotated[Sequence[Finite], Len(2, 2)]],
    Predicate(_steps_rise_from_zero),
    "[[step, value], ...] with steps that rise from 0",
]
Schedule = Finite | Points
