"""A module's acting pass, from arrays to arrays."""

from collections.abc import Callable

import numpy as np
import torch

from rl.core.rl_module.action_heads import ActionHead
from rl.core.rl_module.numpy_forward import Twin
from rl.core.rl_module.rl_module import Columnar, RLModule, with_time_axis
from rl.data import tree
from rl.data.columns import Columns
from rl.data.tensors import to_numpy, to_torch


def acting_pass(
    module: RLModule, explore: bool, device: torch.device, previous: object = None
) -> Callable[[Columnar], Columnar]:
    """The module's NumPy twin if it has one that fits, or else its own forward pass on `device`.

    `previous` is what an earlier call gave for this module and device. A twin that still fits is not built again.
    """
    dist_cls = module.get_exploration_action_dist_cls() if explore else module.get_inference_action_dist_cls()
    if isinstance(dist_cls, ActionHead):
        if isinstance(previous, Twin) and not previous.structure.has_changed():
            return previous
        if device.type == "cpu" and (fast := module.numpy_forward()):
            return fast
    name, is_sequence = type(module).__name__, module.is_sequence()

    def forward(inputs: Columnar) -> Columnar:
        batch = to_torch(with_time_axis(inputs) if is_sequence else inputs, device)
        output = dict(module.forward_exploration(batch) if explore else module.forward_inference(batch))
        output.pop(Columns.EMBEDDINGS, None)
        if Columns.STATE_IN in inputs and Columns.STATE_OUT not in output:
            raise ValueError(f"{name} has an initial state, so its forward pass must return 'state_out'.")
        if is_sequence:
            output = {k: v if k == Columns.STATE_OUT else tree.take(v, np.s_[:, 0]) for k, v in output.items()}
        if Columns.ACTIONS not in output:
            logits = output.get(Columns.ACTION_DIST_INPUTS)
            if logits is None:
                raise ValueError(f"{name}'s forward pass must return 'action_dist_inputs' or 'actions'.")
            if dist_cls is not module.action_head:
                with torch.no_grad():
                    distribution = dist_cls.from_logits(logits)
                    output[Columns.ACTIONS] = distribution.sample() if explore else distribution.mode()
            elif logits.shape[1:] != (module.action_head.size,):
                raise ValueError(
                    f"{name} returned action_dist_inputs of shape {tuple(logits.shape)}, but "
                    f"{module.action_space} needs {module.action_head.size} per row: see self.action_head.size."
                )
        return tree.tree_map(np.copy, to_numpy(output))  # An output may be a view of a weight.

    return forward
