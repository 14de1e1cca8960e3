"""The options of RLlib's default modules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rl.compat import spellings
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

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(DefaultModelConfig()) | state)  # An older RLlib pickled fewer options.


def as_options(model_config: Any) -> Any:
    """A `DefaultModelConfig`, RLlib's or ours, as a dict."""
    if isinstance(model_config, core.DefaultModelConfig):
        return model_config.changed()
    return dict(vars(model_config)) if isinstance(model_config, DefaultModelConfig) else model_config


MODEL_DEFAULTS: dict[str, Any] = {
    "fcnet_hiddens": [256, 256],
    "fcnet_activation": "tanh",
    "conv_filters": None,
    "conv_activation": "relu",
    "post_fcnet_hiddens": [],
    "post_fcnet_activation": "relu",
    "free_log_std": False,
    "no_final_linear": False,
    "vf_share_layers": True,
    "use_lstm": False,
    "max_seq_len": 20,
    "lstm_cell_size": 256,
    "lstm_use_prev_action": False,
    "lstm_use_prev_reward": False,
    "use_attention": False,
    "framestack": True,
    "dim": 84,
    "grayscale": False,
    "zero_mean": True,
    "custom_model": None,
    "custom_model_config": {},
    "custom_action_dist": None,
    "custom_preprocessor": None,
    "_time_major": False,
    "_disable_preprocessor_api": False,
    "_disable_action_flattening": False,
}


def options_of_old_model(model: Mapping[str, Any], setting: str = "model") -> dict[str, Any]:
    """The options in `training(model=...)` that the default modules read, under their present names."""
    options = {}
    for old, value in ({} if spellings.is_search_space(model) else model).items():
        spellings.require_supported(old, value)
        name = old.replace("post_fcnet", "head_fcnet").replace("weights_initializer", "kernel_initializer")
        if (
            name := name.replace("initializer_config", "initializer_kwargs")
        ) in DefaultModelConfig.__dataclass_fields__:
            options[name] = value
        elif not (model.get("custom_model") or old in (*spellings.REFUSED, "dim") or value == MODEL_DEFAULTS.get(old)):
            spellings.no_effect(f"{setting}[{old!r}]", "DefaultModelConfig has no such option")
    return options
