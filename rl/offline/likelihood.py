"""How likely a module is to take recorded actions."""

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rl.core.learner.minibatches import DeviceBatch
from rl.core.rl_module.actor import Actor
from rl.core.rl_module.distributions import DiagGaussian
from rl.core.rl_module.rl_module import Columnar
from rl.data.batch import Batch
from rl.data.columns import Columns
from rl.data.tensors import to_torch
from rl.env.spaces import bounded

ON_A_BOUND = 1e-6


def has_likelihoods(actor: Actor) -> bool:
    """Whether `log_probs` can be exact. Noise in the weights, or a Box among other spaces, is beyond it."""
    module = actor.module
    is_plain = isinstance(module.action_space, spaces.Box) or not module.action_head.log_stds
    return is_plain and any(True for _ in module.parameters()) and not getattr(module, "noise_size", 0)


class NoDistribution(ValueError):
    """A module gives its actions without their distribution."""


def distribution_inputs(actor: Actor, batch: Batch, explore: bool) -> np.ndarray:
    module = actor.module

    def forward(columns: Columnar) -> Tensor:
        output = module.forward_exploration(columns) if explore else module.forward_inference(columns)
        if Columns.ACTION_DIST_INPUTS not in output:
            raise NoDistribution(f"{type(module).__name__} must return action_dist_inputs to be judged on data.")
        return output[Columns.ACTION_DIST_INPUTS]

    return DeviceBatch(batch, module, torch.device("cpu")).per_row(forward)


@torch.no_grad()
def log_probs(actor: Actor, logits: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Of a batch's actions when the module samples, as densities in the env's own units for a Box.

    An entry that was clipped to its bound has the chance of all that lies beyond.
    """
    policy = actor.module.get_exploration_action_dist_cls().from_logits(to_torch(logits))
    space, blueprint = actor.module.action_space, actor.blueprint
    if not actor.module.action_head.log_stds:
        return policy.logp(to_torch(actions)).numpy()
    assert isinstance(space, spaces.Box)
    is_scaled = (bounded(space) & (space.high > space.low) & blueprint.normalize_actions).ravel()
    low, high = space.low.ravel(), space.high.ravel()
    log_radius = to_torch(np.log(np.where(is_scaled, high / 2 - low / 2, 1)))
    if type(policy) is not DiagGaussian:
        return (policy.logp(to_torch(actions)) - log_radius.sum()).numpy()
    own = to_torch(actions).reshape(policy.mean.shape)
    terms = torch.distributions.Normal(policy.mean, policy.std).log_prob(own) - log_radius
    if blueprint.normalize_actions or blueprint.clip_actions:
        lowest, highest = to_torch((np.where(is_scaled, -1.0, low), np.where(is_scaled, 1.0, high)))
        z = (own - policy.mean) / policy.std
        terms = torch.where(own <= lowest + ON_A_BOUND, torch.special.log_ndtr(z), terms)
        terms = torch.where(own >= highest - ON_A_BOUND, torch.special.log_ndtr(-z), terms)
    return terms.sum(-1).numpy()
