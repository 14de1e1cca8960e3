"""The default module's building blocks."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rl.core.rl_module.fast_layers import NARROW, NarrowLinear, Tanh, WideLinear, convolve
from rl.core.rl_module.model_config import DefaultModelConfig
from rl.core.rl_module.own_encoder import OwnEncoder
from rl.data.tree import Tree
from rl.env.images import is_image_stack, shows_images
from rl.env.spaces import (
    Path,
    at,
    categories,
    channels_come_first,
    flat_size,
    is_image,
    is_pixels,
    leaf_spaces,
    one_hot_shift,
)

MOST_ONE_HOT = 1024  # An entry with more choices is a token, and gets an embedding.
DEFAULT_EMBEDDING_SIZE = 16
MOST_TOKENS = 2**22
SIDE_OF_A_LIKELY_IMAGE = 48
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


def mlp(
    inputs: int, hiddens: Sequence[int], activation: str, outputs: int = 0, gain: float = 1.0, layer_norm: bool = False
) -> nn.Sequential:
    """Hidden layers, then a linear one if there are `outputs`, with its initial weights scaled by `gain`."""
    layers: list[nn.Module] = []
    for size in hiddens:
        linear = NarrowLinear if inputs < NARROW else WideLinear
        norms = [nn.LayerNorm(size)] if layer_norm else []
        layers += [_orthogonal(linear(inputs, size), math.sqrt(2)), *norms, _activation(activation)]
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


class Tokens(nn.Module):
    """Integers through one table of embeddings, as a flat vector."""

    start: Tensor

    def __init__(self, space: Any, size: int) -> None:
        super().__init__()
        counts, starts = categories(space) or (space.high.astype(float) - space.low + 1, space.low)
        if counts.max() > MOST_TOKENS:
            raise ValueError(
                f"token_embedding_size gives each value of {space} a vector, and there are over {MOST_TOKENS:,}. "
                "Bound the Box by the number of tokens, or make it a Box of floats if it holds quantities."
            )
        self._rank, self.size = len(space.shape), size * math.prod(space.shape)
        self.table = nn.Embedding(int(counts.max()), size)
        nn.init.normal_(self.table.weight, std=size**-0.5)  # A token then has the length of a one-hot vector.
        self.register_buffer("start", torch.from_numpy(np.ravel(starts).astype(np.int64)), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.table(x.reshape(*x.shape[: x.ndim - self._rank], -1).long() - self.start).flatten(-2)


class Residual(nn.Module):
    """Two convolutions, each after an activation, added to their input."""

    def __init__(self, channels: int, activation: str) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            ACTIVATION_LAYERS[activation](),
            _orthogonal(nn.Conv2d(channels, channels, 3, padding=1), math.sqrt(2)),
            _activation(activation),
            _orthogonal(nn.Conv2d(channels, channels, 3, padding=1), 0.1),  # So the sum starts near its input.
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x)


class Conv(nn.Module):
    """Planes in either channel order through convolutions, as a flat vector. Pixels are scaled to [0, 1].

    The images of a stack are joined along their channels.
    """

    def __init__(self, space: spaces.Box, config: DefaultModelConfig) -> None:
        super().__init__()
        self._rank, self._scale = len(space.shape), 1 / 255 if is_pixels(space) else 1.0
        self._shape = space.shape if self._rank > 2 else (1, *space.shape)
        self._first = self._rank == 2 or (
            channels_come_first(space) if config.channels_first is None else config.channels_first
        )
        sides = list(self._shape[-2:] if self._first else self._shape[-3:-1])
        channels = math.prod(self._shape) // math.prod(sides)
        size, self.layers = np.array(sides), nn.Sequential()
        for out in config.residual_channels:  # Espeholt et al. 2018, figure 3
            self.layers.extend([_orthogonal(nn.Conv2d(channels, out, 3, padding=1), 1.0), nn.MaxPool2d(3, 2, 1)])
            self.layers.extend([Residual(out, config.conv_activation) for _ in range(2)])
            size, channels = (size + 1) // 2, out
        if config.residual_channels:
            self.layers.append(ACTIVATION_LAYERS[config.conv_activation]())
        filters = [] if config.residual_channels else config.conv_filters or _default_filters(min(sides))
        for out, kernel, stride, *padding in filters:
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
        planes = x.reshape(-1, *self._shape)
        if self._rank == 4:
            planes = (planes if self._first else planes.permute(0, 1, 4, 2, 3)).flatten(1, 2)
        elif not self._first:
            planes = planes.permute(0, 3, 1, 2)
        planes = planes.contiguous(memory_format=torch.channels_last)  # Bytes are quicker to reorder.
        if self._scale != 1:  # In place, since a batch of pixels in floats is large, and fresh memory is slow.
            planes = planes.to(torch.float32, copy=True).mul_(self._scale)
        features = convolve(self.layers, planes.float())
        return features.reshape(*x.shape[: x.ndim - self._rank], -1)


def _default_filters(side: int) -> list[list[Any]]:
    if side >= 64:
        return [[32, 8, 4, "valid"], [64, 4, 2, "valid"], [64, 3, 1, "valid"]]  # Mnih et al. 2015
    return [[16 << layer, 3, 2] for layer in range(max(1, math.ceil(math.log2(side / 6))))]


class Encoder(nn.Module):
    """Observations to features: a CNN for each image, embeddings for tokens, the rest flat, and an MLP over all.

    The config's `encoder` takes the place of all but the MLP, for the part of `space` that is `observed`.
    """

    def __init__(self, space: spaces.Space, config: DefaultModelConfig, observed: Path = ()) -> None:
        super().__init__()
        parts: dict[Path, Any] = {}
        if config.encoder is not None:
            parts[observed] = OwnEncoder(config.encoder, at(space, observed))
        for path, leaf in leaf_spaces(space):
            if config.encoder is None or path[: len(observed)] != observed:
                parts[path] = part_for(leaf, config)
        self.paths, self.parts = tuple(parts), nn.ModuleList(parts.values())
        inputs = sum(part.size for part in parts.values())
        self.mlp = mlp(inputs, config.fcnet_hiddens, config.fcnet_activation, layer_norm=config.fcnet_use_layernorm)
        self.size = [inputs, *config.fcnet_hiddens][-1]
        for option, kind, needs in ("residual_channels", Conv, "image"), ("token_embedding_size", Tokens, "integers"):
            if getattr(config, option) and not any(isinstance(part, kind) for part in self.parts):
                raise ValueError(f"model_config has {option}, but {space} holds no {needs}. Drop the option.")

    def forward(self, obs: Tree) -> Tensor:
        parts = [part(at(obs, path)) for path, part in zip(self.paths, self.parts)]
        return self.mlp(parts[0] if len(parts) == 1 else torch.cat(parts, -1))


def part_for(leaf: Any, config: DefaultModelConfig) -> Conv | Tokens | Flat:
    if wants_conv(leaf, config):
        return Conv(leaf, config)
    if config.token_embedding_size and leaf.dtype.kind in "iu" and not isinstance(leaf, spaces.MultiBinary):
        return Tokens(leaf, config.token_embedding_size)
    if _has_many_choices(leaf) and not config.legacy_encoder:
        return Tokens(leaf, DEFAULT_EMBEDDING_SIZE)
    is_large = isinstance(leaf, spaces.Box) and sum(side >= SIDE_OF_A_LIKELY_IMAGE for side in leaf.shape) >= 2
    if is_large and config.conv_filters is None and not config.legacy_encoder:
        warnings.warn(
            f"An observation of shape {leaf.shape} and dtype {leaf.dtype} is not taken for an image, so it is "
            "flattened. For a CNN, set model_config's conv_filters or encoder; conv_filters=[] keeps it flat.",
            stacklevel=2,
        )
    return Flat(leaf)


def wants_conv(leaf: Any, config: DefaultModelConfig) -> bool:
    is_stack = is_image_stack(leaf) and not config.legacy_encoder
    if config.conv_filters is None and not config.residual_channels:
        return is_image(leaf) or is_stack
    has_planes = is_stack or (isinstance(leaf, spaces.Box) and len(leaf.shape) in (2, 3))
    return bool(config.conv_filters or config.residual_channels) and has_planes


def depends_on_release(space: spaces.Space) -> bool:
    """Whether `legacy_encoder` can make a difference to a network that observes this space."""
    try:
        return any(shows_images(leaf) or _has_many_choices(leaf) for _, leaf in leaf_spaces(space))
    except ValueError:  # Only a module of the user's can observe it.
        return False


def _has_many_choices(leaf: Any) -> bool:
    return (counts := categories(leaf)) is not None and bool(counts[0].max(initial=0) > MOST_ONE_HOT)
