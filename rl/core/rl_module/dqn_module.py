"""DQN's module, whose `action_dist_inputs` are action values."""

from collections.abc import Callable
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor

from rl.core.rl_module.action_heads import EpsilonGreedyHead
from rl.core.rl_module.layers import Encoder, mlp
from rl.core.rl_module.model_config import off_policy_model_config
from rl.core.rl_module.numpy_forward import numpy_twin
from rl.core.rl_module.rl_module import Columnar, RLModule
from rl.core.rl_module.trunk import initial_state, lstm_after, run_trunk
from rl.data.columns import Columns
from rl.data.tree import Tree


class DQNModule(RLModule):
    """`encoder`, an optional `lstm`, the head `af` and, if it is dueling, the head `vf`.

    A subclass may replace `setup` and `_forward`. The buffer `epsilon` reaches the runners with the weights.
    """

    epsilon: Tensor

    def __init__(self, *, action_space: spaces.Space, **kwargs: Any) -> None:
        if not isinstance(action_space, spaces.Discrete):
            raise ValueError(
                f"DQN needs Discrete actions, not {action_space}. Use SAC for a Box, and PPO for the rest."
            )
        super().__init__(action_space=action_space, **kwargs)
        self.register_buffer("epsilon", torch.zeros(()))
        self.action_head = EpsilonGreedyHead(action_space, self.epsilon)

    def setup(self) -> None:
        config = off_policy_model_config(self.model_config, (128, 128), ["dueling"], type(self) is not DQNModule)
        self.encoder = Encoder(self.observation_space, config)
        self.lstm, size = lstm_after(self.encoder, config)
        head = size, config.head_fcnet_hiddens, config.head_fcnet_activation
        self.af = mlp(*head, self.action_head.size, gain=0.01)
        self.vf = mlp(*head, 1, gain=0.01) if self.model_config.get("dueling", True) else None

    def get_initial_state(self) -> Tree:
        return initial_state(getattr(self, "lstm", None))

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        """Moving to a device replaces the buffer that the head reads."""
        super()._apply(*args, **kwargs)
        if "epsilon" in self._buffers:
            self.action_head = EpsilonGreedyHead(self.action_space, self.epsilon)  # type: ignore[arg-type]
        return self

    def _forward(self, batch: Columnar, **kwargs: Any) -> Columnar:
        features, state = run_trunk(self.encoder, self.lstm, batch)
        values = self.af(features)
        if self.vf is not None:
            values = _dueling(values, self.vf(features))
        return {Columns.ACTION_DIST_INPUTS: values, **({Columns.STATE_OUT: state} if state else {})}

    def numpy_forward(self) -> Callable[[Columnar], Columnar] | None:
        if not self.acts_like(DQNModule):
            return None
        return numpy_twin(self, [self.af]) if self.vf is None else numpy_twin(self, [self.af, self.vf], _dueling)


def _dueling(advantages: Any, values: Any) -> Any:
    """Wang et al. 2016, eq. 9."""
    return advantages + (values - advantages.mean(-1, keepdims=True))
