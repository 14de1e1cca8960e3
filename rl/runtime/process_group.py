"""Setting up torch.distributed: for learners on Ray, ranks under torchrun, FSDP and broadcasts of weights."""

import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from rl.runtime.local import LocalRuntime
from rl.runtime.system import IS_WINDOWS

_GLOO_INTERFACE = "GLOO_SOCKET_IFNAME"
_LIBUV = not IS_WINDOWS  # Torch's builds for Windows may lack it.
_own_host: str | None = None  # The address that this process joined its group on.


@dataclass(frozen=True)
class GroupPlace:
    """A process's place in its group.

    Args:
        rendezvous: The host and port of the first rank's `open_rendezvous`. Under torchrun, the environment has them.
        node_address: Gives the address to listen on. Without it, gloo listens on whatever the host name resolves to.
    """

    rank: int = 0
    size: int = 1
    rendezvous: tuple[str, int] | None = None
    node_address: Callable[[], str] | None = None

    @staticmethod
    def from_torchrun() -> "GroupPlace":
        """A process that torchrun has not started is alone. Ranks that are all on one machine listen on loopback."""
        if "RANK" not in os.environ:
            return GroupPlace()
        size = int(os.environ.get("WORLD_SIZE", 1))
        on_one_machine = os.environ.get("LOCAL_WORLD_SIZE") == str(size)
        return GroupPlace(int(os.environ["RANK"]), size, None, LocalRuntime.node_address if on_one_machine else None)


def take_local_gpu() -> None:
    """Under torchrun, before anything is built on a GPU. Ray shows each of its workers only its own."""
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))


def open_rendezvous(host: str, timeout_s: float) -> dist.TCPStore:
    """Where the ranks meet, for as long as the result is kept. It listens on `host` alone."""
    listener = socket.create_server((host, 0))
    port, timeout = listener.getsockname()[1], timedelta(seconds=timeout_s)
    return dist.TCPStore(
        host, port, is_master=True, timeout=timeout, master_listen_fd=listener.detach(), use_libuv=_LIBUV
    )


def join(place: GroupPlace, device: torch.device, timeout_s: float) -> None:
    """Make this process a rank of the default group."""
    global _own_host
    _own_host, timeout = place.node_address() if place.node_address else None, timedelta(seconds=timeout_s)
    # Counts and flags go through gloo, so that reading them never waits for a GPU.
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    store = dist.TCPStore(*place.rendezvous, timeout=timeout, use_libuv=_LIBUV) if place.rendezvous else None
    with _listening_on_own_host():
        dist.init_process_group(backend, store=store, rank=place.rank, world_size=place.size, timeout=timeout)


def subgroup(ranks: Sequence[int], timeout_s: float) -> Any:
    """A group whose collectives never interleave with the default group's. Every rank of that must call this."""
    with _listening_on_own_host():
        return dist.new_group(list(ranks), timeout=timedelta(seconds=timeout_s))


def device_mesh(device: torch.device) -> Any:
    """The default group, as the mesh that FSDP shards over."""
    from torch.distributed.device_mesh import DeviceMesh

    assert dist.group.WORLD is not None
    return DeviceMesh.from_group(dist.group.WORLD, device.type)


def leave() -> None:
    """Wait for all ranks, since the first may still be saving, and end the group."""
    dist.barrier()
    dist.destroy_process_group()


@contextmanager
def _listening_on_own_host() -> Iterator[None]:
    """Gloo takes its interface from the environment alone, while a group is being made. The user's choice stands."""
    import psutil

    own = [name for name, entries in psutil.net_if_addrs().items() if any(e.address == _own_host for e in entries)]
    if not own or _GLOO_INTERFACE in os.environ:
        yield
        return
    os.environ[_GLOO_INTERFACE] = own[0]
    try:
        yield
    finally:
        del os.environ[_GLOO_INTERFACE]
