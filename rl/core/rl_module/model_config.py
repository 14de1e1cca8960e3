"""The options of the default module."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from rl import foreign_names
from rl.errors import suggest

ACTIVATIONS = ("tanh", "relu", "elu", "gelu", "silu", "swish", "linear")


@dataclass(frozen=True, kw_only=True)
class DefaultModelConfig:
    """`model_config` for the default module. A dict with these keys does the same. See docs/models.md."""

    fcnet_hiddens: Sequence[int] = (64, 64)
    fcnet_activation: str = "tanh"
    fcnet_use_layernorm: bool = False
    head_fcnet_hiddens: Sequence[int] = ()
    head_fcnet_activation: str = "relu"
    conv_filters: Sequence[Sequence[Any]] | None = None
    conv_activation: str = "relu"
    channels_first: bool | None = None
    vf_share_layers: bool | None = None
    free_log_std: bool = True
    initial_log_std: float = 0.0
    use_lstm: bool = False
    lstm_cell_size: int = 64
    max_seq_len: int = 20
    centralized_critic: bool = False
    shared_encoder: str | None = None
    vf_fcnet_hiddens: Sequence[int] | None = None
    residual_channels: Sequence[int] = ()
    token_embedding_size: int | None = None
    encoder: Callable[..., Any] | None = None
    legacy_encoder: bool = False

    def __new__(cls, **given: Any) -> Self:
        config = super().__new__(cls)
        vars(config)["_given"] = given.keys() & {"fcnet_hiddens", "fcnet_activation"}
        return config

    def for_critic(self) -> Self:
        """These options, with the critic's layer sizes as `fcnet_hiddens`."""
        return self if self.vf_fcnet_hiddens is None else replace(self, fcnet_hiddens=self.vf_fcnet_hiddens)

    def for_state(self) -> Self:
        """These options for an encoder of the env's state alone, without an MLP or what describes the observation."""
        unset = {"channels_first": None, "encoder": None, "residual_channels": (), "token_embedding_size": None}
        return replace(self, fcnet_hiddens=(), **unset)  # type: ignore[arg-type]

    def changed(self) -> dict[str, Any]:
        """The options that differ from the defaults, or were given and have other defaults in DQN and SAC."""
        own = vars(self)
        return {f.name: own[f.name] for f in fields(self) if own[f.name] != f.default or f.name in own["_given"]}


def off_policy_model_config(
    options: Mapping[str, Any], hiddens: Sequence[int], own_keys: Collection[str], allow_other_keys: bool
) -> DefaultModelConfig:
    """The options of DQN's or SAC's module, which reads `own_keys` itself."""
    shared = {name: value for name, value in options.items() if name not in own_keys}
    config = parse_model_config({"fcnet_hiddens": hiddens, "fcnet_activation": "relu", **shared}, allow_other_keys)
    for name in ("vf_share_layers", "free_log_std", "initial_log_std", "centralized_critic"):
        if name in config.changed() and not allow_other_keys:
            raise ValueError(f"model_config's {name} does not apply to DQN's and SAC's modules. Drop it.")
    return config


def parse_model_config(options: Mapping[str, Any], allow_other_keys: bool) -> DefaultModelConfig:
    known = [field.name for field in fields(DefaultModelConfig)]
    for name in options:
        if name not in known and not allow_other_keys:
            hint = foreign_names.hint_for(name) or suggest(name, known, "Options")
            raise ValueError(f"model_config has no option {name!r}.{hint}")
    given = {name: value for name, value in options.items() if name in known}
    if allow_other_keys and not callable(given.get("encoder")):  # A subclass may read a key of that name itself.
        given.pop("encoder", None)
    config = DefaultModelConfig(**given)

    def require(name: str, holds: bool, wanted: str) -> None:
        if not holds:
            raise ValueError(f"model_config's {name} is {getattr(config, name)!r}. Give {wanted}.")

    for name in ("fcnet_hiddens", "head_fcnet_hiddens", "residual_channels"):
        require(name, _are_sizes(getattr(config, name)), "a list of layer sizes, such as [64, 64]")
    if config.vf_fcnet_hiddens is not None:
        require("vf_fcnet_hiddens", _are_sizes(config.vf_fcnet_hiddens), "a list of layer sizes, such as [256, 256]")
        require("vf_share_layers", not config.vf_share_layers, "False, since vf_fcnet_hiddens gives the critic its own")
    if config.token_embedding_size is not None:
        require("token_embedding_size", _are_sizes([config.token_embedding_size]), "a whole number of at least 1")
    if config.encoder is not None:
        require("encoder", callable(config.encoder), "an nn.Module, or a class that takes the observation space")
        for name in "conv_filters", "residual_channels", "token_embedding_size":
            require(name, not getattr(config, name), "none beside an encoder of your own, which replaces those layers")
    if config.residual_channels:
        require("conv_filters", config.conv_filters is None, "either it or residual_channels")
    for name in ("fcnet_activation", "head_fcnet_activation", "conv_activation"):
        require(name, getattr(config, name) in ACTIVATIONS, f"one of {', '.join(ACTIVATIONS)}")
    for name in ("lstm_cell_size", "max_seq_len"):
        require(name, _are_sizes([getattr(config, name)]), "a whole number of at least 1")
    for name in (
        "fcnet_use_layernorm",
        "channels_first",
        "vf_share_layers",
        "free_log_std",
        "use_lstm",
        "centralized_critic",
        "legacy_encoder",
    ):
        require(name, getattr(config, name) in (True, False, None), "True or False")
    require("initial_log_std", isinstance(config.initial_log_std, int | float), "a number, such as -0.5")
    if config.initial_log_std:
        require("free_log_std", config.free_log_std, "True, or drop initial_log_std")
    if "lstm_cell_size" in config.changed() and not allow_other_keys:
        require("use_lstm", config.use_lstm, "True, or drop lstm_cell_size")
    filters = config.conv_filters
    require(
        "conv_filters",
        filters is None or (isinstance(filters, list | tuple) and all(map(_is_filter, filters))),
        "a list of [channels, kernel, stride], each optionally followed by 'same' or 'valid'",
    )
    require(
        "vf_share_layers",
        not (config.vf_share_layers and config.centralized_critic),
        "False with centralized_critic, since that critic sees more than the policy may",
    )
    return config


def _are_sizes(values: Any) -> bool:
    return isinstance(values, list | tuple) and all(
        isinstance(value, int | np.integer) and value > 0 for value in values
    )


def _is_filter(layer: Any) -> bool:
    if not isinstance(layer, list | tuple) or len(layer) < 3 or list(layer[3:]) not in ([], ["same"], ["valid"]):
        return False
    return all(_are_sizes(part) or _are_sizes([part]) for part in layer[:3])
