"""What differs on Windows: it will not rename or remove a file that someone has open, and its shells' quotes."""

import shlex
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

IS_WINDOWS = sys.platform == "win32"
IN_USE_TIMEOUT_S = 2.0
# What a file that is in use raises. Elsewhere the same error means a lack of permission, and must be seen.
IN_USE: tuple[type[OSError], ...] = (PermissionError,) if IS_WINDOWS else ()

T = TypeVar("T")


def shell_word(value: object) -> str:
    """As one argument of a command that the user may paste. Windows' cmd knows only double quotes."""
    quoted = shlex.quote(text := str(value))
    return f'"{text}"' if IS_WINDOWS and quoted != text else quoted


def patiently(change: Callable[..., T], *args: object, **options: object) -> T:
    """Call it, and on Windows try again for as long as a reader or a virus scanner usually keeps a file open."""
    deadline = time.monotonic() + IN_USE_TIMEOUT_S
    while time.monotonic() < deadline:
        with suppress(*IN_USE):
            return change(*args, **options)
        time.sleep(0.02)
    return change(*args, **options)
