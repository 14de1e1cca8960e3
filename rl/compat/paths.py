"""Checkpoints as RLlib's scripts name them."""

import json
import os
import re
import sys
import tempfile
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from rl.checkpoint import durable
from rl.checkpoint.checkpoint import MANIFEST

# In RLlib each module is a folder of the checkpoint. Scripts spell out the way there, and here those folders are empty.
_WAY_TO_MODULES = ("learner_group", "learner", "rl_module")
_WAY_TO_POLICIES = "policies"
MARKER = "rllib_checkpoint.json"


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
    if re.fullmatch(r"checkpoint-[0-9]+|algorithm_state\.pkl|rllib_checkpoint\.json", "".join(parts[-1:])):
        parts = parts if Path(*parts).is_dir() else parts[:-1]
    if parts[-2:-1] == (_WAY_TO_POLICIES,) and not Path(*parts, MANIFEST).exists():
        parts = (*parts[:-2], *_WAY_TO_MODULES, parts[-1])
    start = next((i for i in range(len(parts)) if parts[i : i + 3] == _WAY_TO_MODULES), len(parts))
    folder = Path(*parts[:start])
    if is_rllibs(folder):
        raise ValueError(f"{folder} is a checkpoint of RLlib's. Convert it: rl migrate --checkpoint {folder} NEW")
    return folder, parts[start + 3 :] if start < len(parts) else None


def is_rllibs(folder: Path) -> bool:
    marks = (MARKER, "class_and_ctor_args.pkl", ".is_checkpoint")
    return any((folder / name).exists() for name in marks) and not (folder / MANIFEST).exists()


def save_as_rllib_would(write: Callable[[Path], Any], path: Any, module_ids: Collection[str]) -> Saved:
    """Have `write` save into a folder that may hold other files, and leave what scripts look for to find it again."""
    folder = Path(os.fspath(path).removeprefix("file://")).expanduser().resolve()
    if is_rllibs(folder):
        raise ValueError(f"{folder} holds a checkpoint of RLlib's, which would be lost. Save to another folder.")
    if (folder / MANIFEST).exists() or not folder.is_dir() or not any(folder.iterdir()):
        write(folder)
    else:
        with tempfile.TemporaryDirectory(prefix=".saving-", dir=folder) as scratch:
            write(Path(scratch))
            for file in sorted(Path(scratch).iterdir(), key=lambda file: file.name == MANIFEST):
                file.replace(folder / file.name)
    for inner in folder.joinpath(*_WAY_TO_MODULES), folder / _WAY_TO_POLICIES:
        for stale in inner.glob("*/"):
            with suppress(OSError):  # It is the user's, if it holds anything.
                stale.rmdir()
        for module_id in [key for key in module_ids if re.fullmatch(r"\w[\w. -]{0,100}", key)]:
            (inner / module_id).mkdir(parents=True, exist_ok=True)
    marker = {"type": "Algorithm", "format": "rl", "state_file": MANIFEST, "policy_ids": list(module_ids)}
    durable.replace_file(folder / MARKER, json.dumps(marker).encode())
    return Saved(folder)
