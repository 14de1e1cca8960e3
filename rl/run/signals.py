"""The two signals that ask a process to stop."""

import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


@contextmanager
def on_stop_signals(handler: Callable[..., Any] = signal.default_int_handler) -> Iterator[None]:
    """Within the block, Ctrl-C and SIGTERM both call `handler`, which by default raises `KeyboardInterrupt`."""
    with ExitStack() as exits:
        for number in (signal.SIGINT, signal.SIGTERM):
            exits.callback(signal.signal, number, signal.signal(number, handler))
        yield
