"""From the weights of RLlib's default modules to those of ours that have the same layers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rl.compat.core.default_modules import Q_VALUES, DefaultDQNTorchRLModule, DefaultSACTorchRLModule
from rl.data import tree
from rl.data.columns import Columns
from rl.data.tensors import to_torch

TOLERANCE = 1e-5
_SAC_NETWORKS = {"policy": "pi", "qf": "qf", "qf_twin": "qf_twin"}


def _parts(module: Any) -> dict[tuple[str, ...], list[Any]]:
    """By the prefixes of RLlib's names: our parts, whose parameters come in the same order."""
    if isinstance(module, DefaultSACTorchRLModule):
        return {(f"{name}_encoder.", f"{name}."): [getattr(module, name)] for name in _SAC_NETWORKS.values()}
    if isinstance(module, DefaultDQNTorchRLModule):
        return {("encoder.",): [module.encoder, module.lstm], ("af.",): [module.af], ("vf.",): [module.vf]}
    return {
        ("encoder.encoder.", "encoder.actor_encoder."): [module.encoder, module.lstm],
        ("encoder.critic_encoder.",): [module.vf_encoder, module.vf_lstm],
        ("pi.",): [module.log_std, module.pi],
        ("vf.",): [module.vf],
    }


def _parameter_names(weights: Mapping[str, Any]) -> list[str]:
    return [name for name in weights if not name.endswith("log_std_clip_param_const")]


def load(module_id: str, module: Any, weights: Mapping[str, Any]) -> dict[str, Tensor]:
    """Copy the weights, and return our parameters by RLlib's names."""
    pairs: dict[str, Tensor] = {}
    for prefixes, parts in _parts(module).items():
        ours = [
            p
            for part in parts
            for p in ([part] if isinstance(part, nn.Parameter) else part.parameters() if part else [])
        ]
        theirs = [name for name in _parameter_names(weights) if name.startswith(prefixes)]
        if ours and [tuple(p.shape) for p in ours] != [tuple(weights[name].shape) for name in theirs]:
            raise ValueError(
                f"The layers {prefixes[0]}* of {module_id!r} have no counterpart here. Nothing was written."
            )
        pairs |= dict(zip(theirs, ours))
    with torch.no_grad():
        for name, parameter in pairs.items():
            parameter.copy_(torch.tensor(weights[name]))
    return pairs


def load_moments(
    name: str, optimizer: Any, saved: Any, weights: Mapping[str, Any], pairs: Mapping[str, Tensor]
) -> None:
    """Adam's state, which RLlib keeps by each parameter's position."""
    held = _parameter_names(weights)
    if name in _SAC_NETWORKS:
        held = [own for own in held if own.startswith((f"{_SAC_NETWORKS[name]}_encoder.", f"{_SAC_NETWORKS[name]}."))]
    for position, state in saved["state"].items():
        parameter = pairs.get(held[position])
        if parameter is not None and np.shape(state.get("exp_avg")) == parameter.shape:
            optimizer.state[parameter] = {key: torch.tensor(np.float32(value)) for key, value in state.items()}


def require_same_outputs(module_id: str, ours: Any, theirs: Any) -> None:
    """Run both on random observations, three steps of them if they are recurrent."""
    rows = (8, 3) if ours.is_stateful() else (8,)
    obs = torch.randn(*rows, *theirs.observation_space.shape, generator=torch.Generator().manual_seed(0))

    def batch(module: Any) -> dict[str, Any]:
        state = tree.tree_map(lambda x: x.expand(8, *x.shape).contiguous(), to_torch(module.get_initial_state()))
        return {Columns.OBS: obs, **({Columns.STATE_IN: state} if ours.is_stateful() else {})}

    with torch.no_grad():
        if isinstance(ours, DefaultDQNTorchRLModule):
            expected = theirs.compute_q_values(batch(theirs))[Q_VALUES]
        else:
            expected = theirs.forward_inference(batch(theirs))[Columns.ACTION_DIST_INPUTS]
    found = ours.forward_inference(batch(ours))[Columns.ACTION_DIST_INPUTS]
    if found.shape != expected.shape or not torch.allclose(found, expected, rtol=TOLERANCE, atol=TOLERANCE):
        raise ValueError(f"{module_id!r} would not act as it does in RLlib, so nothing was written.")
