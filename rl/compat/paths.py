"""Checkpoints as RLlib's scripts name them."""

import os
import sys
from pathlib import Path
from typing import Any

# In RLlib each module is a folder of the checkpoint. Scripts spell out the way there, which has no files here.
_WAY_TO_MODULES = ("learner_group", "learner", "rl_module")


class Saved(str):
    """The path that `save()` wrote, which also answers to `.checkpoint.path`."""

    @property
    def path(self) -> str:
        return str(self)

    @property
    def checkpoint(self) -> Any:
        return sys.modules["ray.tune"].Checkpoint(self.path) if "ray.tune" in sys.modules else self


def locate(given: Any) -> tuple[Path, tuple[str, ...] | None]:
    """The checkpoint's folder and, if `given` leads to its modules, the id that follows or nothing."""
    given = getattr(given, "checkpoint", given)
    parts = Path(os.fspath(getattr(given, "path", given)).removeprefix("file://")).expanduser().parts
    start = next((i for i in range(len(parts)) if parts[i : i + 3] == _WAY_TO_MODULES), len(parts))
    folder = Path(*parts[:start])
    if is_rllibs(folder):
        raise ValueError(f"{folder} is a checkpoint of RLlib's. Convert it: rl migrate --checkpoint {folder} NEW")
    return folder, parts[start + 3 :] if start < len(parts) else None


def is_rllibs(folder: Path) -> bool:
    return (folder / "rllib_checkpoint.json").exists() or (folder / "class_and_ctor_args.pkl").exists()
