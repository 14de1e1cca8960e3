"""The connection to Ray: joined or embedded on first need, and ended only if we made it."""

import logging
import math
import os
import warnings
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest import mock

import ray

from rl.runtime.threads import available_cores

_users = 0
_ours = False


def connect(cpus: float = 0) -> None:
    """Make sure Ray is there. An embedded Ray declares at least `cpus`. Pair with `disconnect`."""
    global _users, _ours
    if not ray.is_initialized():
        if os.environ.get("RAY_ADDRESS", "local") in ("", "local"):
            _start_embedded(cpus)
        else:
            ray.init(logging_level=logging.WARNING)
        _ours = True
    _users += 1


def disconnect() -> None:
    """After the last user, stop an embedded Ray or leave a joined cluster. The user's own Ray stays."""
    global _users, _ours
    _users -= 1
    if _users == 0 and _ours:
        _ours = False
        ray.shutdown()


def is_embedded() -> bool:
    return _ours and os.environ.get("RAY_ADDRESS", "local") in ("", "local")


def _start_embedded(cpus: float) -> None:
    cores = available_cores()
    if cpus > cores:
        warnings.warn(
            f"This run asks for {cpus:g} CPUs and the machine has {cores}. Its workers will share cores; "
            "lower num_env_runners or num_learners, or set RAY_ADDRESS to a cluster.",
            stacklevel=2,
        )
    # Ray's processes bind 127.0.0.1 when clustering is off. They read that from the environment;
    # this process read it when it imported ray.
    environment = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    # At Ray's usual low priority, any other busy program starves the workers until their deadlines pass.
    environment["RAY_worker_niceness"] = os.environ.get("RAY_worker_niceness", "0")  # noqa: SIM112
    with (
        mock.patch.dict(os.environ, environment),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False, create=True),
        _without_api_server(),
    ):
        ray.init(
            address="local",
            num_cpus=max(cores, math.ceil(cpus)),
            include_dashboard=False,
            logging_level=logging.WARNING,
            _node_ip_address="127.0.0.1",
        )


def _without_api_server() -> AbstractContextManager[Any]:
    """With the dashboard off, that process only reports usage, and it probes cloud metadata addresses
    even when reporting is off. Ray has no setting that leaves it out."""
    from ray._private.node import Node

    return mock.patch.object(Node, "start_api_server") if hasattr(Node, "start_api_server") else nullcontext()
