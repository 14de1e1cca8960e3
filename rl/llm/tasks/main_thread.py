"""Running a function on the main thread, the only one on which Python lets it set a timeout by signal."""

import _thread
import asyncio
import contextlib
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import Any

_calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()


class NeedsMainThread(Exception):
    """A function has tried to set a signal handler in another thread."""


class _Interrupt(BaseException):
    """It passes the user's `except Exception`."""


def is_current() -> bool:
    return threading.current_thread() is threading.main_thread()


def without_signals(function: Callable[[], Any]) -> Any:
    """Call it, unless it sets a signal handler. Python's own error would not do: reward functions swallow errors."""
    tried, code = False, signal.signal.__code__
    # Tracing is the cheaper hook, unless a debugger has it.
    install: Any
    install, before = (sys.setprofile, sys.getprofile()) if sys.gettrace() else (sys.settrace, None)

    def watch(frame: Any, event: str, arg: Any) -> None:
        nonlocal tried
        if frame.f_code is code:
            tried = True
            raise _Interrupt

    install(watch)
    try:
        result = function()
    except BaseException:
        if not tried:
            raise
    finally:
        install(before)
    if tried:
        raise NeedsMainThread
    return result


async def call(function: Callable[[], Any], timeout_s: float) -> Any:
    """Its turn comes when the main thread is in `wait_for` or `serve`. The deadline starts then."""
    outcome: Future[Any] = Future()

    def run() -> None:
        if not outcome.set_running_or_notify_cancel():
            return
        try:
            with _deadline(timeout_s):
                result = function()
        except _Interrupt:
            outcome.set_exception(TimeoutError(f"It did not return within env_timeout_s={timeout_s:g}."))
        except BaseException as error:
            ordinary = isinstance(error, Exception) and not isinstance(error, StopIteration)
            outcome.set_exception(error if ordinary else RuntimeError(repr(error)))
            if isinstance(error, KeyboardInterrupt):
                raise
        else:
            outcome.set_result(result)

    run() if is_current() else _calls.put(run)
    return await asyncio.wrap_future(outcome)


def wait_for(future: Future[Any], timeout_s: float) -> bool:
    """Whether the future is done in time. The main thread makes the calls that are asked of it meanwhile."""
    if not is_current():
        return bool(wait([future], timeout_s).done)
    deadline = time.monotonic() + timeout_s
    future.add_done_callback(lambda _: _calls.put(None))
    while not future.done() and (left := deadline - time.monotonic()) > 0:
        with contextlib.suppress(queue.Empty):
            if run := _calls.get(timeout=left):
                run()
    return future.done()


def serve(seconds: float) -> None:
    """In place of `time.sleep`."""
    wait_for(Future(), seconds)


@contextlib.contextmanager
def _deadline(timeout_s: float) -> Iterator[None]:
    """By a signal other than the alarm, which is the function's own."""
    armed = True

    def interrupt(*_: Any) -> None:
        if armed:
            raise _Interrupt

    if hasattr(signal, "pthread_kill"):
        number = signal.SIGVTALRM
        timer = threading.Timer(timeout_s, signal.pthread_kill, [threading.get_ident(), number])
    else:  # On Windows the signal is only simulated, so it interrupts Python code and not a call that blocks.
        number = signal.SIGABRT
        timer = threading.Timer(timeout_s, _thread.interrupt_main, [number])
    before = signal.signal(number, interrupt)
    timer.start()
    try:
        yield
    finally:
        armed = False
        timer.cancel()
        timer.join()
        signal.signal(number, signal.SIG_DFL if before is None else before)
