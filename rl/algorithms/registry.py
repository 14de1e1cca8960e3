"""The built-in algorithms by name."""

from importlib import import_module
from typing import Any

from rl.errors import suggest

ALGORITHMS = (
    *("PPO", "IMPALA", "APPO", "DQN", "SAC", "TD3"),
    *("BC", "MARWIL", "IQL", "CQL", "TD3BC"),
    *("AlphaZero", "GRPO", "SFT", "DPO"),
)


def algorithm_class(algo: Any) -> Any:
    """The class for a name in any letter case. An `Algorithm` subclass stands for itself."""
    if isinstance(algo, type) and hasattr(algo, "config_class"):
        return algo
    name = next((own for own in ALGORITHMS if isinstance(algo, str) and own.lower() == algo.lower()), None)
    if name is None:
        raise ValueError(f"There is no algorithm {algo!r}.{suggest(algo, ALGORITHMS, 'Algorithms')}")
    return getattr(import_module(f"rl.algorithms.{name.lower()}"), name)
