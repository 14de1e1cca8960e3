"""What the built-in modules share: an encoder, followed by an optional LSTM."""

import numpy as np
import torch
from torch import Tensor, nn

from rl.core.rl_module.layers import Encoder
from rl.core.rl_module.model_config import DefaultModelConfig
from rl.core.rl_module.rl_module import Columnar
from rl.data.columns import Columns


def lstm_after(encoder: Encoder, config: DefaultModelConfig) -> tuple[nn.LSTM | None, int]:
    """The LSTM, if the config asks for one, and the size of the trunk's features."""
    if not config.use_lstm:
        return None, encoder.size
    return nn.LSTM(encoder.size, config.lstm_cell_size, batch_first=True), config.lstm_cell_size


def initial_state(lstm: nn.LSTM | None, prefix: str = "") -> dict[str, np.ndarray]:
    return {prefix + part: np.zeros(lstm.hidden_size, np.float32) for part in "hc"} if lstm else {}


def run_trunk(
    encoder: nn.Module, lstm: nn.LSTM | None, batch: Columnar, prefix: str = ""
) -> tuple[Tensor, dict[str, Tensor]]:
    """The features, and the LSTM's next state, whose keys start with `prefix`."""
    features = encoder(batch[Columns.OBS])
    if lstm is None:
        return features, {}
    state = batch[Columns.STATE_IN]
    before = state[prefix + "h"][None], state[prefix + "c"][None]
    if features.is_cuda and torch.is_autocast_enabled("cuda"):
        with torch.autocast("cuda", enabled=False):  # cuDNN's would take float16, whose gradients underflow.
            features, (h, c) = lstm(features.float(), before)
    else:
        features, (h, c) = lstm(features, before)
    return features, {prefix + "h": h[0], prefix + "c": c[0]}
