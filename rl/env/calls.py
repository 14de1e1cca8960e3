"""Finding a method of the user's env under its wrappers and adapters."""

from collections.abc import Callable
from typing import Any

from rl.errors import suggest


def method_of(env: Any, name: str) -> Callable[..., Any]:
    """The outermost layer's method of that name."""
    layers = _layers(env)
    for layer in layers:
        if callable(method := getattr(layer, name, None)):
            return method
    if isinstance(inner := getattr(layers[-1], "envs", None), list) and inner:
        methods = [method_of(own, name) for own in inner]
        return lambda *args, **kwargs: [method(*args, **kwargs) for method in methods]
    known = [key for layer in layers for key in dir(layer) if not key.startswith("_")]
    raise ValueError(f"The env {type(layers[-1]).__name__} has no method {name!r}.{suggest(name, known)}")


def _layers(env: Any) -> list[Any]:
    # PettingZoo's converters and VMAS keep the user's class under names of their own.
    inner = (vars(env).get(name) for name in ("env", "aec_env", "scenario") if hasattr(env, "__dict__"))
    return [env, *next((_layers(layer) for layer in inner if layer is not None and layer is not env), [])]
