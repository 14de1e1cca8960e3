"""Importing the code that lies beside a config file, without putting its folder on `sys.path` for good."""

import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

from rl.runtime.overrides import environment

folders: list[str] = []


def add(more: Iterable[str]) -> None:
    """Let us, and the code that we find there, import from these folders what nothing else has."""
    folders.extend([folder for folder in dict.fromkeys(more) if folder not in folders])
    if folders and _FINDER not in sys.meta_path:
        sys.meta_path.append(_FINDER)


class _Finder:
    """Last on `sys.meta_path`. It stays there, because the user's functions may import at any later call."""

    def __init__(self) -> None:
        self._importers = {"rl", "ray"}  # Ray unpickles a call's arguments before any code of ours runs.

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if path is not None or (spec := PathFinder.find_spec(name, folders)) is None:
            return None
        callers = (frame.f_globals.get("__name__") or "" for frame, _ in traceback.walk_stack(sys._getframe(1)))
        if self._importers.isdisjoint(caller.partition(".")[0] for caller in callers):
            return None
        self._importers.add(name)
        return spec


_FINDER = _Finder()


class FolderCarrier:
    """Takes the folders to the process that unpickles it. It must come before what needs them."""

    def __init__(self, carried: Iterable[str] = ()) -> None:
        add(carried)

    def __reduce__(self) -> Any:
        return FolderCarrier, (list(folders),)


@contextmanager
def inherited() -> Iterator[None]:
    """A process that starts inside this block, such as an async env's worker, has the folders on its path."""
    added = [folder for folder in folders if folder not in sys.path]
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), *folders]))
    sys.path.extend(added)
    try:
        with environment({"PYTHONPATH": path} if folders else {}):
            yield
    finally:
        for folder in added:
            if folder in sys.path:
                sys.path.remove(folder)
