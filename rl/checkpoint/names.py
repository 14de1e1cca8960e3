"""Classes and functions by their `module:name`."""

import functools
import inspect
import os
import re
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from types import FunctionType
from typing import Any

from rl.checkpoint.moved import current_names
from rl.errors import suggest, suggest_module
from rl.runtime import imports

NAME = re.compile(r"[^\W\d]\w*(\.\w+)*:[^\W\d]\w*(\.\w+)*")


def import_from(folders: Iterable[str | os.PathLike[str]]) -> None:
    """Let named code be found in these folders if nothing else has its module, here and in our workers."""
    imports.add(str(Path(folder).expanduser().resolve()) for folder in folders)


def find_named(name: str) -> Any:
    """Import the module, which runs its code, and return what it has under that name."""
    module, _, attributes = name.partition(":")
    try:
        found = import_module(module)
    except Exception as error:
        raise ValueError(
            f"{name} cannot be imported ({type(error).__name__}: {error}). Its module must be installed, "
            f"or lie beside the config file or in the working folder.{suggest_module(name)}"
        ) from error
    for attribute in attributes.split("."):
        if not hasattr(found, attribute):
            raise ValueError(f"{name} does not exist: there is no {attribute!r}.{suggest(attribute, dir(found))}")
        found = getattr(found, attribute)
    return found


def full_name(value: Any) -> str:
    """Where a class or function was defined, or else an object's class."""
    value = value.func if isinstance(value, functools.partial) else value
    named = value if hasattr(value, "__qualname__") else type(value)
    # A class that one of our functions made is pickled whole, and keeps the module that its release had.
    return current_names(f"{getattr(named, '__module__', None)}:{named.__qualname__}")


def constructor_arguments(value: Any) -> dict[str, Any] | None:
    """The keywords that make another object like this one, if it keeps each under its own name."""
    try:
        parameters = inspect.signature(type(value)).parameters.values()
    except (ValueError, TypeError):  # A built-in without a signature.
        return None
    names = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return {name: getattr(value, name) for name in names} if all(hasattr(value, name) for name in names) else None


def bound_values(function: FunctionType) -> dict[str, Any] | None:
    """What tells this function from another with the same code."""
    try:
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # A variable that has no value yet.
        return None
    return {"closure": closure, "defaults": function.__defaults__, "keyword_defaults": function.__kwdefaults__}
