"""SAC's module: a policy, its critics and its temperature."""

import numpy as np
import torch
from torch import Tensor, nn

from rl.core.rl_module.action_heads import SquashedGaussianHead
from rl.core.rl_module.q_policy_module import QPolicyModule
from rl.core.rl_module.value_layers import Standardize
from rl.data.batch import Batch
from rl.data.columns import Columns


class SACModule(QPolicyModule):
    """In a Box, `pi` gives the means and log deviations of a Gaussian, whose samples go through a tanh.

    With the option `predicts_dynamics`, the critics also predict how an action changes the flat observation.
    """

    own_options = ("initial_alpha", "predicts_dynamics")
    computes_log_std = True
    # The linear layers of those predictions, by critic. They read the critic's last hidden layer.
    dynamics: nn.ModuleList | None

    def setup(self) -> None:
        super().setup()
        if not self.is_discrete:
            self.action_head = SquashedGaussianHead(self.action_space)  # type: ignore[arg-type]
        self.log_alpha = nn.Parameter(torch.tensor(float(self.model_config.get("initial_alpha", 1))).log())
        self.dynamics = None
        if self.model_config.get("predicts_dynamics"):
            if self.is_discrete or list(self.encoder.parameters()):
                raise ValueError(
                    "dynamics_loss_coeff is for continuous actions and flat observations, without an LSTM. Set it to 0."
                )
            widths = [critic[-1].in_features for critic in self._critics()]
            self.dynamics = nn.ModuleList(nn.Linear(width, self.encoder.size) for width in widths)
            self.change_scaler = Standardize(self.encoder.size)

    def note_changes(self, batch: Batch) -> np.ndarray:
        """By row, the next flat observation less its own. They are added to the statistics of `change_scaler`."""
        rows = self._flat(batch[Columns.OBS])
        following = np.roll(rows, -1, 0)
        following[batch.ends] = self._flat(batch.last[Columns.OBS]) if batch.last else rows[batch.ends]
        self.change_scaler.add(changes := following - rows)
        return changes

    def outputs_and_changes(self, features: Tensor, actions: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """`critic_outputs`, and from the same pass the standardised change that each critic predicts."""
        assert self.dynamics is not None
        inputs = self._joined(features, actions)
        hidden = [critic[:-1](inputs) for critic in self._critics()]
        outputs = [critic[-1](own).squeeze(-1) for critic, own in zip(self._critics(), hidden)]
        return outputs, [layer(own) for layer, own in zip(self.dynamics, hidden)]
