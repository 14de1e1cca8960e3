"""The default actor-critic, with a value for each player."""

from typing import Any

import torch
from torch import Tensor

from rl.core.rl_module.default_module import DefaultRLModule
from rl.core.rl_module.layers import mlp
from rl.core.rl_module.model_config import parse_model_config
from rl.core.rl_module.rl_module import Columnar

# The config puts these into `model_config` where the game calls for them.
NUM_VALUES, VALUE_SCALE = "num_values", "value_scale"


class AlphaZeroModule(DefaultRLModule):
    """Where the mover's value does not settle the others', the head `others_vf` predicts those."""

    def setup(self) -> None:
        shared = {name: value for name, value in self.model_config.items() if name not in (NUM_VALUES, VALUE_SCALE)}
        config = parse_model_config(shared, allow_other_keys=type(self) is not AlphaZeroModule)
        self.model_config.setdefault("vf_share_layers", True)
        super().setup()
        self._scale, others = self.model_config.get(VALUE_SCALE, 1.0), self.model_config.get(NUM_VALUES, 1) - 1
        size = self.encoder.size
        self.others_vf = mlp(size, config.head_fcnet_hiddens, config.head_fcnet_activation, others) if others else None

    def compute_values(self, batch: Columnar, embeddings: Any = None) -> Tensor:
        return super().compute_values(batch, embeddings) * self._scale

    def compute_player_values(self, batch: Columnar, embeddings: Any = None) -> Tensor:
        """`[N, 1]` with the mover's value, or `[N, players]` with the mover's first and the others' in turn."""
        own = self.compute_values(batch, embeddings).unsqueeze(-1)
        if self.others_vf is None:
            return own
        features = self.encoder(batch["obs"]) if embeddings is None else embeddings
        return torch.cat([own, self.others_vf(features) * self._scale], -1)
