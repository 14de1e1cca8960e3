"""The actor-critic that is used unless the config names another module."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rl.core.rl_module.layers import Encoder, mlp, wants_conv
from rl.core.rl_module.model_config import parse_model_config
from rl.core.rl_module.numpy_forward import numpy_twin, view
from rl.core.rl_module.rl_module import Columnar, RLModule
from rl.core.rl_module.trunk import initial_state, lstm_after, run_trunk
from rl.data.columns import Columns
from rl.data.tree import Tree
from rl.env.spaces import leaf_spaces

LOG_STD_LIMIT = 20.0


class DefaultRLModule(RLModule):
    """`encoder`, an optional `lstm` and the head `pi`; the head `vf` sits on those or on its own copies."""

    order: Tensor

    def setup(self) -> None:
        config = parse_model_config(self.model_config, allow_other_keys=type(self) is not DefaultRLModule)
        has_conv = any(wants_conv(leaf, config) for _, leaf in leaf_spaces(self.observation_space))
        if config.conv_filters and not has_conv:
            raise ValueError(
                f"model_config has conv_filters, but {self.observation_space} has no Box of 2 or 3 axes. Drop them."
            )
        shared = config.vf_share_layers
        if shared is None:  # Small critics learn best alone, and costly trunks are worth sharing.
            is_costly = has_conv or config.use_lstm or config.encoder is not None
            shared = is_costly and not config.centralized_critic and config.vf_fcnet_hiddens is None

        self.encoder = Encoder(self.observation_space, config)
        self.lstm, size = lstm_after(self.encoder, config)
        vf_size = size
        self.vf_encoder: Encoder | None = None
        self.vf_lstm: nn.LSTM | None = None
        if self.state_space is not None:
            seen = spaces.Tuple([self.observation_space, self.state_space])
            self.vf_encoder = Encoder(seen, replace(config.for_critic(), channels_first=None), observed=(0,))
            vf_size = self.vf_encoder.size
        elif not shared:
            self.vf_encoder = Encoder(self.observation_space, config.for_critic())
            self.vf_lstm, vf_size = lstm_after(self.vf_encoder, config)

        # Free log standard deviations are parameters, which `order` sorts in among the head's outputs.
        free = list(self.action_head.log_stds) if config.free_log_std else []
        computed = sorted(set(range(self.action_head.size)) - set(free))
        self.log_std = nn.Parameter(torch.full([len(free)], float(config.initial_log_std))) if free else None
        self.register_buffer("order", torch.from_numpy(np.argsort(computed + free)), persistent=False)
        limits = np.full(self.action_head.size, np.inf, np.float32)
        limits[list(self.action_head.log_stds)] = LOG_STD_LIMIT
        self.limits: Tensor | None
        self.register_buffer("limits", torch.from_numpy(limits) if limits.min() < np.inf else None, persistent=False)

        self.pi = mlp(size, config.head_fcnet_hiddens, config.head_fcnet_activation, len(computed), gain=0.01)
        self.vf = mlp(vf_size, config.head_fcnet_hiddens, config.head_fcnet_activation, 1)

    def get_initial_state(self) -> Tree:
        return initial_state(self.lstm) | initial_state(self.vf_lstm, "vf_")

    def _forward(self, batch: Columnar, **kwargs: Any) -> Columnar:
        features, state = run_trunk(self.encoder, self.lstm, batch)
        logits = self.pi(features)
        if (limits := self.limits) is not None:
            if self.log_std is not None:
                logits = torch.cat([logits, self.log_std.expand(*logits.shape[:-1], -1)], -1)
                logits = logits.index_select(-1, self.order)
            logits = logits.clamp(-limits, limits)
        output: Columnar = {Columns.ACTION_DIST_INPUTS: logits}
        if self.vf_encoder is None:
            output[Columns.EMBEDDINGS] = features
        elif self.vf_lstm is not None:
            output[Columns.EMBEDDINGS], vf_state = run_trunk(self.vf_encoder, self.vf_lstm, batch, "vf_")
            state |= vf_state
        if state:
            output[Columns.STATE_OUT] = state
        return output

    def compute_values(self, batch: Columnar, embeddings: Any = None) -> Tensor:
        if embeddings is None:
            if self.vf_encoder is None:
                embeddings, _ = run_trunk(self.encoder, self.lstm, batch)
            elif self.state_space is None:
                embeddings, _ = run_trunk(self.vf_encoder, self.vf_lstm, batch, "vf_")
            else:
                embeddings = self.vf_encoder((batch[Columns.OBS], batch[Columns.ENV_STATE]))
        return self.vf(embeddings).squeeze(-1)

    def numpy_forward(self) -> Callable[[Columnar], Columnar] | None:
        if self.vf_lstm is not None or not self.acts_like(DefaultRLModule):
            return None
        log_std, order, limits = map(view, (self.log_std, self.order, self.limits))
        in_order = bool((np.diff(order) > 0).all())

        def finish(x: np.ndarray) -> np.ndarray:
            if log_std is not None:
                computed, count = x, x.shape[1]
                x = np.empty((len(x), len(order)), x.dtype)
                x[:, :count], x[:, count:] = computed, log_std
                x = x if in_order else x.take(order, 1)
            return np.minimum(np.maximum(x, -limits), limits)

        return numpy_twin(self, [self.pi], None if limits is None else finish)
