"""Thread counts chosen from the work, and put back afterwards."""

import os
import threading
from functools import cache
from typing import Any

WORK_PER_THREAD = 12e6


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class threads_for:
    """Give torch one thread per `WORK_PER_THREAD` multiply-adds in a forward pass, at most the user's count.

    With less work, a second thread gains nothing on an idle machine, and on a busy one it doubles the time, since each
    operation waits for both. NumPy's BLAS gets one thread, because two spinning pools starve each other.
    """

    def __init__(self, multiply_adds: float) -> None:
        self._wanted = max(1, int(multiply_adds / WORK_PER_THREAD))

    def __enter__(self) -> None:
        self._outer = _limits.lowered
        for place, (get_count, set_count) in enumerate(_pools()):
            limit = 1 if place else self._wanted
            if (count := get_count() or 0) > limit:
                _limits.lowered += ((set_count, count, limit),)
                set_count(limit)

    def __exit__(self, *error: object) -> None:
        for set_count, count, _ in _limits.lowered[len(self._outer) :]:
            set_count(count)
        _limits.lowered = self._outer


class users_threads:
    """Inside `threads_for`, go back to the user's thread counts while the user's env runs."""

    def __enter__(self) -> None:
        for set_count, count, _ in reversed(_limits.lowered):
            set_count(count)

    def __exit__(self, *error: object) -> None:
        for set_count, _, limit in _limits.lowered:
            set_count(limit)


class _Limits(threading.local):
    # For each count that has been lowered: the function that sets it, what it was, and what it is.
    lowered: tuple[tuple[Any, int, int], ...] = ()


_limits = _Limits()


@cache
def _pools() -> list[tuple[Any, Any]]:
    """The functions that get and set the thread count of torch, and then of each BLAS."""
    if os.environ.get("RL_LIMIT_THREADS") == "0":
        return []
    import torch
    from threadpoolctl import ThreadpoolController

    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    return [
        (torch.get_num_threads, torch.set_num_threads),
        *((library.get_num_threads, library.set_num_threads) for library in libraries),
    ]
