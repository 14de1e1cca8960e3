"""Stand-ins for a checkpoint's pickles, made from the code that a built algorithm already has."""

import functools
from collections.abc import Iterator, Mapping
from types import CellType, CodeType, FunctionType
from typing import Any

from rl.checkpoint.encoding import Code
from rl.checkpoint.names import fingerprint, full_name
from rl.connectors import Connector
from rl.core.rl_module import RLModule


class OwnCode:
    """Knows the classes and functions in a config, the functions that those define or call, and all module classes.

    A league's new mapping is usually its first one, or one that its callback defines, with other opponents
    bound to it. The checkpoint has those values as data.
    """

    def __init__(self, settings: Any) -> None:
        self._classes = {full_name(cls): cls for base in (RLModule, Connector) for cls in _subclasses(base)}
        self._functions: dict[str, tuple[CodeType, dict[str, Any]]] = {}
        self._add(settings)

    def __call__(self, code: Code) -> Any:
        """The class, function or object, or None."""
        if code.kind == "function" and code.fingerprint in self._functions and code.values:
            closure = tuple(map(CellType, code.values["closure"]))
            function = FunctionType(*self._functions[code.fingerprint], None, code.values["defaults"], closure)
            function.__kwdefaults__ = code.values["keyword_defaults"]
            return function
        cls = self._classes.get(code.name)
        if code.kind == "object" and cls and code.values is not None:
            return cls(**code.values)
        return cls if code.kind == "class" else None

    def _add(self, value: Any) -> None:
        if isinstance(value, Mapping | list | tuple):
            for item in value.values() if isinstance(value, Mapping) else value:
                self._add(item)
        elif isinstance(value, functools.partial):
            self._add(value.func)
        elif isinstance(value, FunctionType):
            self._add_code(value.__code__, value.__globals__)
        elif callable(value) and not full_name(value).startswith(("rl.", "torch.", "builtins:")):
            cls = value if isinstance(value, type) else type(value)
            self._classes[full_name(cls)] = cls
            own = [base for base in cls.__mro__ if base.__module__ == cls.__module__]
            self._add([method for base in own for method in vars(base).values() if isinstance(method, FunctionType)])

    def _add_code(self, code: CodeType, namespace: dict[str, Any]) -> None:
        if (key := fingerprint(code)) in self._functions or namespace.get("__name__", "").startswith("rl."):
            return
        self._functions[key] = code, namespace
        for inner in code.co_consts:
            if isinstance(inner, CodeType):
                self._add_code(inner, namespace)
        for named in map(namespace.get, code.co_names):
            if isinstance(named, FunctionType | type) and named.__module__ == namespace.get("__name__"):
                self._add(named)


def _subclasses(cls: Any) -> Iterator[type]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
