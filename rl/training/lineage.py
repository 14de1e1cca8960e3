"""Which algorithm a checkpoint is of, and which classes may take it."""

from typing import Any

import rl
from rl.checkpoint import classes
from rl.checkpoint.checkpoint import Checkpoint
from rl.checkpoint.encoding import Code
from rl.checkpoint.names import full_name
from rl.training.own_code import subclasses


def names(algo_class: type) -> list[str]:
    """The built-in algorithm that this is or extends, if any, and then each class with a step or config of its own.

    Bare names stay the same when a script becomes a module. A subclass that only adds hooks is its parent.
    """
    ours = [base.__name__ for base in algo_class.__mro__ if classes.is_built_in(base)]
    found = list(filter(_is_built_in, ours))[:1] + [base.__name__ for base in _own_classes(algo_class)]
    return found if found or classes.is_built_in(algo_class) else [algo_class.__name__]


def require_related(saved: Checkpoint, algo_class: type) -> None:
    """Refuse a checkpoint unless it is of this algorithm, of one that this extends, or of one that extends this."""
    theirs, own = _saved_names(saved, algo_class), names(algo_class)
    if not all(first == second for first, second in zip(theirs, own)):
        raise ValueError(
            f"The checkpoint at {saved.folder} is {theirs[-1]}'s, not {own[-1]}'s. Open it with "
            "Algorithm.from_checkpoint, or take only a module's weights with load_module."
        )


def classes_to_build(saved: Checkpoint, wanted: Any) -> tuple[Any, Any]:
    """The algorithm and config classes for `wanted.from_checkpoint`: the saved ones, unless `wanted` extends them."""
    require_related(saved, wanted)
    known = {full_name(base): base for base in (*wanted.__mro__, *wanted.config_class.__mro__)}

    def own_code(code: Code) -> Any:
        return known.get(code.name) if code.kind == "class" else None

    algo_class = saved.object("config", "algo_class", own_code=own_code)
    config_class = saved.object("config_class", own_code=own_code)
    if full_name(wanted) in map(full_name, algo_class.__mro__):  # A script's classes are unpickled as copies.
        return algo_class, config_class
    if _is_compat(config_class) != _is_compat(wanted):
        raise ValueError(
            f"Only one of {wanted.__name__} and the checkpoint at {saved.folder} has rl.compat's settings. "
            "Use Algorithm.from_checkpoint, or build the algorithm and restore the checkpoint into it."
        )
    return wanted, config_class if issubclass(config_class, wanted.config_class) else wanted.config_class


def _saved_names(saved: Checkpoint, algo_class: type) -> list[str]:
    listed: str | list[str] = saved.object("algorithm")
    if not isinstance(listed, str):
        return listed
    if _is_built_in(listed):  # Format 1 has only the nearest class of ours, and the name of the user's in the config.
        return [listed]
    name = saved.object("config", "algo_class", own_code=lambda code: code.name.rpartition(":")[2].split(".")[-1])
    relatives = [*algo_class.__mro__, *(cls for root in _own_classes(algo_class) for cls in subclasses(root))]
    return next((names(cls) for cls in relatives if cls.__name__ == name), [str(name)])


def _own_classes(algo_class: type) -> list[type]:
    defining = [base for base in reversed(algo_class.__mro__) if vars(base).keys() & {"training_step", "config_class"}]
    return [base for base in defining if not classes.is_built_in(base)]


def _is_built_in(name: str) -> bool:
    """Whether it is an algorithm such as PPO, and no base class."""
    return name not in ("Algorithm", "OffPolicyAlgorithm") and name in dir(rl)


def _is_compat(cls: type) -> bool:
    return any(base.__module__.startswith("rl.compat.") for base in cls.__mro__)
