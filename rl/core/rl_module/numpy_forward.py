"""The default module's acting pass in NumPy, where a small layer costs a microsecond and not ten.

The arrays are views of the parameters, so new weights need no copying.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import nn

from rl.core.rl_module.action_heads import ILLEGAL
from rl.core.rl_module.layers import Encoder, Flat, Tanh
from rl.core.rl_module.rl_module import Columnar
from rl.data.columns import Columns
from rl.env.spaces import flattener

_ACTIVATIONS: dict[type, Callable[[np.ndarray], np.ndarray]] = {
    Tanh: np.tanh,
    nn.ReLU: lambda x: np.maximum(x, 0),
    nn.Identity: lambda x: x,
}
_KNOWN = {Encoder, Flat, nn.ModuleList, nn.Sequential, nn.Linear, *_ACTIVATIONS}


def numpy_twin(module: Any) -> Callable[[Columnar], Columnar] | None:
    """None if any layer is one that we do not know, or has been hooked or patched."""
    layers = [*module.encoder.modules(), *module.pi.modules()]
    if (
        (type(module.encoder), type(module.pi)) != (Encoder, nn.Sequential)
        or module.vf_lstm is not None
        or any(type(layer) not in _KNOWN for layer in layers)
        or any(map(_is_altered, [*layers, *filter(None, [module.lstm])]))
    ):
        return None
    cell = None
    if module.lstm is not None:
        if type(module.lstm) is not nn.LSTM or len(list(module.lstm.parameters())) != 4:
            return None
        cell = _lstm_cell(module.lstm)
    flatten, encode, head = flattener(module.observation_space), _chain(module.encoder.mlp), _chain(module.pi)
    log_std, order, limits = map(_view, (module.log_std, module.order, module.limits))

    def forward(batch: Columnar) -> Columnar:
        x, output = flatten(batch[Columns.OBS]), {}
        for layer in encode:
            x = layer(x)
        if cell:
            output[Columns.STATE_OUT] = state = cell(x, batch[Columns.STATE_IN])
            x = state["h"]
        for layer in head:
            x = layer(x)
        if limits is not None:
            if log_std is not None:
                x = np.concatenate([x, log_std[None].repeat(len(x), 0)], 1).take(order, 1)
            x = np.minimum(np.maximum(x, -limits), limits)
        if Columns.ACTION_MASK in batch:
            x = np.where(batch[Columns.ACTION_MASK], x, np.float32(ILLEGAL))
        output[Columns.ACTION_DIST_INPUTS] = x
        return output

    return forward


def _is_altered(layer: nn.Module) -> bool:
    everywhere = nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks
    return bool(everywhere or layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer))


def _view(tensor: Any) -> Any:
    return None if tensor is None else tensor.detach().numpy()


def _chain(layer: nn.Module) -> list[Callable[[np.ndarray], np.ndarray]]:
    if isinstance(layer, nn.Sequential):
        return [step for part in layer for step in _chain(part)]
    if not isinstance(layer, nn.Linear):
        return [_ACTIVATIONS[type(layer)]]
    weight, bias = _view(layer.weight).T, np.float32(0) if layer.bias is None else _view(layer.bias)[None]
    return [lambda x: x.dot(weight) + bias]


def _lstm_cell(lstm: nn.LSTM) -> Callable[[np.ndarray, Any], Any]:
    from_input, from_hidden, input_bias, hidden_bias = (_view(parameter).T for parameter in lstm.parameters())
    n = lstm.hidden_size

    def step(x: np.ndarray, state: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        z = x.dot(from_input) + state["h"].dot(from_hidden) + (input_bias + hidden_bias)
        gates = np.tanh(z * 0.5) * 0.5 + 0.5  # The sigmoid, without overflow.
        c = gates[:, n : 2 * n] * state["c"] + gates[:, :n] * np.tanh(z[:, 2 * n : 3 * n])
        return {"h": gates[:, 3 * n :] * np.tanh(c), "c": c}

    return step
