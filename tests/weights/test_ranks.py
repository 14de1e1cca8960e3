"""Resharding and the broadcast transport, on four gloo ranks that all the tests share."""

import functools
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

from rl.weights import BroadcastTransport, FolderTransport, WeightStore, pack
from tests.processes import FORKS
from tests.weights.models import assert_same, awkward, filled

WORLD = 4
ROWS, COLUMNS, COPIES = Shard(0), Shard(1), Replicate()


def join(path, rank):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{path}", timedelta(seconds=60), WORLD, rank)


@pytest.fixture(scope="module")
def on_ranks(tmp_path_factory):
    """Runs `function(*args)` on every rank, and gives their results."""
    path = tmp_path_factory.mktemp("ranks") / "rendezvous"
    pools = [ProcessPoolExecutor(1, FORKS, join, (path, rank)) for rank in range(WORLD)]
    yield lambda *call: [future.result(120) for future in [pool.submit(*call) for pool in pools]]
    for pool in pools:
        pool.shutdown(cancel_futures=True)


@functools.cache
def mesh_of(ranks):
    return DeviceMesh("cpu", ranks)


def model(scale=1):
    """No dimension divides by 2 or 3, and `tiny` leaves some ranks with nothing."""
    weight = torch.arange(35.0).reshape(7, 5) * scale
    return {
        "weight": weight,
        "tied": weight,
        "tiny": torch.ones(1, 1).bfloat16() * scale,
        "steps": torch.tensor(scale),
    }


def sharded(state, ranks, placements):
    """`state` as this rank holds it, or None if it holds nothing. Without placements it stays whole."""
    mesh = mesh_of(ranks)
    if mesh.get_coordinate() is None:
        return None
    if placements:
        for name in ("weight", "tiny"):
            state[name] = distribute_tensor(state[name], mesh, placements, src_data_rank=None)
        state["tied"] = state["weight"].detach()
    return state


def local(state):
    return {name: t.to_local() if isinstance(t, DTensor) else t for name, t in state.items()}


def write(folder, ranks, placements):
    if state := sharded(model(), ranks, placements):
        return WeightStore(FolderTransport(folder), bucket_bytes=40).put_state_dict("main", state)


def read(folder, ranks, placements):
    if into := sharded(model(0), ranks, placements):
        WeightStore(FolderTransport(folder)).get_state_dict("main", into)
        assert_same(local(into), local(sharded(model(), ranks, placements)))
        return True


@pytest.mark.parametrize(
    ("writers", "readers"),
    [
        pytest.param(((0, 1), [ROWS]), ((2,), None), id="2 to whole"),
        pytest.param(((0, 1), [ROWS]), ((2,), [ROWS]), id="2 to 1"),
        pytest.param(((2,), None), ((0, 1), [ROWS]), id="whole to 2"),
        pytest.param(((2,), [ROWS]), ((0, 1), [ROWS]), id="1 to 2"),
        pytest.param(((0, 1), [ROWS]), ((1, 2, 3), [ROWS]), id="2 to 3"),
        pytest.param(((0, 1), [ROWS]), ((0, 1), [COLUMNS]), id="rows to columns"),
        pytest.param(((1, 2, 3), [COLUMNS]), ((0, 1), [COPIES]), id="columns to replicas"),
        pytest.param((((0, 1), (2, 3)), [COPIES, ROWS]), (((0, 1), (2, 3)), [ROWS, COLUMNS]), id="2-D meshes"),
    ],
)
def test_shards_are_read_under_another_placement(on_ranks, tmp_path, writers, readers):
    versions = [version for version in on_ranks(write, tmp_path, *writers) if version]
    assert versions == [1] * torch.tensor(writers[0]).numel()
    assert on_ranks(read, tmp_path, *readers).count(True) == torch.tensor(readers[0]).numel()
    whole = WeightStore(FolderTransport(tmp_path)).get_state_dict("main")
    assert_same(whole, model())
    assert whole["tied"] is whole["weight"]


