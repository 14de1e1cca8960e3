"""Thread counts chosen from the work, and put back afterwards."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

WORK_PER_THREAD = 12e6


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def threads_for(multiply_adds: float) -> Iterator[None]:
    """Give torch one thread per `WORK_PER_THREAD` multiply-adds in a forward pass, at most the user's count.

    With less work, a second thread gains nothing on an idle machine, and on a busy one it doubles the time, since each
    operation waits for both. NumPy's BLAS gets one thread, because two spinning pools starve each other.
    """
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(max(1, min(before, int(multiply_adds / WORK_PER_THREAD))))
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        torch.set_num_threads(before)


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
