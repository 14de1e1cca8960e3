"""One seed, and a stream of its own for everything that draws."""

import random
import threading
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

BUILD_WAIT_S = 60.0


def derive_seed(seed: int | None, *path: object) -> int:
    """The seed of the part named by `path`, the same in every process. Fresh entropy if `seed` is None."""
    key = [zlib.crc32(str(name).encode()) for name in path]
    return int(np.random.SeedSequence(seed, spawn_key=key).generate_state(1)[0])


def seed_globals(seed: int) -> None:
    """Only for a worker's own process. In the user's, a run has `GlobalGenerators`."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


@contextmanager
def new_weights(seed: int) -> Iterator[None]:
    """For making a network: torch draws from `seed` and makes float32, whatever the process or other threads set."""
    with _lock, torch.random.fork_rng(devices=[]):
        dtype = torch.get_default_dtype()
        torch.default_generator.manual_seed(seed)
        torch.set_default_dtype(torch.float32)
        try:
            yield
        finally:
            torch.set_default_dtype(dtype)


@contextmanager
def one_build_at_a_time() -> Iterator[None]:
    """Threads share the global generators, so their builds take turns. One that has waited long goes ahead."""
    has_turn = _build_lock.acquire(timeout=BUILD_WAIT_S)
    try:
        yield
    finally:
        if has_turn:
            _build_lock.release()


class GlobalGenerators:
    """A run's own states for the global generators, from which users' code and dropout draw.

    Inside `with`, a seeded one has its states in place of the user's. Blocks may nest, and overlap between threads.
    """

    def __init__(self) -> None:
        self.seed: int | None = None
        self.depth = 0
        self._parked: tuple[Any, ...] | None = None

    @staticmethod
    def in_place() -> "GlobalGenerators | None":
        """Those of the seeded run that has the global generators now."""
        return None if _owner is _USERS else _owner

    def start(self, seed: int | None) -> None:
        """Take the run's seed. It counts at once, also inside `with`."""
        with _lock:
            self.seed = seed
            _hand_over()

    def __enter__(self) -> None:
        with _lock:
            self.depth += 1
            _entered.append(self)
            _hand_over()

    def __exit__(self, *error: object) -> None:
        with _lock:
            self.depth -= 1
            del _entered[-1 - _entered[::-1].index(self)]
            _hand_over()

    def get_state(self) -> dict[str, Any] | None:
        if self.seed is None:
            return None
        with _lock, self:
            version, words, gaussian = random.getstate()
            python, numpy = (version, np.array(words), gaussian), np.random.get_state(legacy=False)
            return {"seed": self.seed, "python": python, "numpy": numpy, "torch": torch.get_rng_state()}

    def set_state(self, state: Mapping[str, Any] | None) -> None:
        """A run with another seed keeps its own."""
        if state and state["seed"] == self.seed:
            with _lock, self:
                version, words, gaussian = state["python"]
                random.setstate((version, tuple(words.tolist()), gaussian))
                np.random.set_state(state["numpy"])
                torch.set_rng_state(state["torch"].clone())

    def _park(self) -> None:
        numpy: Any = np.random.get_state(legacy=False)
        if numpy["bit_generator"] == "MT19937":  # NumPy takes a list back several times faster than an array.
            numpy["state"]["key"] = numpy["state"]["key"].tolist()
        cuda = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else None
        self._parked = random.getstate(), numpy, torch.get_rng_state(), cuda

    def _put_in_place(self, is_first_turn: bool) -> None:
        cuda = None
        if self._parked is None:
            seed = derive_seed(self.seed, "driver")
            random.seed(seed)
            np.random.seed(seed)
            torch.default_generator.manual_seed(seed)
        else:
            python, numpy, cpu, cuda = self._parked
            random.setstate(python)
            np.random.set_state(numpy)
            torch.set_rng_state(cpu)
        if cuda is not None:
            torch.cuda.set_rng_state_all(cuda)
        elif is_first_turn or torch.cuda.is_initialized():
            # CUDA has no state until it starts. It then takes the CPU's seed, as after `torch.manual_seed`.
            torch.cuda.manual_seed_all(torch.initial_seed())


_lock, _build_lock = threading.RLock(), threading.RLock()
_entered: list[GlobalGenerators] = []
_owner = _USERS = GlobalGenerators()


def _hand_over() -> None:
    """Give the global generators to the seeded run that was entered last, or else back to the user."""
    global _owner
    due = next((own for own in reversed(_entered) if own.seed is not None), _USERS)
    if due is not _owner:
        is_first_turn = _owner._parked is None or due._parked is None  # A build, in which an env may start CUDA.
        _owner._park()
        due._put_in_place(is_first_turn)
        _owner = due
