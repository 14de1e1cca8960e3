"""The signals that ask a process to stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

HANGUP = getattr(signal, "SIGHUP", None)  # Windows has none.
BREAK = getattr(signal, "SIGBREAK", None)  # Only Windows has it, where SIGTERM cannot be sent to another process.


@contextmanager
def on_stop_signals(handler: Callable[..., Any] = signal.default_int_handler) -> Iterator[None]:
    """Within the block, Ctrl-C, SIGTERM and a closed terminal call `handler`, by default raising `KeyboardInterrupt`.

    Under `nohup`, a closed terminal stays ignored. Only the main thread gets signals, so elsewhere this does nothing.
    """
    numbers = [signal.SIGINT, signal.SIGTERM, *([BREAK] if BREAK else [])]
    if HANGUP and signal.getsignal(HANGUP) is not signal.SIG_IGN:
        numbers.append(HANGUP)
    with ExitStack() as exits:
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            exits.callback(signal.signal, number, signal.signal(number, handler) or signal.SIG_DFL)
        yield
