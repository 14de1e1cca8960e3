"""What the packs share: importing their packages, and holding rows out."""

from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

# Any pack hands these keywords to its `Task`. The rest are its package's.
TASK_OPTIONS = ("name", "weight", "pass_reward")


def package(module: str, distribution: str) -> Any:
    if not find_spec(module.partition(".")[0]):
        raise ValueError(f"This needs the package {distribution}. Install it: pip install '{distribution}'")
    return import_module(module)


def task_options(options: dict[str, Any], default_name: str) -> dict[str, Any]:
    """Takes them out of `options`."""
    return {"name": default_name} | {key: options.pop(key) for key in TASK_OPTIONS if key in options}


def check_sizes(**sizes: Any) -> None:
    for name, size in sizes.items():
        if not isinstance(size, int) or isinstance(size, bool) or size < 0:
            raise ValueError(f"{name} is {size!r}. Give a number of rows.")


def held_out(rows: Sequence[Any], validation_size: int) -> dict[str, Any]:
    """A task's `validation`, which is the first rows, and its `data`."""
    return {"validation": rows[:validation_size] or None, "data": rows[validation_size:] or None}


def seeded_rows(size: int, validation_size: int) -> dict[str, Any]:
    """For an env that makes its own problems."""
    check_sizes(size=size, validation_size=validation_size)
    return held_out([{"seed": seed} for seed in range(validation_size + size)], validation_size)
