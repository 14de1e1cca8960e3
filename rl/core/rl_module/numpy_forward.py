"""A built-in module's acting pass in NumPy, where a small layer costs a microsecond and not ten.

The arrays are views of the parameters, so new weights need no copying.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from rl.core.rl_module.action_heads import ILLEGAL
from rl.core.rl_module.alterations import Structure, is_altered
from rl.core.rl_module.fast_layers import NarrowLinear, Tanh, WideLinear
from rl.core.rl_module.layers import Encoder, Flat
from rl.core.rl_module.rl_module import Columnar
from rl.data.columns import Columns
from rl.env.spaces import flattener

_ZERO, _ILLEGAL = np.zeros((), np.float32), np.array(ILLEGAL, np.float32)  # NumPy converts a scalar on every call.
# Each takes its input, and the array to write into or None.
_ACTIVATIONS: dict[type, Callable[[np.ndarray, Any], np.ndarray]] = {
    Tanh: np.tanh,
    nn.ReLU: lambda x, out: np.maximum(x, _ZERO, out=out),
    nn.Identity: lambda x, out: x,
}
_Step = tuple[np.ndarray | None, Any]  # A weight and a bias, or None and an activation.
_KNOWN = {Encoder, Flat, nn.ModuleList, nn.Sequential, nn.Linear, NarrowLinear, WideLinear, *_ACTIVATIONS}


@dataclass(frozen=True)
class Twin:
    """An acting pass that equals the module's for as long as `structure` has not changed."""

    forward: Callable[[Columnar], Columnar]
    structure: Structure

    def __call__(self, batch: Columnar) -> Columnar:
        return self.forward(batch)


def numpy_twin(module: Any, heads: Sequence[nn.Module], finish: Callable[..., np.ndarray] | None = None) -> Twin | None:
    """The module's `encoder` and `lstm`, then `heads`, whose outputs `finish` turns into `action_dist_inputs`.

    None if any layer is one that we do not know, or has been hooked or patched.
    """
    layers = [layer for part in (module.encoder, *heads) for layer in part.modules()]
    if (
        type(module.encoder) is not Encoder
        or any(type(head) is not nn.Sequential for head in heads)
        or any(type(layer) not in _KNOWN for layer in layers)
        or any(map(is_altered, [*layers, *filter(None, [module.lstm])]))
    ):
        return None
    cell = None
    if module.lstm is not None:
        if type(module.lstm) is not nn.LSTM or len(list(module.lstm.parameters())) != 4:
            return None
        cell = _lstm_cell(module.lstm)
        layers.append(module.lstm)
    flatten, encoder, chains = flattener(module.observation_space), _chain(module.encoder.mlp), list(map(_chain, heads))
    if cell is None and len(chains) == 1:
        encoder, chains = encoder + chains[0], []

    def forward(batch: Columnar) -> Columnar:
        x, output = _run(encoder, flatten(batch[Columns.OBS])), {}
        if cell:
            output[Columns.STATE_OUT] = state = cell(x, batch[Columns.STATE_IN])
            x = state["h"]
        outputs = [_run(chain, x) for chain in chains] if chains else [x]
        x = finish(*outputs) if finish else outputs[0]
        if Columns.ACTION_MASK in batch:
            x = np.where(batch[Columns.ACTION_MASK], x, _ILLEGAL)
        output[Columns.ACTION_DIST_INPUTS] = x
        return output

    return Twin(forward, Structure(module, layers))


def view(tensor: Any) -> Any:
    return None if tensor is None else tensor.detach().numpy()


def _chain(layer: nn.Module) -> list[_Step]:
    if isinstance(layer, nn.Sequential):
        return [step for part in layer for step in _chain(part)]
    if not isinstance(layer, nn.Linear):
        return [(None, _ACTIVATIONS[type(layer)])]
    return [(view(layer.weight).T, _ZERO if layer.bias is None else view(layer.bias)[None])]


def _run(chain: list[_Step], x: np.ndarray) -> np.ndarray:
    own = None  # The latest product, which may be overwritten. The input may not.
    for weight, then in chain:
        if weight is None:
            x = then(x, own)
        else:
            x = own = x.dot(weight)
            x += then
    return x


def _lstm_cell(lstm: nn.LSTM) -> Callable[[np.ndarray, Any], Any]:
    from_input, from_hidden, input_bias, hidden_bias = (view(parameter).T for parameter in lstm.parameters())
    n = lstm.hidden_size

    def step(x: np.ndarray, state: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        z = x.dot(from_input) + state["h"].dot(from_hidden) + (input_bias + hidden_bias)
        gates = np.tanh(z * 0.5) * 0.5 + 0.5  # The sigmoid, without overflow.
        c = gates[:, n : 2 * n] * state["c"] + gates[:, :n] * np.tanh(z[:, 2 * n : 3 * n])
        return {"h": gates[:, 3 * n :] * np.tanh(c), "c": c}

    return step
