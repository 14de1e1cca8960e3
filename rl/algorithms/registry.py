"""The built-in algorithms by name."""

from importlib import import_module
from typing import Any

from rl.errors import suggest

ALGORITHMS = ("PPO", "IMPALA", "APPO", "DQN", "SAC", "BC", "MARWIL", "GRPO", "SFT")


def algorithm_class(algo: Any) -> Any:
    """The class for a name in any letter case. An `Algorithm` subclass stands for itself."""
    if isinstance(algo, type) and hasattr(algo, "config_class"):
        return algo
    if not isinstance(algo, str) or algo.upper() not in ALGORITHMS:
        raise ValueError(f"There is no algorithm {algo!r}.{suggest(algo, ALGORITHMS, 'Algorithms')}")
    return getattr(import_module(f"rl.algorithms.{algo.lower()}"), algo.upper())
