"""The default module's building blocks."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rl.core.rl_module.fast_layers import NARROW, NarrowLinear, Tanh, WideLinear, convolve
from rl.core.rl_module.model_config import DefaultModelConfig
from rl.data.tree import Tree
from rl.env.spaces import at, channels_come_first, flat_size, is_image, is_pixels, leaf_spaces, one_hot_shift

ACTIVATION_LAYERS: dict[str, type[nn.Module]] = {
    "tanh": Tanh,
    "relu": nn.ReLU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "swish": nn.SiLU,
    "linear": nn.Identity,
}


def _activation(name: str) -> nn.Module:
    """For use after a layer of ours, whose output nothing else reads. So it may be overwritten, which saves a copy."""
    return ACTIVATION_LAYERS[name](**({"inplace": True} if name in ("relu", "tanh") else {}))


def _orthogonal(layer: nn.Linear | nn.Conv2d, gain: float) -> nn.Module:
    nn.init.orthogonal_(layer.weight, gain)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


def mlp(inputs: int, hiddens: Sequence[int], activation: str, outputs: int = 0, gain: float = 1.0) -> nn.Sequential:
    """Hidden layers, then a linear one if there are `outputs`, with its initial weights scaled by `gain`."""
    layers: list[nn.Module] = []
    for size in hiddens:
        linear = NarrowLinear if inputs < NARROW else WideLinear
        layers += [_orthogonal(linear(inputs, size), math.sqrt(2)), _activation(activation)]
        inputs = size
    if outputs:
        layers.append(_orthogonal(NarrowLinear(inputs, outputs), gain))
    return nn.Sequential(*layers)


class Flat(nn.Module):
    """Any array as a float vector, with discrete entries one-hot."""

    shift: Tensor | None

    def __init__(self, space: Any) -> None:
        super().__init__()
        self.size, self._rank, shift = flat_size(space), len(space.shape), one_hot_shift(space)
        self.register_buffer("shift", None if shift is None else torch.from_numpy(shift), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        if self._rank != 1:
            x = x.reshape(*x.shape[: x.ndim - self._rank], -1)
        if (shift := self.shift) is None:
            return x.float()
        return x.new_zeros((*x.shape[:-1], self.size), dtype=torch.float32).scatter_(-1, x.long() + shift, 1)


class Conv(nn.Module):
    """Planes in either channel order through convolutions, as a flat vector. Pixels are scaled to [0, 1]."""

    def __init__(self, space: spaces.Box, config: DefaultModelConfig) -> None:
        super().__init__()
        self._rank, self._scale = len(space.shape), 1 / 255 if is_pixels(space) else 1.0
        self._shape = space.shape if self._rank == 3 else (1, *space.shape)
        self._first = self._rank == 2 or (
            channels_come_first(space) if config.channels_first is None else config.channels_first
        )
        channels, *sides = self._shape if self._first else (self._shape[2], *self._shape[:2])
        size, self.layers = np.array(sides), nn.Sequential()
        for out, kernel, stride, *padding in config.conv_filters or _default_filters(min(sides)):
            kernel, stride = np.broadcast_to(kernel, 2), np.broadcast_to(stride, 2)
            pad = (kernel - 1) // 2 * (padding != ["valid"])
            size = (size + 2 * pad - kernel) // stride + 1
            if size.min() < 1:
                raise ValueError(f"conv_filters shrink the {sides} planes to nothing. Use fewer or smaller ones.")
            conv = nn.Conv2d(channels, out, kernel.tolist(), stride.tolist(), pad.tolist())
            self.layers.extend([_orthogonal(conv, math.sqrt(2)), _activation(config.conv_activation)])
            channels = out
        self.size = int(channels * size.prod())

    def forward(self, x: Tensor) -> Tensor:
        planes = x.reshape(-1, *self._shape).float() * self._scale
        planes = planes if self._first else planes.permute(0, 3, 1, 2)
        return convolve(self.layers, planes).reshape(*x.shape[: x.ndim - self._rank], -1)


def _default_filters(side: int) -> list[list[Any]]:
    if side >= 64:
        return [[32, 8, 4, "valid"], [64, 4, 2, "valid"], [64, 3, 1, "valid"]]  # Mnih et al. 2015
    return [[16 << layer, 3, 2] for layer in range(max(1, math.ceil(math.log2(side / 6))))]


class Encoder(nn.Module):
    """Observations to features: a CNN for each image, the rest flat, and an MLP over all of them."""

    def __init__(self, space: spaces.Space, config: DefaultModelConfig) -> None:
        super().__init__()
        self.paths, leaves = zip(*leaf_spaces(space))
        parts = [Conv(leaf, config) if wants_conv(leaf, config) else Flat(leaf) for leaf in leaves]
        self.parts, inputs = nn.ModuleList(parts), sum(part.size for part in parts)
        self.mlp = mlp(inputs, config.fcnet_hiddens, config.fcnet_activation)
        self.size = [inputs, *config.fcnet_hiddens][-1]

    def forward(self, obs: Tree) -> Tensor:
        parts = [part(at(obs, path)) for path, part in zip(self.paths, self.parts)]
        return self.mlp(parts[0] if len(parts) == 1 else torch.cat(parts, -1))


def wants_conv(leaf: Any, config: DefaultModelConfig) -> bool:
    if config.conv_filters is None:
        return is_image(leaf)
    return bool(config.conv_filters) and isinstance(leaf, spaces.Box) and len(leaf.shape) in (2, 3)
