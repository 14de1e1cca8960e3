"""TD3: its module, its losses and its settings. It uses only what is public, so it can be a model for your own."""

import math
from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl.algorithms.common.off_policy import OffPolicyAlgorithm
from rl.algorithms.common.q_policy import QPolicyConfig, QPolicyLearner, QPolicyTraining
from rl.config import Section, Setting, section, setter
from rl.config.types import NonNegativeFloat, Schedule
from rl.core.rl_module.q_policy_module import QPolicyModule
from rl.data.columns import Columns
from rl.ops.losses import masked_mean
from rl.ops.schedules import value_at


class TD3Module(QPolicyModule):
    """Its `log_std` is not learned: it is the exploration's noise, which reaches the runners with the weights."""

    own_options = ()

    def setup(self) -> None:
        super().setup()
        if self.log_std is None:
            raise ValueError(f"TD3 needs a Box of actions, not {self.action_space}. Use DQN or SAC, or offline, IQL.")
        self.log_std.requires_grad = False


class TD3Learner(QPolicyLearner):
    """The critics follow the lower target value of a smoothed action, and the policy climbs the first critic."""

    module_class = TD3Module

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: dict, fwd_out: dict) -> Tensor:
        module: Any = self.module[module_id]
        target, features = self.target(module_id).module, module.critic_features(batch, fwd_out[Columns.EMBEDDINGS])
        with torch.no_grad():
            then = target.forward_train(batch[Columns.NEXT])
            noise = (config.target_noise * batch[Columns.NOISE]).clamp(
                -config.target_noise_clip, config.target_noise_clip
            )
            next_actions = (then[Columns.ACTION_DIST_INPUTS].chunk(2, -1)[0] + noise).clamp(-1, 1)
            next_features = target.critic_features(batch[Columns.NEXT], then[Columns.EMBEDDINGS])
            next_values = reduce(torch.minimum, target.q_values(next_features, next_actions))
        predictions = module.q_values(features, batch[Columns.ACTIONS].clamp(-1, 1))  # As the env got them.
        losses = self.critic_losses(module_id, batch, dict(zip(("qf_loss", "qf_twin_loss"), predictions)), next_values)

        actions = fwd_out[Columns.ACTION_DIST_INPUTS].chunk(2, -1)[0]
        with self.frozen_critics(module_id):
            policy_loss = self.policy_loss(config, batch, actions, module.q_values(features.detach(), actions)[0])
        if self.is_last_minibatch:
            self.metrics.log_value((module_id, "policy_loss"), policy_loss, window=1)
        return sum(losses, policy_loss)

    def policy_loss(self, config: Any, batch: dict, actions: Tensor, values: Tensor) -> Tensor:
        """Given the policy's `actions`, and the first critic's `values` of them."""
        return -masked_mean(values, batch.get(Columns.LOSS_MASK))

    def target_parameters(self, module: Any) -> Iterable[Tensor]:
        return module.parameters()

    def draw_noise(self, module_id: str, rows: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return rng.standard_normal((*rows, self.module[module_id].action_head.size // 2), np.float32)

    def configure_optimizers_for_module(self, module_id: str, config: Any) -> None:
        super().configure_optimizers_for_module(module_id, config)
        self._set_noise(module_id)

    def after_gradient_based_update(self, *, timesteps: dict[str, int]) -> None:
        super().after_gradient_based_update(timesteps=timesteps)
        for module_id in self.updated:
            self._set_noise(module_id)

    def _set_noise(self, module_id: str) -> None:
        noise = value_at(self.module_configs[module_id].exploration_noise, self.timestep)
        self.module[module_id].get_parameter("log_std").fill_(math.log(max(noise, 1e-9)))


# fmt: off
@section("training")
class TD3Noise(Section):
    """The noise on TD3's actions, which lie in [-1, 1]."""

    exploration_noise: Setting[Schedule] = Setting([[0, 1.0], [5000, 0.1]],
        "The standard deviation of the Gaussian exploration noise on actions, which lie in [-1, 1], or its schedule "
        "over env steps.")
    target_noise: Setting[NonNegativeFloat] = Setting(0.2,
        "The standard deviation of the noise on the next action in the critics' targets (target policy smoothing).")
    target_noise_clip: Setting[NonNegativeFloat] = Setting(0.5,
        "The limit on the noise of target policy smoothing, `target_noise`, which is clipped to ± this.")


@section("training")
class TD3Training(QPolicyTraining, TD3Noise):
    """TD3's hyper-parameters."""
# fmt: on


class TD3Config(QPolicyConfig, TD3Training):
    """TD3's settings."""

    default_algo = "TD3"
    default_learner_class = TD3Learner
    default_module_class = TD3Module
    training = setter(TD3Training)

    policy_delay = 2


class TD3(OffPolicyAlgorithm):
    """Learn a deterministic policy for continuous actions from a replay."""

    config_class = TD3Config
