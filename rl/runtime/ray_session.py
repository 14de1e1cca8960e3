"""The connection to Ray: joined or embedded on first need, and ended only if we made it."""

import logging
import math
import os
import random
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray

from rl.runtime import imports, ray_internals
from rl.runtime.overrides import environment
from rl.runtime.threads import available_cores

_users = 0
_ours = False
_sigterm_handlers: tuple[Any, Any] = None, None  # The user's, and the one that ray.init put in its place.


def connect(cpus: float = 0) -> None:
    """Make sure Ray is there. An embedded Ray declares at least `cpus`. Pair with `disconnect`."""
    global _users, _ours, _sigterm_handlers
    if not ray.is_initialized():
        handler = signal.getsignal(signal.SIGTERM)
        with _undoing_rays_changes():
            if os.environ.get("RAY_ADDRESS", "local") in ("", "local"):
                _start_embedded(cpus)
            else:
                ray.init(logging_level=logging.WARNING)
        _ours, _sigterm_handlers = True, (handler, signal.getsignal(signal.SIGTERM))
    _users += 1


def disconnect() -> None:
    """After the last user, stop an embedded Ray or leave a joined cluster. The user's own Ray stays."""
    global _users, _ours
    _users -= 1
    if _users == 0 and _ours:
        _ours = False
        with _undoing_rays_changes():
            ray.shutdown()
        users, rays = _sigterm_handlers
        is_replaced = users is not None and signal.getsignal(signal.SIGTERM) is rays
        if is_replaced and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, users)


def is_embedded() -> bool:
    return _ours and os.environ.get("RAY_ADDRESS", "local") in ("", "local")


@contextmanager
def _undoing_rays_changes() -> Iterator[None]:
    """As it starts and stops, Ray draws from `random`, and points `breakpoint()` to its own debugger."""
    state = random.getstate()
    try:
        with environment({"PYTHONBREAKPOINT": os.environ.get("PYTHONBREAKPOINT")}):
            yield
    finally:
        random.setstate(state)


def _start_embedded(cpus: float) -> None:
    cores = available_cores()
    if cpus > cores:
        warnings.warn(
            f"This run asks for {cpus:g} CPUs and the machine has {cores}. Its workers will share cores; "
            "lower num_env_runners or num_learners, or set RAY_ADDRESS to a cluster.",
            stacklevel=2,
        )
    # At Ray's usual low priority, any other busy program starves the workers until their deadlines pass.
    niceness = {"RAY_worker_niceness": os.environ.get("RAY_worker_niceness", "0")}  # noqa: SIM112
    with environment(niceness), imports.inherited():
        ray_internals.init_on_loopback(num_cpus=max(cores, math.ceil(cpus)), logging_level=logging.WARNING)
