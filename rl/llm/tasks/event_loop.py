"""The one event loop on which conversations run, in a thread that lives while any run needs it.

A semaphore or an async client binds to the first loop that uses it. Users keep those at module level, so the loop
outlives each run.
"""

import asyncio
import threading

STOP_TIMEOUT_S = 10.0
_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None
_thread: threading.Thread | None = None
_users = 0


def acquire() -> asyncio.AbstractEventLoop:
    """The loop, running. Each call needs one of `release`."""
    global _loop, _thread, _users
    with _lock:
        _loop = _loop or asyncio.new_event_loop()
        if not (_thread and _thread.is_alive()):
            _thread = threading.Thread(target=_loop.run_forever, name="conversations", daemon=True)
            _thread.start()
        _users += 1
        return _loop


def release(loop: asyncio.AbstractEventLoop) -> None:
    global _loop, _thread, _users
    with _lock:
        _users -= 1
        if _users or _thread is None:
            return
        loop.call_soon_threadsafe(loop.stop)
        _thread.join(STOP_TIMEOUT_S)
        if _thread.is_alive():  # The user's code is blocking it. The next run gets another.
            _loop = None
        _thread = None
