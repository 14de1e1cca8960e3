"""Thread counts chosen from the work, and put back afterwards."""

import os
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
        self._before = []
        for place, (get_count, set_count) in enumerate(_pools()):
            limit = 1 if place else self._wanted
            if (count := get_count() or 0) > limit:
                self._before.append((set_count, count))
                set_count(limit)

    def __exit__(self, *error: object) -> None:
        for set_count, count in self._before:
            set_count(count)


@cache
def _pools() -> list[tuple[Any, Any]]:
    """The functions that get and set the thread count of torch, and then of each BLAS."""
    import torch
    from threadpoolctl import ThreadpoolController

    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    return [
        (torch.get_num_threads, torch.set_num_threads),
        *((library.get_num_threads, library.set_num_threads) for library in libraries),
    ]
