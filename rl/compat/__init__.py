"""RLlib's names, defaults and spellings, in one flat namespace. Each name is imported on first use."""

from importlib import import_module
from typing import Any

from rl.compat import names, refusals
from rl.errors import suggest

__all__ = sorted(names.NAMES)


def __getattr__(name: str) -> Any:
    if name in names.CONSTANTS:
        return names.CONSTANTS[name]
    if name in refusals.REFUSED:
        return globals().setdefault(name, refusals.stand_in(name))
    if name not in names.HOMES:
        raise AttributeError(f"module 'rl.compat' has no attribute {name!r}.{suggest(name, __all__)}")
    return globals().setdefault(name, getattr(import_module(f"rl.{names.HOMES[name]}"), name))


def __dir__() -> list[str]:
    return __all__
