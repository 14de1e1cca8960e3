"""Stand-ins for a checkpoint's pickles, made from the code that a built algorithm already has."""

import functools
import inspect
from collections.abc import Iterator, Mapping
from types import CellType, CodeType, FunctionType
from typing import Any

from rl.checkpoint import sources
from rl.checkpoint.encoding import Code
from rl.checkpoint.names import full_name
from rl.connectors import Connector
from rl.core.rl_module import RLModule


class OwnCode:
    """Knows the classes and functions in a config, the functions that those define or call, and all module classes.

    A league's new mapping is usually its first one, or one that its callback defines, with other opponents
    bound to it. The checkpoint has those values as data, and the function's name and source to recognise it by.
    """

    def __init__(self, settings: Any) -> None:
        self._classes = {full_name(cls): cls for base in (RLModule, Connector) for cls in subclasses(base)}
        self._functions: dict[int, tuple[CodeType, dict[str, Any]]] = {}  # With their globals, by the code's id.
        self._add(settings)

    def remember_sources(self) -> None:
        """Read the functions' files now, since the user may edit them before the run saves."""
        for code, _ in self._functions.values():
            sources.file_lines(code)

    def __call__(self, saved: Code) -> Any:
        """The class, function or object, or None."""
        if saved.kind == "function":
            return self._function(saved) if saved.values else None
        cls = self._classes.get(saved.name)
        if saved.kind == "object" and cls and saved.values is not None:
            return cls(**saved.values)
        return cls if saved.kind == "class" else None

    def _function(self, saved: Code) -> FunctionType | None:
        module, _, name = saved.name.partition(":")
        closure = tuple(map(CellType, saved.values["closure"]))
        alike = [
            (code, namespace)
            for code, namespace in self._functions.values()
            if (code.co_qualname, len(code.co_freevars)) == (name, len(closure)) and saved.is_of(code)
        ]
        # The same text means something else beside other globals. A script's module has two names.
        found = [own for own in alike if own[1].get("__name__") == module] or [
            own for own in alike if "__main__" in (module, own[1].get("__name__"))
        ]
        if len({id(namespace) for _, namespace in found}) != 1:
            return None
        function = FunctionType(*found[0], None, saved.values["defaults"], closure)
        function.__kwdefaults__ = saved.values["keyword_defaults"]
        return function

    def _add(self, value: Any) -> None:
        if isinstance(value, Mapping | list | tuple):
            for item in value.values() if isinstance(value, Mapping) else value:
                self._add(item)
        elif isinstance(value, functools.partial):
            self._add(value.func)
        elif isinstance(value, FunctionType):
            for function in value, inspect.unwrap(value):
                if isinstance(function, FunctionType):
                    self._add_code(function.__code__, function.__globals__)
        elif callable(value) and not full_name(value).startswith(("rl.", "torch.", "builtins:")):
            cls = value if isinstance(value, type) else type(value)
            self._classes[full_name(cls)] = cls
            own = [base for base in cls.__mro__ if base.__module__ == cls.__module__]
            self._add([method for base in own for method in vars(base).values() if isinstance(method, FunctionType)])

    def _add_code(self, code: CodeType, namespace: dict[str, Any]) -> None:
        if id(code) in self._functions or namespace.get("__name__", "").startswith("rl."):
            return
        self._functions[id(code)] = code, namespace
        for inner in code.co_consts:
            if isinstance(inner, CodeType):
                self._add_code(inner, namespace)
        for named in map(namespace.get, code.co_names):
            if isinstance(named, FunctionType | type) and named.__module__ == namespace.get("__name__"):
                self._add(named)


def subclasses(cls: Any) -> Iterator[type]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from subclasses(subclass)
