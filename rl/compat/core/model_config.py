"""The options of RLlib's default modules."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from rl.core import rl_module as core


@dataclass
class DefaultModelConfig:
    """RLlib's options and defaults. Giving one sets them all, `vf_share_layers=True` included."""

    fcnet_hiddens: Sequence[int] = field(default_factory=lambda: [256, 256])
    fcnet_activation: Any = "tanh"
    fcnet_kernel_initializer: Any = None
    fcnet_kernel_initializer_kwargs: dict | None = None
    fcnet_bias_initializer: Any = None
    fcnet_bias_initializer_kwargs: dict | None = None
    fcnet_use_layernorm: bool = False
    conv_filters: Sequence[Sequence[Any]] | None = None
    conv_activation: Any = "relu"
    conv_kernel_initializer: Any = None
    conv_kernel_initializer_kwargs: dict | None = None
    conv_bias_initializer: Any = None
    conv_bias_initializer_kwargs: dict | None = None
    head_fcnet_hiddens: Sequence[int] = field(default_factory=list)
    head_fcnet_activation: Any = "relu"
    head_fcnet_kernel_initializer: Any = None
    head_fcnet_kernel_initializer_kwargs: dict | None = None
    head_fcnet_bias_initializer: Any = None
    head_fcnet_bias_initializer_kwargs: dict | None = None
    head_fcnet_use_layernorm: bool = False
    free_log_std: bool = False
    log_std_clip_param: float = 20.0
    vf_share_layers: bool = True
    use_lstm: bool = False
    max_seq_len: int = 20
    lstm_cell_size: int = 256
    lstm_use_prev_action: bool = False
    lstm_use_prev_reward: bool = False
    lstm_kernel_initializer: Any = None
    lstm_kernel_initializer_kwargs: dict | None = None
    lstm_bias_initializer: Any = None
    lstm_bias_initializer_kwargs: dict | None = None
    fusionnet_hiddens: Sequence[int] = field(default_factory=lambda: [256, 256])
    fusionnet_activation: Any = "tanh"
    fusionnet_kernel_initializer: Any = None
    fusionnet_kernel_initializer_kwargs: dict | None = None
    fusionnet_bias_initializer: Any = None
    fusionnet_bias_initializer_kwargs: dict | None = None


def as_options(model_config: Any) -> Any:
    """A `DefaultModelConfig`, RLlib's or ours, as a dict."""
    if isinstance(model_config, core.DefaultModelConfig):
        return model_config.changed()
    return dict(vars(model_config)) if isinstance(model_config, DefaultModelConfig) else model_config
