"""What every transport promises, and what Ray's adds."""

import copy
import os
import pickle
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import ray
import torch
from torch import nn

from rl.runtime import WorkerDied
from rl.runtime.ray_runtime import RayRuntime
from rl.weights import (
    FolderTransport,
    MemoryTransport,
    MissingWeights,
    Packed,
    RayTransport,
    WeightsHandle,
    WeightStore,
    pack,
)
from tests.weights.models import assert_same, awkward, filled

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module")
def ray_transport():
    transport = RayTransport()
    yield transport
    transport.close()


@pytest.fixture(params=["memory", "folder", "ray"])
def transport(request, tmp_path):
    if request.param == "ray":
        transport = request.getfixturevalue("ray_transport")
        transport.delete("main")
        return transport
    return FolderTransport(tmp_path) if request.param == "folder" else MemoryTransport()


@pytest.fixture
def store(transport):
    return WeightStore(transport, keep=2, bucket_bytes=512)


@pytest.mark.parametrize("bucket_bytes", [24, 1 << 20])
def test_dtypes_ties_and_empty_tensors_survive(transport, bucket_bytes):
    store = WeightStore(transport, bucket_bytes=bucket_bytes)
    store.put_state_dict("main", awkward())
    loaded = store.get_state_dict("main")
    assert_same(loaded, awkward())
    assert loaded["head"] is loaded["embedding"]
    assert loaded["empty"] is not loaded["other_empty"]


def test_an_empty_state_dict_is_a_version(store):
    assert store.put_state_dict("main", {}) == 1
    assert store.get_state_dict("main", into=nn.Identity()) == {}


def test_a_snapshot_stays_identical_while_its_source_and_its_readers_change(store):
    module = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))
    before = copy.deepcopy(module.state_dict())
    store.put_state_dict("main", module.state_dict())
    module(torch.randn(4, 2)).pow(3).sum().backward()
    torch.optim.SGD(module.parameters(), lr=1).step()
    store.get_state_dict("main")["0.weight"].zero_()
    store.get_state_dict("main", into=module)
    assert_same(module.state_dict(), before)


def test_versions_count_from_one_or_from_where_a_run_resumes(store):
    assert store.latest_version("main") == 0
    assert store.put_state_dict("main", filled(1)) == 1
    assert store.put_packed("main", pack(filled(9)), version=9) == 9
    assert store.put_state_dict("main", filled(10)) == 10
    with pytest.raises(ValueError, match="version=10 is not after 10"):
        store.put_state_dict("main", filled(0), version=10)
    with pytest.raises(MissingWeights, match="Version 11 of 'main' is not written yet"):
        store.handle("main", 11)
    assert_same(store.get_state_dict("main", version=9), filled(9))
    assert_same(store.get_state_dict("main"), filled(10))


def test_a_pinned_version_stays_until_it_is_unpinned(store):
    store.pin("main", store.put_state_dict("main", filled(1)))
    for value in range(2, 6):
        store.put_state_dict("main", filled(value))
    assert store.versions("main") == [1, 4, 5]
    assert_same(store.get_state_dict("main", version=1), filled(1))
    store.unpin("main", 1)
    assert store.versions("main") == [4, 5]
    with pytest.raises(MissingWeights, match="evicted"):
        store.pin("main", 1)


def test_deleting_a_key_forgets_its_versions_and_pins(store):
    store.pin("main", store.put_state_dict("main", filled(1)))
    store.delete("main")
    with pytest.raises(MissingWeights, match="No weights are stored under the key 'main'"):
        store.get_state_dict("main")
    assert [store.put_state_dict("main", {}) for _ in range(3)] == [1, 2, 3]
    assert store.versions("main") == [2, 3]


def test_waiting_ends_with_the_version_or_at_the_deadline(store):
    with pytest.raises(TimeoutError, match="version 1 of 'main'; the latest is none"):
        store.wait_for_version("main", 1, timeout=0.01)
    writer = threading.Timer(0.05, store.put_state_dict, ("main", filled(1)))
    writer.start()
    assert store.wait_for_version("main", 1) == 1
    writer.join(60)


def test_concurrent_writers_get_distinct_versions_and_readers_see_no_mixture(store):
    def write_then_read(value):
        version = store.put_state_dict("main", filled(value))
        assert len(torch.cat(list(store.get_state_dict("main").values())).unique()) == 1
        return version

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(write_then_read, range(40))) == list(range(1, 41))


