"""A policy with critics of its actions: the module of SAC, TD3 and the offline algorithms."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rl.core.rl_module.layers import Encoder, mlp
from rl.core.rl_module.model_config import off_policy_model_config
from rl.core.rl_module.numpy_forward import numpy_twin
from rl.core.rl_module.rl_module import Columnar, RLModule
from rl.core.rl_module.trunk import initial_state, lstm_after, run_trunk
from rl.core.rl_module.value_layers import Standardize, atoms_of, residual_network
from rl.data.columns import Columns
from rl.data.tensors import to_numpy, to_torch
from rl.data.tree import Tree
from rl.env.spaces import bounded
from rl.ops.values import expected, of_actions

LOG_STD_RANGE = (-5.0, 2.0)
_OPTIONS = ("twin_q", "critic_blocks", "standardize_observations", "atoms", "centralized_critic")


class QPolicyModule(RLModule):
    """The networks `pi`, `qf` and `qf_twin`, on the features of one `encoder` and an optional `lstm`.

    Only the critics train the features (Yarats et al. 2019). Without images or an LSTM those are just the flat
    observation, and the three networks share nothing. A subclass may replace any of them after `super().setup()`.
    In a Box, `pi` gives the mean action, within [-1, 1], and the parameter `log_std` sets the noise around it.
    """

    training_passes = ("forward_train", "q_values")
    # The keys of `model_config` that a subclass reads. One that lists none may be given any.
    own_options: ClassVar[tuple[str, ...]] = ()
    # Whether `pi` gives all the inputs of the action head, and there is no `log_std`.
    computes_log_std: ClassVar[bool] = False
    atoms: Tensor | None

    def setup(self) -> None:
        space, options = self.action_space, self.model_config
        self.is_discrete = isinstance(space, spaces.Discrete)
        if not (
            self.is_discrete or (isinstance(space, spaces.Box) and space.low.dtype.kind == "f" and bounded(space).all())
        ):
            raise ValueError(
                f"{type(self).__name__} needs Discrete actions or a bounded Box of floats, not {space}. "
                "Bound it, or use PPO."
            )
        own_keys, takes_any = [*_OPTIONS, *self.own_options], "own_options" not in vars(type(self))
        config = self._config = off_policy_model_config(options, (256, 256), own_keys, takes_any)
        trunk = replace(config, fcnet_hiddens=config.fcnet_hiddens[:1] if config.use_lstm else ())
        self.encoder = Encoder(self.observation_space, trunk)
        has_weights = bool(list(self.encoder.parameters()))
        if config.shared_encoder and not has_weights:
            raise ValueError("This module's encoder has no weights without images or an LSTM. Drop shared_encoder.")
        if options.get("standardize_observations") and has_weights:
            raise ValueError("standardize_observations is for flat observations, without an LSTM. Set it to False.")
        self.scaler = Standardize(self.encoder.size) if options.get("standardize_observations") else None
        self.lstm, size = lstm_after(self.encoder, config)
        self.state_encoder = None
        if self.state_space is not None:
            self.state_encoder = Encoder(self.state_space, config.for_state())
        self.critic_size = size + (self.state_encoder.size if self.state_encoder else 0)
        self.register_buffer("atoms", atoms_of(options.get("atoms")), persistent=False)

        count = self.action_head.size
        self.action_size = count if self.is_discrete else count // 2
        is_free = not (self.is_discrete or self.computes_log_std)
        self.pi = self._mlp(size, self.action_size if is_free else count, 0.01, config)
        self.log_std = nn.Parameter(torch.zeros(self.action_size)) if is_free else None
        inputs, outputs = (0, count) if self.is_discrete else (self.action_size, 1)
        sizes = self.critic_size + inputs, outputs * (1 if self.atoms is None else len(self.atoms))
        self.qf = self.make_critic(*sizes)
        self.qf_twin = self.make_critic(*sizes) if options.get("twin_q", True) else None

    def make_critic(self, inputs: int, outputs: int) -> nn.Sequential:
        """A new network with the layers that the options give a critic."""
        config = self._config.for_critic()
        if blocks := self.model_config.get("critic_blocks"):
            return residual_network(inputs, [inputs, *config.fcnet_hiddens][-1], blocks, outputs)
        return self._mlp(inputs, outputs, 1.0, config)

    def get_initial_state(self) -> Tree:
        return initial_state(self.lstm)

    def note_observations(self, obs: Tree) -> None:
        """Add rows to the statistics of `standardize_observations`."""
        if (scaler := getattr(self, "scaler", None)) is not None:
            scaler.add(self._flat(obs))

    def features(self, batch: Columnar) -> tuple[Tensor, dict[str, Tensor]]:
        """What the policy and the critics see of each row, and any recurrent state after it."""
        features, state = run_trunk(self.encoder, self.lstm, batch)
        return features if self.scaler is None else self.scaler(features), state

    def critic_features(self, batch: Columnar, features: Tensor | None = None) -> Tensor:
        """All that the critics see: the batch's `features`, if they are at hand, and a centralised critic's state."""
        features = self.features(batch)[0] if features is None else features
        if self.state_space is None:
            return features
        return torch.cat([features, self.state_encoder(batch[Columns.ENV_STATE])], -1)  # type: ignore[misc]

    def q_values(self, features: Tensor, actions: Tensor | None = None) -> list[Tensor]:
        """By critic, the value of each row's action. For discrete actions, None gives the values of all."""
        outputs = self.critic_outputs(features, actions)
        return outputs if self.atoms is None else [expected(logits, self.atoms) for logits in outputs]

    def critic_outputs(self, features: Tensor, actions: Tensor | None = None) -> list[Tensor]:
        """The same or, if the critics have `atoms`, the logits of those, on a last axis."""
        critics = self._critics()
        if not self.is_discrete:
            assert actions is not None
            inputs = self._joined(features, actions)
            return [critic(inputs).squeeze(-1) for critic in critics]
        outputs = [critic(features) for critic in critics]
        if self.atoms is not None:
            outputs = [own.unflatten(-1, (self.action_size, -1)) for own in outputs]
        return outputs if actions is None else [of_actions(own, actions) for own in outputs]

    def _joined(self, features: Tensor, actions: Tensor) -> Tensor:
        return torch.cat([features, actions.reshape(*features.shape[:-1], -1)], -1)

    def _critics(self) -> list[Any]:
        return [self.qf] if self.qf_twin is None else [self.qf, self.qf_twin]

    def _flat(self, obs: Tree) -> np.ndarray:
        """Rows of observations as an encoder without weights gives them."""
        return to_numpy(self.encoder(to_torch(obs, next(self.parameters()).device)))

    def _forward(self, batch: Columnar, **kwargs: Any) -> Columnar:
        features, state = self.features(batch)
        logits = self.pi(features.detach())
        if self.log_std is not None:
            logits = torch.cat([logits.tanh(), self.log_std.clamp(*LOG_STD_RANGE).expand_as(logits)], -1)
        output = {Columns.ACTION_DIST_INPUTS: logits, Columns.EMBEDDINGS: features}
        return {**output, Columns.STATE_OUT: state} if state else output

    def numpy_forward(self) -> Callable[[Columnar], Columnar] | None:
        if not self.acts_like(QPolicyModule, "features") or self.scaler is not None:
            return None
        if self.log_std is None:
            return numpy_twin(self, [self.pi])
        log_std = self.log_std.detach().numpy()

        def finish(x: np.ndarray) -> np.ndarray:
            return np.concatenate([np.tanh(x), log_std.clip(*LOG_STD_RANGE)[None].repeat(len(x), 0)], 1)

        return numpy_twin(self, [self.pi], finish)

    @staticmethod
    def _mlp(inputs: int, outputs: int, gain: float, config: Any) -> nn.Sequential:
        body = mlp(inputs, config.fcnet_hiddens, config.fcnet_activation, layer_norm=config.fcnet_use_layernorm)
        for layer in body if config.fcnet_use_layernorm else ():
            if isinstance(layer, nn.Linear):  # With biases of 0, the norm would hide how large the input is.
                layer.reset_parameters()
        width = [inputs, *config.fcnet_hiddens][-1]
        return body + mlp(width, config.head_fcnet_hiddens, config.head_fcnet_activation, outputs, gain)
