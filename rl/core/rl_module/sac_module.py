"""SAC's module: a policy, its critics and its temperature."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from rl.core.rl_module.action_heads import SquashedGaussianHead
from rl.core.rl_module.layers import Encoder, mlp
from rl.core.rl_module.model_config import off_policy_model_config
from rl.core.rl_module.numpy_forward import numpy_twin
from rl.core.rl_module.rl_module import Columnar, RLModule
from rl.core.rl_module.trunk import initial_state, lstm_after, run_trunk
from rl.data.columns import Columns
from rl.data.tree import Tree


class SACModule(RLModule):
    """The MLPs `pi`, `qf` and `qf_twin`, on the features of one `encoder` and an optional `lstm`.

    Only the critics train the features (Yarats et al. 2019). Without images or an LSTM those are just the flat
    observation, and the three networks share nothing. A subclass may replace any of them after `super().setup()`.
    """

    training_passes = ("forward_train", "q_values")

    def setup(self) -> None:
        space = self.action_space
        self.is_discrete = isinstance(space, spaces.Discrete)
        if isinstance(space, spaces.Box) and space.low.dtype.kind == "f" and space.is_bounded():
            self.action_head = SquashedGaussianHead(space)
        elif not self.is_discrete:
            raise ValueError(
                f"SAC needs Discrete actions or a bounded Box of floats, not {space}. Bound it, or use PPO."
            )
        own_keys = ["twin_q", "initial_alpha"]
        config = off_policy_model_config(self.model_config, (256, 256), own_keys, type(self) is not SACModule)
        trunk = replace(config, fcnet_hiddens=config.fcnet_hiddens[:1] if config.use_lstm else ())
        self.encoder = Encoder(self.observation_space, trunk)
        if config.shared_encoder and not list(self.encoder.parameters()):
            raise ValueError("SAC's encoder has no weights without images or an LSTM. Drop shared_encoder.")
        self.lstm, size = lstm_after(self.encoder, config)

        def network(inputs: int, outputs: int, gain: float) -> nn.Sequential:
            body = mlp(inputs, config.fcnet_hiddens, config.fcnet_activation)
            width = [inputs, *config.fcnet_hiddens][-1]
            return body + mlp(width, config.head_fcnet_hiddens, config.head_fcnet_activation, outputs, gain)

        count = self.action_head.size
        critic = (size, count, 1.0) if self.is_discrete else (size + count // 2, 1, 1.0)
        self.pi, self.qf = network(size, count, 0.01), network(*critic)
        self.qf_twin = network(*critic) if self.model_config.get("twin_q", True) else None
        self.log_alpha = nn.Parameter(torch.tensor(float(self.model_config.get("initial_alpha", 1))).log())

    def get_initial_state(self) -> Tree:
        return initial_state(self.lstm)

    def features(self, batch: Columnar) -> tuple[Tensor, dict[str, Tensor]]:
        """What the policy and the critics see of each row, and any recurrent state after it."""
        return run_trunk(self.encoder, self.lstm, batch)

    def q_values(self, features: Tensor, actions: Tensor | None = None) -> list[Tensor]:
        """By critic, the value of each row's action. For discrete actions, None gives the values of all."""
        critics = [self.qf] if self.qf_twin is None else [self.qf, self.qf_twin]
        if actions is None:
            return [critic(features) for critic in critics]
        if self.is_discrete:
            return [critic(features).gather(-1, actions.long()[..., None]).squeeze(-1) for critic in critics]
        inputs = torch.cat([features, actions.reshape(*features.shape[:-1], -1)], -1)
        return [critic(inputs).squeeze(-1) for critic in critics]

    def _forward(self, batch: Columnar, **kwargs: Any) -> Columnar:
        features, state = self.features(batch)
        output = {Columns.ACTION_DIST_INPUTS: self.pi(features.detach()), Columns.EMBEDDINGS: features}
        return {**output, Columns.STATE_OUT: state} if state else output

    def numpy_forward(self) -> Callable[[Columnar], Columnar] | None:
        return numpy_twin(self, [self.pi]) if self.acts_like(SACModule, "features") else None
