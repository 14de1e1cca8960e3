"""Telling a misspelt setting from an attribute that a user's config subclass means to add."""

import inspect
import warnings
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Any

from rl import foreign_names
from rl.errors import suggest


def foreign_hint(name: str, declared: Mapping[str, Any]) -> str:
    """What to write in place of another library's setting. A language model's settings are like none of those."""
    sections = {key: setting.section for key, setting in declared.items()}
    return foreign_names.hint_for(name, sections) if "env_config" in declared else ""


def may_add(config: object, name: str, settings: Collection[str]) -> bool:
    """A subclass's own methods may add any attribute. Other code may add only one that is unlike every setting."""
    if name.startswith("_") or hasattr(type(config), name):
        return True
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_code.co_name in ("may_add", "__setattr__"):
        frame, level = frame.f_back, level + 1
    if frame and frame.f_locals.get("self") is config:
        _warn_if_misspelt(type(config), name, settings, level + 1)
    elif suggest(name, [*settings, *vars(config)]):
        return False
    else:
        warnings.warn(
            f"{type(config).__name__} has no setting {name!r}, so only your own code can read it. If that is meant, "
            "declare it, or set it in __init__.",
            stacklevel=level,
        )
    return True


def warn_of_class_body(cls: type, settings: Collection[str], not_applicable: Collection[str]) -> None:
    """Warn of a default that is assigned to no effect. It may be a constant of the user's, so it is not refused."""
    inherited = {name: value for base in cls.__mro__[1:] for name, value in vars(base).items()}
    known = [*settings, *(name for name, value in inherited.items() if not inspect.isroutine(value))]
    for name, value in vars(cls).items():
        if name in not_applicable and name not in vars(cls).get("not_applicable", ()):
            warnings.warn(f"{name} does not apply to {cls.__name__}. Drop the default that it assigns.", stacklevel=3)
        elif name not in settings and name not in inherited and not inspect.isroutine(value):
            _warn_if_misspelt(cls, name, known, 4)
    for name in not_applicable:
        if name not in settings:
            text = f"{cls.__name__}.not_applicable names {name!r}, which is no setting.{suggest(name, settings)}"
            warnings.warn(text, stacklevel=3)


def _warn_if_misspelt(cls: type, name: str, known: Collection[str], level: int) -> None:
    """A name that extends a known one, such as `gamma_2`, is taken as meant."""
    close = get_close_matches(name, known, n=1, cutoff=0.85)
    if close and close[0] not in name and not name.startswith("_"):
        warnings.warn(f"{cls.__name__} sets {name}, which is no setting. Did you mean {close[0]!r}?", stacklevel=level)
