"""A built-in module's acting pass in NumPy, where a small layer costs a microsecond and not ten.

The arrays are views of the parameters, so new weights need no copying.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import nn

from rl.core.rl_module.action_heads import ILLEGAL
from rl.core.rl_module.fast_layers import NarrowLinear, Tanh, WideLinear
from rl.core.rl_module.layers import Encoder, Flat
from rl.core.rl_module.rl_module import Columnar
from rl.data.columns import Columns
from rl.env.spaces import flattener

_ACTIVATIONS: dict[type, Callable[[np.ndarray], np.ndarray]] = {
    Tanh: np.tanh,
    nn.ReLU: lambda x: np.maximum(x, 0),
    nn.Identity: lambda x: x,
}
_KNOWN = {Encoder, Flat, nn.ModuleList, nn.Sequential, nn.Linear, NarrowLinear, WideLinear, *_ACTIVATIONS}


def numpy_twin(
    module: Any, heads: Sequence[nn.Module], finish: Callable[..., np.ndarray] | None = None
) -> Callable[[Columnar], Columnar] | None:
    """The module's `encoder` and `lstm`, then `heads`, whose outputs `finish` turns into `action_dist_inputs`.

    None if any layer is one that we do not know, or has been hooked or patched.
    """
    layers = [layer for part in (module.encoder, *heads) for layer in part.modules()]
    if (
        type(module.encoder) is not Encoder
        or any(type(head) is not nn.Sequential for head in heads)
        or any(type(layer) not in _KNOWN for layer in layers)
        or any(map(_is_altered, [*layers, *filter(None, [module.lstm])]))
    ):
        return None
    cell = None
    if module.lstm is not None:
        if type(module.lstm) is not nn.LSTM or len(list(module.lstm.parameters())) != 4:
            return None
        cell = _lstm_cell(module.lstm)
    flatten, encode, chains = flattener(module.observation_space), _chain(module.encoder.mlp), list(map(_chain, heads))

    def forward(batch: Columnar) -> Columnar:
        x, output = flatten(batch[Columns.OBS]), {}
        for layer in encode:
            x = layer(x)
        if cell:
            output[Columns.STATE_OUT] = state = cell(x, batch[Columns.STATE_IN])
            x = state["h"]
        outputs = []
        for chain in chains:
            y = x
            for layer in chain:
                y = layer(y)
            outputs.append(y)
        x = finish(*outputs) if finish else outputs[0]
        if Columns.ACTION_MASK in batch:
            x = np.where(batch[Columns.ACTION_MASK], x, np.float32(ILLEGAL))
        output[Columns.ACTION_DIST_INPUTS] = x
        return output

    return forward


def _is_altered(layer: nn.Module) -> bool:
    everywhere = nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks
    return bool(everywhere or layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer))


def view(tensor: Any) -> Any:
    return None if tensor is None else tensor.detach().numpy()


def _chain(layer: nn.Module) -> list[Callable[[np.ndarray], np.ndarray]]:
    if isinstance(layer, nn.Sequential):
        return [step for part in layer for step in _chain(part)]
    if not isinstance(layer, nn.Linear):
        return [_ACTIVATIONS[type(layer)]]
    weight, bias = view(layer.weight).T, np.float32(0) if layer.bias is None else view(layer.bias)[None]
    return [lambda x: x.dot(weight) + bias]


def _lstm_cell(lstm: nn.LSTM) -> Callable[[np.ndarray, Any], Any]:
    from_input, from_hidden, input_bias, hidden_bias = (view(parameter).T for parameter in lstm.parameters())
    n = lstm.hidden_size

    def step(x: np.ndarray, state: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        z = x.dot(from_input) + state["h"].dot(from_hidden) + (input_bias + hidden_bias)
        gates = np.tanh(z * 0.5) * 0.5 + 0.5  # The sigmoid, without overflow.
        c = gates[:, n : 2 * n] * state["c"] + gates[:, :n] * np.tanh(z[:, 2 * n : 3 * n])
        return {"h": gates[:, 3 * n :] * np.tanh(c), "c": c}

    return step
