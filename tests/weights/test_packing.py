import pickle

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from rl.runtime import LocalRef
from rl.weights import WeightsHandle, WeightStore, pack
from tests.processes import run_fresh
from tests.weights.models import assert_same, awkward, filled


def handle_of(state_dict, **options):
    return WeightsHandle("key", 1, pack(state_dict, **options))


@settings(deadline=None, max_examples=60)
@given(st.lists(st.lists(st.integers(0, 5), max_size=3), max_size=4), st.integers(4, 200))
def test_any_shapes_survive_in_buckets_of_bounded_size(shapes, limit):
    state = {str(number): torch.randn(shape) for number, shape in enumerate(shapes)}
    handle = handle_of(state, bucket_bytes=limit)
    sizes = [sum(t.nbytes for t in ref.get().tensors.values()) for ref in handle.packed.buckets]
    assert all(size <= limit for size in sizes)
    assert sum(sizes) == sum(tensor.nbytes for tensor in state.values())
    assert_same(handle.load(), state)


@pytest.mark.parametrize("share", [LocalRef, lambda bucket: LocalRef(pickle.loads(pickle.dumps(bucket)))])
def test_packing_copies_whether_share_keeps_or_serialises(share):
    state = awkward()
    handle = handle_of(state, share=share)
    for tensor in state.values():
        tensor.zero_()
    assert_same(handle.load(), awkward())


def test_tied_weights_are_stored_once_and_fill_an_untied_module():
    weight = torch.randn(3, 3)
    handle = handle_of({"0.weight": weight, "1.weight": weight.detach()})
    assert len(handle.packed.layout.chunks) == 1
    module = nn.Sequential(nn.Linear(3, 3, bias=False), nn.Linear(3, 3, bias=False))
    handle.load(module)
    assert torch.equal(module[0].weight, weight) and torch.equal(module[1].weight, weight)


@pytest.mark.parametrize("target", [lambda module: module, lambda module: dict(module.named_parameters())])
def test_loading_keeps_numpy_views_and_gradients_working(target):
    source, module = nn.Linear(3, 4), nn.Linear(3, 4)
    view = module.weight.detach().numpy()
    handle_of(source.state_dict(), bucket_bytes=16).load(target(module))
    assert (view == source.weight.detach().numpy()).all()
    module(torch.ones(3)).sum().backward()
    assert torch.equal(module.weight.grad, torch.ones(4, 3))


def test_loading_casts_to_the_targets_dtype():
    into = {"w": torch.zeros(2, dtype=torch.bfloat16)}
    handle_of({"w": torch.tensor([1.0, 2.0])}).load(into)
    assert_same(into, {"w": torch.tensor([1.0, 2.0], dtype=torch.bfloat16)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda into: into.pop("d"), "lacks 'd'"),
        (lambda into: into.update(dd=into.pop("d")), "'dd' is not stored. Did you mean 'd'"),
        (lambda into: into.update(d=torch.zeros(2, 64)), r"shape \(2, 64\), not \(64,\)"),
    ],
)
def test_a_mismatch_is_refused_before_anything_changes(change, message):
    into = filled(0)
    change(into)
    with pytest.raises(ValueError, match=message):
        handle_of(filled(1)).load(into)
    assert not any(tensor.any() for tensor in into.values())


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: WeightStore(keep=0), ValueError, "keep must be at least 1"),
        (lambda: WeightStore("ray"), TypeError, "RayTransport()"),
        (lambda: WeightStore().put_state_dict(0, {}), TypeError, "key must be a str"),
        (lambda: WeightStore().put_state_dict("a", nn.Linear(1, 1)), TypeError, "module.state_dict"),
        (lambda: WeightStore().put_state_dict("a", {"w": [1.0]}), TypeError, "maps 'w' to a list"),
        (lambda: WeightStore().put_packed("a", {}), TypeError, "Call pack"),
        (lambda: WeightStore().handle("a", -1), ValueError, "version must be at least 1"),
        (lambda: pack({"w": torch.ones(1, device="meta")}), ValueError, "meta"),
        (lambda: pickle.dumps(WeightStore()), TypeError, "store.handle"),
    ],
)
def test_a_mistake_names_its_cure(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_a_closed_store_says_so():
    with WeightStore() as store:
        store.put_state_dict("a", {})
    store.close()
    with pytest.raises(ValueError, match="closed"):
        store.get_state_dict("a")


def test_in_process_use_imports_neither_ray_nor_dtensor():
    script = """
import sys, torch, rl.weights
store = rl.weights.WeightStore()
store.put_state_dict("a", {"w": torch.ones(2)})
store.get_state_dict("a")
assert not {"ray", "torch.distributed.tensor", "torch.distributed.checkpoint"} & set(sys.modules)
"""
    run_fresh("-c", script)
