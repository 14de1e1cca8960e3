"""Layers of the modules that learn action values."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rl.core.rl_module.fast_layers import NarrowLinear, WideLinear
from rl.ops.moments import Moments

EXPANSION = 2  # How much wider a residual block is inside.
MOST_DEVIATIONS = 10.0


class NoisyLinear(nn.Linear):
    """Each row has its own factorised noise on the weights (Fortunato et al. 2018). Without noise, it is linear."""

    def __init__(self, inputs: int, outputs: int, sigma0: float) -> None:
        super().__init__(inputs, outputs)
        self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), sigma0 / math.sqrt(inputs)))
        self.bias_sigma = nn.Parameter(torch.full((outputs,), sigma0 / math.sqrt(inputs)))

    def forward(self, input: Tensor, noise: Tensor | None = None) -> Tensor:
        """`noise` is standard normal, with a number for each input and then for each output."""
        if noise is None:
            return super().forward(input)
        before, after = (noise.sign() * noise.abs().sqrt()).split([self.in_features, self.out_features], -1)
        return super().forward(input) + nn.functional.linear(input * before, self.weight_sigma, self.bias_sigma) * after


class NoisyHead(nn.Sequential):
    """An MLP whose linear layers are noisy."""

    @classmethod
    def like(cls, head: nn.Sequential, sigma0: float) -> "NoisyHead":
        return cls(*(NoisyLinear(*own.weight.T.shape, sigma0) if isinstance(own, nn.Linear) else own for own in head))  # type: ignore[call-arg]

    @property
    def noise_sizes(self) -> list[int]:
        return [layer.in_features + layer.out_features for layer in self if isinstance(layer, NoisyLinear)]

    def forward(self, input: Tensor, noise: Tensor | None = None) -> Tensor:
        parts = iter(() if noise is None else noise.split(self.noise_sizes, -1))
        for layer in self:
            input = layer(input, next(parts, None)) if isinstance(layer, NoisyLinear) else layer(input)
        return input


class Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


def residual_network(inputs: int, width: int, blocks: int, outputs: int) -> nn.Sequential:
    """A linear path from input to output, beside blocks that each start with a layer norm (Lee et al. 2025, SimBa)."""
    wide = EXPANSION * width
    body = [
        Residual(nn.LayerNorm(width), WideLinear(width, wide), nn.ReLU(), WideLinear(wide, width))
        for _ in range(blocks)
    ]
    return nn.Sequential(NarrowLinear(inputs, width), *body, nn.LayerNorm(width), NarrowLinear(width, outputs))


class Standardize(nn.Module):
    """Inputs less their running mean, over their running standard deviation. Only `add` changes those."""

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))

    def add(self, rows: np.ndarray) -> None:
        known = Moments(int(self.count), self.mean.cpu().numpy(), self.variance.cpu().numpy())
        for buffer, value in zip((self.count, self.mean, self.variance), known.merge(Moments.of(rows))):
            buffer.copy_(torch.as_tensor(value))

    def forward(self, input: Tensor) -> Tensor:
        return ((input - self.mean) * (self.variance + 1e-8).rsqrt()).clamp(-MOST_DEVIATIONS, MOST_DEVIATIONS)


def atoms_of(option: Sequence[float] | None) -> Tensor | None:
    """From a module's option `atoms`: the lowest, the highest and their number."""
    return None if option is None else torch.linspace(option[0], option[1], int(option[2]))
