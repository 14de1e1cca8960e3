"""The one gate between an untrusted checkpoint and an import.

Pickles are never read without trust, and `classes.find` knows only our own classes. What is left is text: an env id, a
reward function or anything else that some part may take for `module:name`. So all text in an object is looked at here,
whatever setting it belongs to.
"""

import functools
import os
import re
import sys
from collections.abc import Mapping
from importlib.machinery import PathFinder
from importlib.util import find_spec
from typing import Any

import numpy as np

Place = tuple[Any, ...]
_NAME = re.compile(r"\s*([^\s:]+):[^\s:\d/][^\s:]*\s*")
# Gymnasium imports whatever stands before a colon here, also on a machine that has other modules than this one.
_ENVS = (("config", "env"), ("config", "evaluation_config", "env"), ("registered_env",))
# By setting, the prefix that names no module there.
_OWN_PREFIXES = {"env": "open_spiel:", "registered_env": "open_spiel:", "input_": "minari:"}


def name_needing_trust(value: Any, place: Place) -> str | None:
    """The first name in `value` that could be imported, with where it stands."""
    if isinstance(value, str):
        return (
            f"the module of {value:.200}, for {'.'.join(map(str, place[1:] or place))}"
            if _imports(value, place)
            else None
        )
    if isinstance(value, functools.partial):
        value = [value.func, value.args, value.keywords]
    elif isinstance(value, np.ndarray) and value.dtype.kind in "OU":
        value = value.ravel().tolist()
    if isinstance(value, Mapping):
        found = (name_needing_trust(item, (*place, key)) for key, item in value.items())
    elif isinstance(value, list | tuple | set | frozenset):
        found = (name_needing_trust(item, place) for item in value)
    else:
        return None
    return next(filter(None, found), None)


def _imports(text: str, place: Place) -> bool:
    if ":" not in text or ((prefix := _OWN_PREFIXES.get(place[-1])) and text.startswith(prefix)):
        return False
    if place in _ENVS:
        return True
    # Other text, such as the agent "team:red", is harmless unless there is such a module. Looking runs none.
    if not (match := _NAME.fullmatch(text)) or not (top := match[1].partition(".")[0]):
        return False
    return top in sys.modules or bool(find_spec(top) or PathFinder.find_spec(top, [os.getcwd()]))
