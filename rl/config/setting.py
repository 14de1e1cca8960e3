"""One setting: its type, its default and its meaning, and the check of a value against that type."""

import copy
from collections.abc import Iterable, Mapping
from functools import cache
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, TypeVar

from rl.config.wording import choices_of, describe
from rl.errors import suggest

if TYPE_CHECKING:
    from pydantic import TypeAdapter

T = TypeVar("T")


class Domain(Protocol):
    """What Tune's `uniform`, `choice` and the like return."""

    def is_grid(self) -> bool: ...


SearchSpace = Domain | dict[str, Iterable[Any]]  # The dict is Tune's `grid_search`.


class Setting(Generic[T]):
    """A field of a section, as in `bonus: Setting[float] = Setting(0.01, "The weight of the entropy.")`.

    `per_module` says whether one module may override it; by default, only a setting of `training` may be overridden.
    With `checked_later`, the type serves editors alone, and the code that uses the value checks it.
    """

    # The `section` decorator fills these in.
    section = ""
    declared_in: type = object
    annotation: Any = Any
    has_tested_default = False

    def __init__(self, default: T, doc: str, *, per_module: bool | None = None, checked_later: bool = False) -> None:
        self.default: Any = default
        self.doc, self.per_module, self.checked_later = doc, per_module, checked_later

    if TYPE_CHECKING:  # A config keeps the value as a plain attribute, so reading it calls nothing.

        def __get__(self, config: object, owner: Any = None) -> T: ...

        def __set__(self, config: object, value: T | SearchSpace) -> None: ...

    def accepts(self, value: Any) -> bool:
        """Whether the value is of the setting's type and within its bounds, without any conversion."""
        return self.checked_later or self._is_tested(value) or self._fault(value) is None

    def requirement(self, value: Any) -> str:
        """The end of a sentence about a refused value, such as "must be True or False."."""
        if not (wanted := describe(self.annotation)):
            return f"is refused. {self._fault(value)}."
        return f"must be {wanted}.{suggest(value, choices_of(self.annotation)) if isinstance(value, str) else ''}"

    def check(self, name: str, value: Any) -> None:
        """Refuse a value that the setting does not accept."""
        if self.accepts(value):
            return
        if is_search_space(value):
            raise ValueError(f"{name} is a Tune search space. Give the config to tune.Tuner, or set one value.")
        raise ValueError(f"{self.section}({name}=...) is {value!r:.200}, but {self.requirement(value)}")

    def with_default(self, default: Any, owner: type) -> Self:
        """A copy with the default that the config class `owner` assigns."""
        other = copy.copy(self)
        vars(other).update(default=default, has_tested_default=is_ours(owner))
        return other

    def _is_tested(self, value: Any) -> bool:
        """Our tests check our own defaults, so a run that changes none of them does not import pydantic."""
        default = self.default
        is_alike = type(value) is type(default) and (type(value) not in (dict, list) or len(value) == len(default))
        return self.has_tested_default and is_alike and repr(value) == repr(default)

    def _fault(self, value: Any) -> str | None:
        """The value may pass as it is, or with a dict for its mapping and Python's numbers for NumPy's."""
        return _pydantics_fault(self.annotation, value) and _pydantics_fault(
            self.annotation, _with_python_numbers(dict(value) if isinstance(value, Mapping) else value)
        )


@cache
def list_validator(annotation: Any) -> "TypeAdapter[Any]":
    """Pydantic's validator of a list of such values. It would take no options for a bare TypedDict or dataclass."""
    from pydantic import ConfigDict, TypeAdapter

    return TypeAdapter(list[annotation], config=ConfigDict(strict=True, extra="forbid", arbitrary_types_allowed=True))


def is_search_space(value: Any) -> bool:
    return type(value).__module__.startswith("ray.tune") or (isinstance(value, dict) and "grid_search" in value)


def is_ours(cls: type) -> bool:
    return cls.__module__.startswith("rl.")


def _pydantics_fault(annotation: Any, value: Any) -> str | None:
    from pydantic import ValidationError

    try:
        (result,) = list_validator(annotation).validate_python([value])
    except ValidationError as error:
        return error.errors()[0]["msg"]
    # Even in strict mode, pydantic takes anything with `__float__` for a float, such as a tensor.
    return "Input should be a number" if type(result) is float and type(value) not in (int, float) else None


def _with_python_numbers(value: Any) -> Any:
    """A copy for the check alone, in which NumPy's numbers are Python's."""
    if isinstance(value, Real) and not isinstance(value, bool):
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_with_python_numbers, value))
    return {key: _with_python_numbers(item) for key, item in value.items()} if type(value) is dict else value
