"""One seed, and a stream of its own for everything that draws."""

import random
import zlib

import numpy as np
import torch


def derive_seed(seed: int | None, *path: object) -> int:
    """The seed of the part named by `path`, the same in every process. Fresh entropy if `seed` is None."""
    key = [zlib.crc32(str(name).encode()) for name in path]
    return int(np.random.SeedSequence(seed, spawn_key=key).generate_state(1)[0])


def seed_globals(seed: int) -> None:
    """For users' code that draws from the global generators, and for dropout."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
