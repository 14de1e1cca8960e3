"""Sections, and the config methods that are made from them.

To a type checker a section is a dataclass, and `setter` gives its constructor's keywords to the config's method.
"""

import inspect
from collections.abc import Callable
from dataclasses import InitVar
from functools import cache
from typing import Any, ClassVar, ParamSpec, Protocol, TypeVar, dataclass_transform, get_args, get_origin, overload

from typing_extensions import TypeAliasType

from rl.config.setting import Setting, is_ours

P = ParamSpec("P")
T = TypeVar("T")


class Section:
    """The base of every section. An instance holds what one call of its setter was given."""

    _section_name: ClassVar[str]
    _positional: ClassVar[str | None] = None  # The keyword that may also come first without its name. None leaves it.

    def __init__(self, /, *values: Any, **given: Any) -> None:
        first = self._positional
        if len(values) > (first is not None and first not in given):
            raise TypeError(
                f"{self._section_name}() was given {values[-1]!r:.80} without a name. Give it as a keyword."
            )
        given = {first: values[0], **given} if first and values else given
        vars(self).update({name: value for name, value in given.items() if name != first or value is not None})

    def _apply_to(self, config: Any) -> None:
        config._set(self._section_name, vars(self))


@dataclass_transform(kw_only_default=True, eq_default=False)
def section(name: str, *, per_module: bool | None = None, kw_only: bool = True) -> Callable[[type[T]], type[T]]:
    """Decorates a subclass of a section, whose `Setting` fields become keywords of the config's method `name`.

    `per_module` is for the fields that do not say so themselves. `kw_only` is read by type checkers alone.
    """

    def declare(cls: Any) -> Any:
        if not issubclass(cls, Section):
            raise TypeError(f"{cls.__name__} must extend a section, such as Training, or rl.config.Section.")
        annotations = inspect.get_annotations(cls, eval_str=True)
        for key in {**annotations, **vars(cls)}:
            value, annotation = vars(cls).get(key), annotations.get(key)
            if isinstance(value, Setting) and get_origin(annotation) is Setting:
                value.section, value.annotation = name, get_args(annotation)[0]
                value.declared_in, value.has_tested_default = cls, is_ours(cls)
                if value.per_module is None:
                    value.per_module = name == "training" if per_module is None else per_module
            elif not (key.startswith("_") or isinstance(annotation, InitVar)):
                raise TypeError(
                    f'{cls.__name__}.{key} is no setting. Write {key}: Setting[TYPE] = Setting(DEFAULT, "Meaning."). '
                    "To change only a default, assign it in the config class."
                )
        cls._section_name = name
        return cls

    return declare


def is_section(cls: Any) -> bool:
    """A config extends its sections, but is none."""
    return isinstance(cls, type) and issubclass(cls, Section) and "_section_name" in vars(cls)


@cache
def settings_of(section: type) -> dict[str, Setting]:
    """A section's settings: those of its bases, in their order, and then its own."""
    names = [name for base in section.__bases__ if is_section(base) for name in settings_of(base)]
    names += [name for name, value in vars(section).items() if isinstance(value, Setting)]
    return {name: getattr(section, name) for name in names}


def section_of(method: Any) -> type | None:
    """The section of a method that `setter` made."""
    return getattr(method, "section", None) if inspect.isfunction(method) else None


class _Setter(Protocol[P]):
    @overload
    def __get__(self, config: None, owner: type, /) -> Callable[..., Any]: ...
    @overload
    def __get__(self, config: T, owner: type, /) -> Callable[P, T]: ...


# Jedi knows no ParamSpec. It cannot see through these aliases either, so it follows the code to the section's fields.
Setter = TypeAliasType("Setter", _Setter[P], type_params=(P,))
SectionClass = TypeAliasType("SectionClass", Callable[P, Section], type_params=(P,))


def setter(section: SectionClass[P]) -> Setter[P]:
    """The config's method for a section, as in `training = setter(MyTraining)`.

    It replaces the inherited method, and a setting that only that one had no longer applies.
    """

    def method(self, /, *args, **settings):  # type: ignore[no-untyped-def]
        section(*args, **settings)._apply_to(self)
        return self

    _describe(method, section)
    return method


def unchecked(method: Setter[P]) -> Setter[...]:
    """Lets type checkers pass any keyword, for a base class whose subclasses each take different ones."""
    return method


def without(section: type[Section]) -> Setter[[]]:
    """The method for a section of which nothing applies to an algorithm. It refuses each setting by name."""
    method: Any = setter(section)
    method.section, method.__doc__ = Section, "None of this section's settings applies to this algorithm."
    self, *_, others = method.__signature__.parameters.values()
    method.__signature__ = inspect.Signature([self, others])
    return method


def _describe(method: Any, section: Any) -> None:
    """Name the method, and show its keywords to `help()` and to notebooks."""
    if not is_section(section):
        raise TypeError(f'setter() takes a section, and {section!r:.80} is none. Decorate it with @section("NAME").')
    settings, first, parameter = settings_of(section), section._positional, inspect.Parameter
    method.section, method.__name__, method.__qualname__ = section, section._section_name, section._section_name
    lines = [f"    {name}: {declared.doc}" for name, declared in settings.items()]
    method.__doc__ = "\n".join([inspect.getdoc(section) or "", "", "Args:", *lines])
    default = None if first in settings else getattr(section, first or "", None)
    method.__signature__ = inspect.Signature(
        [
            parameter("self", parameter.POSITIONAL_ONLY),
            *([parameter(first, parameter.POSITIONAL_OR_KEYWORD, default=default)] if first else []),
            *(parameter(name, parameter.KEYWORD_ONLY, default=...) for name in settings if name != first),
            parameter("settings", parameter.VAR_KEYWORD),
        ]
    )
