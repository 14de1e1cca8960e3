"""Changes to files that a kill or a power cut leaves either done or not begun."""

import os
import shutil
from pathlib import Path


def sync(path: Path) -> None:
    """Put a file's content, or a folder's names, on the disk."""
    if os.name == "nt" and path.is_dir():  # Windows cannot open a folder, and syncs only what is open for writing.
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_file(path: Path, content: bytes) -> None:
    new = path.with_name(f".{path.name}.new")
    try:
        new.write_bytes(content)
        sync(new)
        new.replace(path)
    finally:
        new.unlink(missing_ok=True)
    sync(path.parent)


def remove_folder(path: Path) -> None:
    """It loses its name first, so that nobody finds a part of it."""
    hidden = path.with_name(f".{path.name}.removing")
    shutil.rmtree(hidden, ignore_errors=True)
    path.rename(hidden)
    shutil.rmtree(hidden, ignore_errors=True)