def test_200_versions_stay_bounded_while_a_slow_reader_ends_intact(store, transport, tmp_path):
    reading, written = threading.Event(), threading.Event()
    earlier = ray_objects() if isinstance(transport, RayTransport) else set()  # Other tests share this Ray.

    class Slow(torch.Tensor):
        def copy_(self, source):
            reading.set()
            assert written.wait(120)
            return super().copy_(source)

    store.put_state_dict("main", filled(1))
    into = {name: tensor.as_subclass(Slow) for name, tensor in filled(0).items()}
    with ThreadPoolExecutor(1) as pool:
        read = pool.submit(store.get_state_dict, "main", into)
        assert reading.wait(60)
        buckets = []
        for value in range(2, 201):
            store.put_state_dict("main", filled(value))
            if isinstance(transport, MemoryTransport):
                buckets += [weakref.ref(ref.get()) for ref in store.handle("main").packed.buckets]
        written.set()
        read.result(60)
    assert all((tensor == 1).all() for tensor in into.values())
    assert store.versions("main") == [199, 200]
    with pytest.raises(MissingWeights, match=r"Version 1 of 'main' was evicted.*\[199, 200\].*Pin"):
        store.get_state_dict("main", version=1)
    if isinstance(transport, MemoryTransport):
        assert sum(bucket() is not None for bucket in buckets) == 4
    elif isinstance(transport, FolderTransport):
        assert len(list(tmp_path.rglob("*.safetensors"))) == 4
    else:
        assert new_objects_fall_to(4, earlier)


def ray_objects():
    return set(ray._private.worker.global_worker.core_worker.get_all_reference_counts())


def new_objects_fall_to(count, earlier):
    """Whether Ray frees, in the background, all but `count` of this process's new objects and two of its own."""
    deadline = time.monotonic() + 30
    while len(ray_objects() - earlier) > count + 2:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


@pytest.mark.parametrize("transport", ["memory", "ray"], indirect=True)
def test_a_handle_outlives_its_version(store):
    handle = store.handle("main", store.put_state_dict("main", filled(1)))
    store.delete("main")
    assert (handle.key, handle.version) == ("main", 1)
    assert_same(handle.load(), filled(1))


@pytest.mark.parametrize("transport", ["ray"], indirect=True)
def test_a_ray_version_outlives_its_writer_and_half_a_version_is_never_seen(store, transport):
    class Writer:
        def put(self, store):
            store.put_state_dict("main", {name: torch.ones(64) for name in "abcd"})
            store.close()  # A copy's close must leave the store to the others.

        def die_halfway(self, store, transport):
            half = pack({"a": torch.full((64,), 2.0), "b": torch.full((64,), 2.0)}, transport.share)
            transport.hand_over(half)
            os._exit(1)

    writer = ray.remote(Writer).remote()
    ray.get(writer.put.remote(store), timeout=120)
    with pytest.raises(ray.exceptions.RayActorError):
        ray.get(writer.die_halfway.remote(store, transport), timeout=120)
    assert store.versions("main") == [1]
    assert_same(store.get_state_dict("main"), filled(1))


@pytest.mark.parametrize("transport", ["ray"], indirect=True)
def test_buckets_that_a_rank_handed_over_can_be_committed_by_another(store, transport):
    rank = copy.copy(transport)
    sent = pickle.dumps(rank.hand_over(pack(filled(3, size=100_000), rank.share)))
    assert len(sent) < 2000
    store.put_packed("main", pickle.loads(sent))
    assert_same(store.get_state_dict("main"), filled(3, size=100_000))


def test_a_handle_to_rays_buckets_is_small(ray_transport):
    store = WeightStore()
    store.put_packed("main", pack(filled(1, size=100_000), RayRuntime.share))
    assert len(ray.cloudpickle.dumps(store.handle("main"))) < 2000
    assert_same(ray.get(ray.put(store.handle("main")), timeout=60).load(), filled(1, size=100_000))


def test_a_lost_bucket_leaves_the_target_unchanged():
    class Lost:
        def get(self):
            raise WorkerDied("gone")

    packed, into = pack(filled(1), bucket_bytes=512), filled(0)
    with pytest.raises(WorkerDied):
        WeightsHandle("main", 1, Packed(packed.layout, [packed.buckets[0], Lost()])).load(into)
    assert_same(into, filled(0))