def touched(folder):
    """How many elements this rank packs, and how many it reads back with no other rank's bucket."""
    state = {"w": distribute_tensor(torch.ones(8, 5), mesh_of((0, 1, 2, 3)), [ROWS], src_data_rank=None)}
    packed = sum(t.numel() for ref in pack(state).buckets for t in ref.get().tensors.values())
    store = WeightStore(FolderTransport(folder))
    handle = store.handle("main", store.put_state_dict("main", state))
    for rank in set(range(WORLD)) - {dist.get_rank()}:
        handle.packed.buckets[rank] = None
    return packed, handle.load(state)["w"].to_local().sum().item()


def test_a_rank_touches_only_its_own_shard(on_ranks, tmp_path):
    assert on_ranks(touched, tmp_path) == [(10, 10)] * WORLD


def mistakes(folder):
    mesh = mesh_of((0, 1, 2, 3))
    state, store = sharded(model(), (0, 1, 2, 3), [ROWS]), WeightStore(FolderTransport(folder))
    with pytest.raises(ValueError, match="Use a FolderTransport or a RayTransport"):
        WeightStore().put_state_dict("main", state)
    with pytest.raises(ValueError, match="only some shards of 'weight'"):
        store.put_packed("main", pack(state))
    with pytest.raises(ValueError, match="redistribute"):
        store.put_state_dict("main", {"w": DTensor.from_local(torch.ones(2), mesh, [Partial()])})
    with pytest.raises(ValueError, match="differs between ranks"):
        store.put_state_dict("main", {f"w{dist.get_rank()}": state["weight"]})
    with pytest.raises(TypeError, match="maps 'extra' to a str"):
        store.put_state_dict("main", state | ({} if dist.get_rank() else {"extra": "text"}))
    return store.versions("main")


def test_a_mistake_on_any_rank_is_raised_on_all_and_publishes_nothing(on_ranks, tmp_path):
    assert on_ranks(mistakes, tmp_path) == [[]] * WORLD


def broadcast():
    with WeightStore(BroadcastTransport(source=1, ranks=[1, 2, 3]), bucket_bytes=64) as store:
        if dist.get_rank() == 1:
            store.put_state_dict("gone", {})
            store.delete("gone")
            store.put_state_dict("awkward", awkward())
            for value in (1, 2, 3):
                store.put_state_dict("main", filled(value))
        else:
            with pytest.raises(ValueError, match="cannot write" if dist.get_rank() else "not among ranks"):
                store.put_state_dict("main", {})
        if dist.get_rank():
            store.wait_for_version("main", 3)
            assert_same(store.get_state_dict("awkward"), awkward())
            assert_same(store.get_state_dict("main", into=filled(0)), filled(3))
        seen = store.versions("main"), store.versions("gone")
        dist.barrier()
        return seen


def test_a_broadcast_gives_each_of_its_ranks_the_same_versions(on_ranks):
    assert on_ranks(broadcast) == [([], [])] + [([2, 3], [])] * 3


def broadcast_half():
    transport = BroadcastTransport(ranks=[0, 1], timeout=3)
    with WeightStore(transport, bucket_bytes=512) as store:
        if dist.get_rank() == 0:
            store.put_state_dict("main", filled(1))
            layout = pack(filled(2), bucket_bytes=512).layout.to_json()
            transport._announce({"key": "main", "version": 2, "keep": 2, "layout": layout})
            transport._broadcast(torch.full((128,), 2.0).view(torch.uint8), "main", 2)
        elif dist.get_rank() == 1:
            with pytest.raises(TimeoutError, match="exchange version 2 of 'main'"):
                store.wait_for_version("main", 2)
            assert_same(store.get_state_dict("main"), filled(1))
        dist.barrier()
        return store.versions("main")


def test_a_broadcast_that_stops_halfway_leaves_the_whole_previous_version(on_ranks):
    assert on_ranks(broadcast_half) == [[1], [1], [], []]


def test_a_broadcast_without_a_process_group_says_how_to_make_one():
    with pytest.raises(ValueError, match="init_process_group"):
        BroadcastTransport()
