"""Changes to files that a kill or a power cut leaves either done or not begun."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from rl.runtime.system import IN_USE, IS_WINDOWS, patiently


def sync(path: Path) -> None:
    """Put a file's content, or a folder's names, on the disk."""
    if IS_WINDOWS and path.is_dir():  # Windows cannot open a folder, and syncs only what is open for writing.
        return
    descriptor = os.open(path, os.O_RDWR if IS_WINDOWS else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_file(path: Path, content: bytes) -> None:
    new = path.with_name(f".{path.name}.new")
    try:
        new.write_bytes(content)
        sync(new)
        patiently(new.replace, path)
    finally:
        new.unlink(missing_ok=True)
    sync(path.parent)


def remove_folder(path: Path) -> None:
    """It loses its name first, so that nobody finds a part of it. On Windows, one that is in use stays whole."""
    hidden = path.with_name(f".{path.name}.removing")
    shutil.rmtree(hidden, ignore_errors=True)
    with suppress(*IN_USE):
        path.rename(hidden)
    shutil.rmtree(hidden, ignore_errors=True)
