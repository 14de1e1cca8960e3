import os

import psutil
import pytest
import torch
import torch.distributed as dist

from rl.runtime import LocalRuntime, process_group
from rl.runtime.process_group import GroupPlace
from tests.processes import run_forked


def make_groups():
    """In a process of its own, since a process has one default group."""
    before, seen, new_group = dict(os.environ), [], dist.new_group
    dist.new_group = lambda *a, **k: seen.append(os.environ.get("GLOO_SOCKET_IFNAME")) or new_group(*a, **k)
    rendezvous, cpu = process_group.open_rendezvous("127.0.0.1", 60), torch.device("cpu")
    process_group.join(GroupPlace(0, 1, ("127.0.0.1", rendezvous.port), LocalRuntime.node_address), cpu, 60)
    process_group.subgroup([0], 60)
    assert process_group.device_mesh(cpu).get_group() is dist.group.WORLD
    listening = {c.laddr.ip for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN}
    assert listening == {"127.0.0.1"} and len(seen) == 1 and seen[0] in psutil.net_if_addrs()
    assert dict(os.environ) == before
    process_group.leave()


@pytest.mark.parametrize("users_choice", [False, True])
def test_groups_listen_on_the_nodes_address_and_leave_the_environment_as_it_was(monkeypatch, users_choice):
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    if users_choice:
        loopback = next(n for n, own in psutil.net_if_addrs().items() if any(a.address == "127.0.0.1" for a in own))
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", loopback)
    run_forked("-c", f"from {__name__} import make_groups; make_groups()")


@pytest.mark.parametrize(("on_this_machine", "node_address"), [("4", LocalRuntime.node_address), ("2", None)])
def test_torchruns_ranks_keep_to_loopback_only_if_they_share_a_machine(monkeypatch, on_this_machine, node_address):
    monkeypatch.delenv("RANK", raising=False)
    monkeypatch.setenv("WORLD_SIZE", "4")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", on_this_machine)
    assert GroupPlace.from_torchrun() == GroupPlace(0, 1)
    monkeypatch.setenv("RANK", "3")
    assert GroupPlace.from_torchrun() == GroupPlace(3, 4, None, node_address)
