"""The chance of each action, for a module with one discrete choice."""

import numpy as np
from gymnasium import spaces

from rl.core.rl_module.actor import Actor
from rl.core.rl_module.distributions import Categorical
from rl.core.rl_module.rl_module import Columnar, with_time_axis
from rl.data.columns import Columns
from rl.data.tensors import to_numpy, to_torch


def action_probabilities(actor: Actor, inputs: Columnar) -> np.ndarray:
    """`[N, actions]` in float64: the distribution that the module samples from when it explores."""
    module, space = actor.module, actor.blueprint.action_space
    if not isinstance(space, spaces.Discrete):
        raise ValueError(f"Action probabilities are for a Discrete action space, and this policy has {space}.")
    is_sequence = module.is_sequence()
    output = module.forward_exploration(to_torch(with_time_axis(inputs) if is_sequence else inputs, actor.device))
    logits = None if Columns.ACTIONS in output else output.get(Columns.ACTION_DIST_INPUTS)
    policy = None if logits is None else module.get_exploration_action_dist_cls().from_logits(logits)
    if not isinstance(policy, Categorical):
        raise ValueError(f"{type(module).__name__} chooses its actions itself, so it gives no probabilities.")
    return to_numpy(policy.logits.cpu().double().softmax(-1)).reshape(-1, int(space.n))
