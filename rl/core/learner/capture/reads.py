"""The Python values that a user's code reads in a step. A graph holds them as constants, so they must be watched."""

import gc
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import chain
from numbers import Number
from types import CellType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rl.core.learner.capture.graph import CannotCapture
from rl.core.learner.capture.recorder import changing
from rl.core.learner.capture.user_code import is_library

MOST_OBJECTS = 10_000  # Each is looked at again before every epoch.
# What runs inside these is not the step's own: one of torch's operators, or an import.
_OPAQUE = frozenset({"__torch_dispatch__", "_find_and_load"})
_DEEPEST = 6  # Containers may hold themselves.
_SET_BY_THE_LEARNER = frozenset({"training", "is_last_minibatch"})
# Code that uses one of these may name an attribute by a string.
_BY_TEXT = frozenset({"getattr", "hasattr", "vars", "globals", "attrgetter", "__dict__", "__getattribute__"})
_ABSENT = object()


class Reads:
    """Starts from the arguments and globals of the functions that ran, and follows the names that their code uses.

    So it may watch a value that was never read. It misses one that only a library's function reads for the user.
    """

    def __init__(self) -> None:
        self._codes: set[CodeType] = set()
        self._names: set[str] = set()
        self._texts: set[str] = set()
        self._layer_names: set[str] = set()  # Those that the layers of torch and our own use on themselves.
        self._arguments: dict[int, Any] = {}
        self._globals: dict[int, dict[str, Any]] = {}
        self._paused_by: FrameType | None = None
        self._held: dict[int, Any] = {}  # While an object is held, no other gets its id.
        self._entries: list[tuple[str, Callable[[], Any], Any]] = []

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Note the functions that run inside, except under `changing`."""
        profiler, collects = sys.getprofile(), gc.isenabled()
        gc.disable()  # Its callbacks and the finalisers that it runs would be taken for the step's code.
        sys.setprofile(self._note)
        try:
            yield
        finally:
            sys.setprofile(None)
            getattr(profiler, "enable", partial(sys.setprofile, profiler))()  # cProfile's is not a function.
            if collects:
                gc.enable()

    def remember(self) -> None:
        """Take the present values as those that the graph holds."""
        self._entries, self._held = [], dict(self._arguments)
        used = self._names | self._texts if self._names & _BY_TEXT else self._names
        names, done = sorted(used - _SET_BY_THE_LEARNER), 0
        of_layers = sorted((used | self._layer_names) - _SET_BY_THE_LEARNER)
        for table in self._globals.values():
            self._watch_names("the global ", [table], names)
        while found := list(self._held.values())[done:]:  # Watching a value finds the objects within it.
            if (done := done + len(found)) > MOST_OBJECTS:
                raise CannotCapture(f"it may read more than {MOST_OBJECTS:,} Python objects. Keep its data in tensors")
            for owner in found:
                self._watch_object(owner, of_layers if isinstance(owner, nn.Module) else names)

    def changed(self) -> str | None:
        """The name of a value that differs from the remembered one."""
        return next((name for name, read, before in self._entries if _mark(read(), {}) != before), None)

    def _note(self, frame: FrameType, event: str, _: Any) -> None:
        code = frame.f_code
        if event == "return" and frame is self._paused_by:
            self._paused_by = None
        if event != "call" or self._paused_by:
            return
        if code is changing.__code__ or code.co_name in _OPAQUE:
            self._paused_by = frame
            return
        if not is_library(frame.f_globals.get("__name__", "")):
            self._globals[id(frame.f_globals)] = frame.f_globals
            self._arguments |= {id(own): own for own in frame.f_locals.values() if not isinstance(own, Tensor | dict)}
            self._codes.add(code)
            self._names.update(code.co_names, [code.co_name])
            self._texts.update(own for own in code.co_consts if isinstance(own, str))
        elif code.co_varnames[:1] == ("self",) and isinstance(layer := frame.f_locals.get("self"), nn.Module):
            self._arguments[id(layer)] = layer
            self._layer_names.update(code.co_names, [code.co_name])

    def _watch_object(self, owner: Any, names: list[str]) -> None:
        if isinstance(owner, FunctionType):
            if owner.__code__ in self._codes:
                for name, cell in zip(owner.__code__.co_freevars, owner.__closure__ or ()):
                    self._watch(f"the variable {name}", partial(_contents, cell))
        elif isinstance(owner, ModuleType):
            if not is_library(owner.__name__):
                self._watch_names(f"{owner.__name__}.", [vars(owner)], names)
        else:
            cls = owner if isinstance(owner, type) else type(owner)
            tables = [getattr(owner, "__dict__", {}), *[vars(c) for c in cls.__mro__ if not is_library(c.__module__)]]
            for name in names:
                if name in getattr(cls, "__slots__", ()):
                    self._watch(f"{cls.__name__}.{name}", partial(getattr, owner, name, _ABSENT))
            is_optimizer = isinstance(owner, torch.optim.Optimizer)
            self._watch_names(f"{cls.__name__}.", tables, ["param_groups"] if is_optimizer else names)

    def _watch_names(self, prefix: str, tables: list[Any], names: list[str]) -> None:
        for name in names:
            if not name.startswith("__") and any(name in table for table in tables):
                self._watch(prefix + name, partial(_look_up, tables, name))

    def _watch(self, name: str, read: Callable[[], Any]) -> None:
        self._entries.append((name, read, _mark(read(), self._held)))


def _look_up(tables: list[Mapping[str, Any]], name: str) -> Any:
    for table in tables:
        if name in table:
            return table[name]
    return _ABSENT


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


def _mark(value: Any, held: dict[int, Any], depth: int = 0) -> Any:
    """Equal for two values that give the same graph. Objects that count by their identity are added to `held`."""
    if value is None or isinstance(value, Number | str | bytes | np.generic):
        return repr(value)
    if isinstance(value, np.ndarray):
        return value.shape, value.tobytes()
    if depth < _DEEPEST and isinstance(value, dict | list | tuple | set | frozenset | deque):
        parts = chain(value, value.values()) if isinstance(value, dict) else value
        return [_mark(part, held, depth + 1) for part in parts]
    held[id(value)] = value
    # What a tensor holds is read at each call.
    return (id(value), value.data_ptr(), value.requires_grad) if isinstance(value, Tensor) else id(value)
