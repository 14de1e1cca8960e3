"""Layers shaped and initialised as in RLlib's default modules, so that its settings and its weights fit."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rl.core.rl_module.layers import ACTIVATION_LAYERS
from rl.env.spaces import is_pixels
from rl.errors import suggest

Options = Mapping[str, Any]
UNPADDED = "valid where it fits"
# By the side of a square image.
DEFAULT_FILTERS = {
    96: [[16, 8, 4], [32, 4, 2], [256, 11, 2]],
    84: [[16, 8, 4], [32, 4, 2], [256, 11, 1]],
    64: [[16, 4, 2], [32, 4, 2], [64, 4, 2], [128, 4, 2]],
    42: [[16, 4, 2], [32, 4, 2], [256, 11, 1]],
    10: [[16, 5, 2], [32, 5, 2]],
}


def get_activation_fn(name: Any = None, framework: str = "torch") -> Any:
    """The layer's class, or None for no activation."""
    if name in (None, "linear") or callable(name):
        return name if callable(name) else None
    known = {own: getattr(nn, own) for own in nn.modules.activation.__all__} | ACTIVATION_LAYERS
    if name not in known:
        raise ValueError(f"model_config names the activation {name!r}, which torch lacks.{suggest(name, known)}")
    return known[name]


def normc_initializer(std: float = 1.0) -> Callable[[Tensor], None]:
    """A function that fills a matrix with random rows of length `std`."""

    def initializer(tensor: Tensor) -> None:
        with torch.no_grad():
            tensor.copy_(std * nn.functional.normalize(torch.randn_like(tensor), dim=1))

    return initializer


def same_padding(in_size: Any, filter_size: Any, stride_size: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The left, right, top and bottom padding that gives ⌈size / stride⌉, and that size."""
    size, stride = np.array(in_size), np.broadcast_to(stride_size, 2).astype(int)
    out = -(-size // stride)
    rows, columns = ((out - 1) * stride + filter_size - size).tolist()
    return (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2), tuple(out.tolist())


def valid_padding(in_size: Any, filter_size: Any, stride_size: Any) -> tuple[int, ...]:
    """The output size of a convolution without padding."""
    return tuple(((np.array(in_size) - filter_size) // np.array(stride_size, int) + 1).tolist())


def initialized(layer: Any, options: Options, group: str) -> Any:
    """Apply `<group>_kernel_initializer` and `<group>_bias_initializer`, where they are given."""
    for name, parameter in layer.named_parameters():
        setting = f"{group}_{'bias' if name.startswith('bias') else 'kernel'}_initializer"
        if initializer := options[setting]:
            _initializer(setting, initializer)(parameter, **options[f"{setting}_kwargs"] or {})
    return layer


def _initializer(setting: str, given: Any) -> Any:
    known = [name for name in dir(nn.init) if name.endswith("_") and not name.startswith("_")]
    if not callable(given) and f"{given.rstrip('_')}_" not in known:
        raise ValueError(f"model_config's {setting} is {given!r}, which torch.nn.init lacks.{suggest(given, known)}")
    return given if callable(given) else getattr(nn.init, f"{given.rstrip('_')}_")


def dense(inputs: int, options: Options, group: str, outputs: int = 0) -> nn.Sequential:
    """The hidden layers of `fcnet` or `head_fcnet`, then a linear one if there are `outputs`."""
    layers, sizes = nn.Sequential(), [inputs, *options[f"{group}_hiddens"]]
    for before, after in itertools.pairwise(sizes):
        layers.append(initialized(nn.Linear(before, after), options, group))
        if options[f"{group}_use_layernorm"]:
            layers.append(nn.LayerNorm(after, eps=1e-3))
        layers.append(_activation(options, group))
    return layers.append(initialized(nn.Linear(sizes[-1], outputs), options, group)) if outputs else layers


def _activation(options: Options, group: str) -> nn.Module:
    return (get_activation_fn(options[f"{group}_activation"]) or nn.Identity)()


def with_last_unpadded(filters: Sequence[Sequence[Any]]) -> list[list[Any]]:
    """The old stack pads every convolution but the last, which is meant to leave one pixel."""
    *first, last = map(list, filters)
    return [*first, [*last, UNPADDED][:4]]


def filters_for(space: Any, options: Options) -> Sequence[Sequence[Any]] | None:
    """RLlib convolves a Box of three axes, the channels last, and puts no `fcnet` after that."""
    if not (isinstance(space, spaces.Box) and len(space.shape) == 3):
        return None
    return options["conv_filters"] or (DEFAULT_FILTERS.get(space.shape[0]) if len(set(space.shape[:2])) == 1 else None)


class Convolutions(nn.Module):
    """Images, or their flat rows, to features. Bytes are scaled to [0, 1]."""

    def __init__(self, space: spaces.Box, options: Options, takes_flat_rows: bool = False) -> None:
        super().__init__()
        self._shape, self._rank = space.shape, 1 if takes_flat_rows else 3
        self._scale = 1 / 255 if is_pixels(space) else 1.0
        sides, channels, self.layers = space.shape[:2], space.shape[2], nn.Sequential()
        for out, kernel, stride, *padding in filters_for(space, options) or ():
            if padding == ["valid"] or (padding == [UNPADDED] and min(valid_padding(sides, kernel, stride)) > 0):
                sides = valid_padding(sides, kernel, stride)
            else:
                margins, sides = same_padding(sides, kernel, stride)
                self.layers.append(nn.ZeroPad2d(margins))  # type: ignore[arg-type]
            self.layers.append(initialized(nn.Conv2d(channels, out, kernel, stride), options, "conv"))
            self.layers.append(_activation(options, "conv"))
            channels = out
        self.size = channels * math.prod(sides)

    def forward(self, x: Tensor) -> Tensor:
        planes = x.reshape(-1, *self._shape).permute(0, 3, 1, 2).float() * self._scale
        return self.layers(planes).permute(0, 2, 3, 1).reshape(*x.shape[: -self._rank], -1)


class FusedCritic(nn.Module):
    """SAC's critic for continuous actions: two streams, which each of the `fusionnet` layers sees again."""

    def __init__(self, observer: nn.Module, size: int, action_size: int, options: Options) -> None:
        super().__init__()
        hiddens = [*options["fcnet_hiddens"][:-1], size]
        plain = {"fcnet_use_layernorm": False, "fcnet_kernel_initializer": None, "fcnet_bias_initializer": None}
        self.actions = dense(action_size, {**options, **plain, "fcnet_hiddens": hiddens}, "fcnet")
        self.observations, self._action_size = observer, action_size
        sizes = itertools.pairwise([0, *options["fusionnet_hiddens"], size])
        self.fusion = nn.ModuleList(initialized(nn.Linear(a + 2 * size, b), options, "fusionnet") for a, b in sizes)
        self.activation = _activation(options, "fusionnet")

    def forward(self, inputs: Tensor) -> Tensor:
        obs, actions = inputs[..., : -self._action_size], inputs[..., -self._action_size :]
        streams = torch.cat([self.actions(actions), self.observations(obs)], -1)
        fused = streams[..., :0]
        for layer in self.fusion:
            fused = self.activation(layer(torch.cat([fused, streams], -1)))
        return fused
