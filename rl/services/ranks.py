"""The trainer's place among the processes that torchrun has started, if it has."""

import datetime
import os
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

    def take_gpu(self) -> None:
        """Before the learner is built."""
        if self.size > 1 and torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))

    def join(self, learner: Learner) -> None:
        """Make a learner that was built alone one of the ranks. From then on, transformers saves on the first only."""
        if os.environ.get("LOCAL_WORLD_SIZE") == str(self.size):  # Left alone, gloo listens on the host name's address.
            for interface, entries in psutil.net_if_addrs().items():
                if any(entry.address == "127.0.0.1" for entry in entries):
                    os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        timeout = datetime.timedelta(seconds=learner.config.learner_timeout_s)
        dist.init_process_group(learner.peers.backend, timeout=timeout)
        learner.peers.rank, learner.peers.size = self.rank, self.size
        learner.after_peers_joined()

    def leave(self) -> None:
        """Together, since the first rank may still be saving."""
        if self.size > 1:
            dist.barrier()
            dist.destroy_process_group()
