"""Thread counts chosen from the work, and put back afterwards."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def threads_for(multiply_adds: float) -> Iterator[None]:
    """Give torch one thread per few million multiply-adds in a forward pass, at most the user's count.

    Waking a second thread costs more than a small product. NumPy's BLAS gets one thread, because two
    spinning pools starve each other.
    """
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(max(1, min(before, int(multiply_adds / 4e6))))
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        torch.set_num_threads(before)


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
