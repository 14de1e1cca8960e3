"""The classes that a checkpoint may name without being trusted, by names that stay when their files move."""

import sys
from importlib import import_module
from typing import Any

from rl.checkpoint import moved, names

# Only classes in these packages, and of these kinds, are ever looked up by a name from a checkpoint.
_PACKAGES = (
    *(f"rl.{name}." for name in ("algorithms", "compat", "connectors", "core", "env", "llm", "offline")),
    "torch.optim.",
)
_KINDS = {
    "Algorithm",
    "AlgorithmConfig",
    "Connector",
    "Learner",
    "MultiAgentEnv",
    "RLModule",
    "Optimizer",
    "LRScheduler",
}
# A class is saved under its public name, such as `rl:PPO`. One that has none is saved under its module.
_PUBLIC = ("rl", "rl.compat")


def is_built_in(value: Any) -> bool:
    if not (isinstance(value, type) and value.__module__.startswith(_PACKAGES) and kinds_of(value)):
        return False
    return getattr(sys.modules.get(value.__module__), value.__qualname__, None) is value  # Not made by a function.


def kinds_of(cls: type) -> set[str]:
    return _KINDS & {base.__name__ for base in cls.__mro__ if base.__module__.startswith(_PACKAGES)}


def stable_name(cls: type) -> str:
    package = sys.modules["rl.compat" if cls.__module__.startswith("rl.compat.") else "rl"]
    if cls.__name__ in package.__all__ and getattr(package, cls.__name__) is cls:
        return f"{package.__name__}:{cls.__name__}"
    return names.full_name(cls)


def find(name: str) -> Any:
    """The class with this stable name, or with this `module:name` in any release."""
    module, _, attribute = moved.current_names(name).partition(":")
    is_ours = module in _PUBLIC or (module.startswith(_PACKAGES) and "__" not in module)
    found = getattr(import_module(module), attribute) if is_ours else None
    if not is_built_in(found):
        raise ValueError(f"{name:.80} is neither a class of ours nor a torch optimiser or scheduler")
    return found
