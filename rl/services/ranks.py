"""The trainer's place among the processes that torchrun has started, if it has."""

import datetime
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psutil
import torch
import torch.distributed as dist

from rl.core.learner import Learner


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1

    @staticmethod
    def from_environment() -> "Ranks":
        return Ranks(int(os.environ["RANK"]), int(os.environ.get("WORLD_SIZE", 1))) if "RANK" in os.environ else Ranks()

    @contextmanager
    def joined(self, on_gpus: bool, timeout_s: float) -> Iterator[None]:
        if self.size == 1:
            yield
            return
        if os.environ.get("LOCAL_WORLD_SIZE") == str(self.size):  # Left alone, gloo listens on the host name's address.
            for interface, entries in psutil.net_if_addrs().items():
                if any(entry.address == "127.0.0.1" for entry in entries):
                    os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        if on_gpus := on_gpus and torch.cuda.is_available():  # The learner says so if there are none.
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
        dist.init_process_group("nccl" if on_gpus else "gloo", timeout=datetime.timedelta(seconds=timeout_s))
        try:
            yield
            dist.barrier()  # The first rank may still be saving.
        finally:
            dist.destroy_process_group()

    def enlist(self, learner: Learner) -> None:
        """Make a learner that was built alone one of the ranks."""
        learner.peers.rank, learner.peers.size = self.rank, self.size
        learner.after_peers_joined()
