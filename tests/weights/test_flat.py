"""Small modules are copied as plain memory. Each test holds that against `state_dict()`."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize

from rl.runtime import LocalRef
from rl.weights import FolderTransport, WeightsHandle, WeightStore, pack
from rl.weights.flat import MOST_BYTES, flat_state, state_to_pack
from rl.weights.packing import FlatBucket
from tests.weights.models import assert_same


class Mixed(nn.Module):
    """Tied layers, a scalar, an unsaved buffer, and dtypes that leave the later chunks unaligned."""

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))
        self.register_buffer("mask", torch.rand(3) < 0.5)
        self.register_buffer("coarse", torch.randn(3).bfloat16())
        self.register_buffer("unsaved", torch.randn(2), persistent=False)
        self.body = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3, bias=False), nn.ReLU())
        self.head = nn.Linear(3, 3)
        self.head.weight = self.body[0].weight


class Doubled(nn.Module):
    def forward(self, weight):
        return 2 * weight


def published(module, **options):
    return WeightsHandle("key", 1, pack(state_to_pack(module), **options))


def copy_of(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def scrambled(module):
    for tensor in module.state_dict().values():
        tensor.copy_(torch.randint(0, 2 if tensor.dtype == torch.bool else 100, tensor.shape))
    return module


def into_one_buffer(module):
    buffer = nn.utils.parameters_to_vector(module.parameters()).detach()
    nn.utils.vector_to_parameters(buffer, module.parameters())


def renamed(module):
    module.tail = module.head
    del module.head


def set_data(tensor, change):
    tensor.data = change(tensor.data)


CHANGES = {
    "new data": lambda m: set_data(m.head.bias, torch.clone),
    "views of one buffer": into_one_buffer,
    "shared memory": lambda m: m.share_memory(),
    "other dtype": lambda m: m.double(),
    "other dtype at the same address": lambda m: set_data(m.coarse, lambda data: data.view(torch.int16)),
    "other shape at the same address": lambda m: set_data(m.head.bias, lambda data: data[:2]),
    "transposed at the same address": lambda m: set_data(m.body[2].weight, torch.t),
    "resized": lambda m: m.coarse.resize_(1000).zero_(),
    "replaced by an equal parameter": lambda m: setattr(m, "scale", nn.Parameter(m.scale.detach().clone())),
    "replaced buffer": lambda m: setattr(m, "mask", ~m.mask),
    "untied": lambda m: setattr(m.head, "weight", nn.Parameter(torch.zeros(3, 3))),
    "parameter in place of None": lambda m: setattr(m.body[2], "bias", nn.Parameter(torch.zeros(3))),
    "first buffer of a layer": lambda m: m.body[3].register_buffer("count", torch.zeros(1)),
    "buffer now saved": lambda m: m.register_buffer("unsaved", m.unsaved),
    "added layer": lambda m: m.body.append(nn.Linear(3, 1)),
    "replaced layer": lambda m: setattr(m, "head", nn.Linear(3, 3)),
    "removed layer": lambda m: m.body.pop(1),
    "renamed layer": renamed,
    "parametrized": lambda m: parametrize.register_parametrization(m.body[2], "weight", Doubled()),
    "hook": lambda m: m.head.register_state_dict_post_hook(lambda _, state, prefix, __: state.__delitem__("head.bias")),
}


def test_a_small_module_is_packed_as_one_piece_with_the_layout_of_its_state_dict():
    module = Mixed()
    packed = published(module).packed
    assert [type(ref.get()) for ref in packed.buckets] == [FlatBucket]
    assert packed.layout == pack(module.state_dict()).layout
    assert published(module).packed.layout is packed.layout


@pytest.mark.parametrize("share", [LocalRef, lambda bucket: LocalRef(pickle.loads(pickle.dumps(bucket)))])
@pytest.mark.parametrize("bucket_bytes", [16, 1000])
@pytest.mark.parametrize("form", [state_to_pack, nn.Module.state_dict])
def test_each_version_stays_as_it_was_and_loads_anywhere(form, bucket_bytes, share):
    source, target = Mixed(), Mixed()
    versions = [(pack(form(scrambled(source)), share, bucket_bytes), copy_of(source)) for _ in range(3)]
    unsaved = target.unsaved.clone()
    for packed, expected in versions:
        handle = WeightsHandle("key", 1, packed)
        scrambled(target)
        for tensor in handle.load().values():
            tensor.zero_()
        assert_same(handle.load(), expected)
        assert_same(handle.load(target), expected)
        assert_same(dict(target.state_dict()), expected)
    assert torch.equal(target.unsaved, unsaved)


@pytest.mark.parametrize("change", CHANGES.values(), ids=list(CHANGES))
def test_publishing_and_loading_follow_a_change_to_the_module(change):
    source, target = Mixed(), Mixed()
    published(source).load(target)
    for module in source, target:
        change(module)
    handle = published(scrambled(source))
    assert_same(handle.load(), copy_of(source))
    handle.load(target)
    assert_same(copy_of(target), copy_of(source))


@pytest.mark.parametrize("change", ["other dtype", "untied", "transposed at the same address"])
def test_a_target_that_is_stored_differently_gets_the_same_values(change):
    source, target, expected = scrambled(Mixed()), Mixed(), Mixed()
    published(source).load(target)
    for module in target, expected:
        CHANGES[change](module)
    published(scrambled(source)).load(target)
    expected.load_state_dict(source.state_dict())
    assert_same(copy_of(target), copy_of(expected))


def test_a_version_of_the_same_size_and_other_shapes_is_refused():
    target = nn.Linear(2, 3, bias=False)
    published(nn.Linear(2, 3, bias=False)).load(target)
    before = copy_of(target)
    with pytest.raises(ValueError, match=r"shape \(3, 2\), not \(2, 3\)"):
        published(nn.Linear(3, 2, bias=False)).load(target)
    assert_same(copy_of(target), before)


def test_a_module_that_saves_in_its_own_way_is_asked_every_time():
    class Counting(nn.Linear):
        saves = 0

        def get_extra_state(self):
            self.saves += 1
            return torch.tensor(self.saves)

    module = nn.Sequential(Counting(1, 1))
    assert [published(module).load()["0._extra_state"] for _ in range(2)] == [1, 2]


def test_large_and_empty_modules_are_left_to_torch():
    assert flat_state(nn.Linear(MOST_BYTES // 4, 1)) is None and flat_state(nn.ReLU()) is None
    assert published(nn.ReLU()).load(nn.ReLU()) == {}


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
def test_loading_into_a_copy_leaves_the_original_alone(duplicate):
    original, source = Mixed(), scrambled(Mixed())
    published(Mixed()).load(original)
    before, other = copy_of(original), duplicate(original)
    published(source).load(other)
    assert_same(copy_of(other), copy_of(source))
    assert_same(copy_of(original), before)


def test_autograd_notices_a_load_between_forward_and_backward():
    module = nn.Linear(2, 2)
    loss = module.weight.square().sum()
    published(nn.Linear(2, 2)).load(module)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_module_made_for_inference_is_loaded():
    with torch.inference_mode():
        target = Mixed()
    source = scrambled(Mixed())
    published(source).load(target)
    assert_same(copy_of(target), copy_of(source))


def test_neither_a_version_nor_what_is_remembered_keeps_a_module_alive():
    module = Mixed()
    module.head.owners = [module]
    handle, alive = published(module), weakref.ref(module)
    expected = copy_of(module)
    del module
    gc.collect()
    assert alive() is None
    assert_same(handle.load(), expected)


def test_a_folder_takes_what_was_packed_as_one_piece(tmp_path):
    source, target, store = scrambled(Mixed()), Mixed(), WeightStore(FolderTransport(tmp_path))
    store.put_packed("key", published(source).packed)
    store.get_state_dict("key", into=target)
    assert_same(copy_of(target), copy_of(source))
