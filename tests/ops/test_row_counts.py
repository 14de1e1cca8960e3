"""Convolutions see few different batch sizes, for each of which oneDNN keeps a kernel."""

import gymnasium as gym
import torch

import rl
from rl.core.rl_module.layers import Conv
from rl.ops.onednn import shared_row_count


def test_few_counts_cover_all_with_little_padding():
    counts = {rows: shared_row_count(rows) for rows in range(8193)}
    assert all(rows <= padded <= rows * 17 / 16 for rows, padded in counts.items())
    assert len(set(counts.values())) < 200 and [counts[rows] for rows in (512, 513, 514, 515)] == [512, 513, 514, 544]


def test_padding_changes_neither_outputs_nor_gradients():
    conv, seen = (
        Conv(gym.spaces.Box(0, 1, (3, 6, 7)), rl.DefaultModelConfig(conv_filters=[[4, 3, 1]], channels_first=True)),
        [],
    )
    conv.layers.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    planes = torch.rand(71, 3, 6, 7, generator=torch.Generator().manual_seed(0))
    padded, plain = conv(planes), conv.layers(planes).permute(0, 2, 3, 1).flatten(1)
    gradients = [torch.autograd.grad(out.square().mean(), conv.parameters()) for out in (padded, plain)]
    assert seen == [72, 71]
    torch.testing.assert_close((padded, gradients[0]), (plain, gradients[1]))
