"""SAC's module: a policy, its critics and its temperature."""

import torch
from torch import nn

from rl.core.rl_module.action_heads import SquashedGaussianHead
from rl.core.rl_module.q_policy_module import QPolicyModule


class SACModule(QPolicyModule):
    """In a Box, `pi` gives the means and log deviations of a Gaussian, whose samples go through a tanh."""

    own_options = ("initial_alpha",)
    computes_log_std = True

    def setup(self) -> None:
        super().setup()
        if not self.is_discrete:
            self.action_head = SquashedGaussianHead(self.action_space)  # type: ignore[arg-type]
        self.log_alpha = nn.Parameter(torch.tensor(float(self.model_config.get("initial_alpha", 1))).log())
