"""Noticing that an env's methods have been replaced, which a fast path around them would skip."""

import sys
from typing import Any


def is_unpatched(env: Any, *methods: str) -> bool:
    """Whether each method is still the one that was written in the file of the class that has it."""
    for name in methods:
        owner = next(cls for cls in type(env).__mro__ if name in vars(cls))
        # Unlike `__module__`, a function's globals are not copied by `functools.wraps`.
        written_in = getattr(getattr(env, name), "__globals__", None)
        if written_in is not vars(sys.modules[owner.__module__]):
            return False
    return True
