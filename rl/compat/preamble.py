"""What the top of an RLlib script calls: decorators that only document, and guarded imports."""

from importlib import import_module
from typing import Any

from rl.compat.refusals import TORCH, refuse


def _marker(*args: Any, **options: Any) -> Any:
    """A decorator that changes nothing, with or without arguments."""
    return args[0] if args else _marker


DeveloperAPI = ExperimentalAPI = OldAPIStack = PublicAPI = _marker
OverrideToImplementCustomLogic = OverrideToImplementCustomLogic_CallToSuperRecommended = _marker


def override(parent_cls: Any) -> Any:
    """A decorator that changes and checks nothing."""
    return _marker


def try_import_torch(error: bool = False) -> tuple[Any, Any]:
    """`torch` and `torch.nn`."""
    return import_module("torch"), import_module("torch.nn")


def try_import_pyspiel(error: bool = False) -> Any:
    """The `pyspiel` module, which is always installed here."""
    return import_module("pyspiel")


def try_import_open_spiel(error: bool = False) -> Any:
    """The `open_spiel` package, which is always installed here."""
    return import_module("open_spiel")


def try_import_tf(error: bool = False) -> tuple[None, None, None]:
    """As where TensorFlow is not installed, so that a file with code for both frameworks still loads."""
    if error:
        refuse("TensorFlow", TORCH)
    return None, None, None
