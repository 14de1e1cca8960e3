"""Keeps the C library from returning a minibatch's memory to the system, only to ask for it again at the next."""

import os
from functools import cache

import numpy as np

BLOCK_BYTES = 30 * 2**20  # glibc heeds none above 32 MiB.


@cache
def keep_freed_memory() -> None:
    """Free one large block, which was never touched. glibc then keeps up to twice its size of free memory.

    Any program that frees a large array does the same, and one that has set its own limits keeps them. Without it,
    page faults take up to a fifth of an update.
    """
    if os.environ.get("RL_KEEP_FREED_MEMORY") != "0":
        np.empty(BLOCK_BYTES, np.uint8)
