"""Weights that come from a GPU and go to one."""

from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from rl.weights import BroadcastTransport, FolderTransport, WeightStore
from tests.processes import FORKS
from tests.weights.models import assert_same, awkward, filled


def on(device, state):
    return {name: tensor.to(device) for name, tensor in state.items()}


@pytest.mark.parametrize("in_a_folder", [False, True])
def test_a_version_is_a_copy_that_loads_on_either_device(device, tmp_path, in_a_folder):
    store, state = WeightStore(*[FolderTransport(tmp_path)] * in_a_folder, bucket_bytes=64), on(device, filled(1))
    store.put_state_dict("awkward", on(device, awkward()))
    store.put_state_dict("main", state)
    state["a"] += 1
    assert_same(on("cpu", store.get_state_dict("awkward")), awkward())
    for target in "cpu", device:
        assert_same(store.get_state_dict("main", into=on(target, filled(0))), on(target, filled(1)))


def broadcast(rendezvous, device, rank):
    if device == "cuda":
        torch.cuda.set_device(rank)
    dist.init_process_group("nccl" if device == "cuda" else "gloo", rendezvous, timedelta(seconds=60), 2, rank)
    with WeightStore(BroadcastTransport(timeout=60), bucket_bytes=512) as store:
        for version in 1, 2:
            if rank == 0:
                store.put_state_dict("main", on(device, filled(version)))
            store.wait_for_version("main", version)
            assert_same(on("cpu", store.get_state_dict("main", on(device, filled(0)))), filled(version))
            dist.barrier()
    dist.destroy_process_group()


def test_a_broadcast_reaches_the_other_device(two_devices, tmp_path):
    with ProcessPoolExecutor(2, FORKS) as pool:
        for rank in [pool.submit(broadcast, (tmp_path / "ranks").as_uri(), two_devices, rank) for rank in range(2)]:
            rank.result(120)
