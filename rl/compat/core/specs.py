"""RLlib's descriptions of modules."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from rl.compat.refusals import MODULE, refuse, refuse_stand_in
from rl.compat.spellings import require_supported, translated
from rl.core import rl_module as core
from rl.data.columns import DEFAULT_MODULE_ID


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


@dataclass
class RLModuleSpec(core.RLModuleSpec):
    """Its `observation_space` is the one after the connectors. Every copy of a module has all its layers."""

    inference_only: bool = False
    learner_only: bool = False
    catalog_class: Any = None
    load_state_path: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        self.model_config = as_options(self.model_config)

    def check(self) -> None:
        require_supported("learner_only", self.learner_only)
        refuse_stand_in(self.module_class)
        if (catalog := self.catalog_class) and catalog.__name__ != getattr(catalog, "stands_for", None):
            refuse(f"The catalog {catalog.__name__}", MODULE)  # An algorithm's own asks for nothing new.

    def options(self) -> dict[str, Any]:
        return dict(as_options(self.model_config) or {})

    def build(self) -> core.RLModule:
        from rl.compat.core.default_modules import DefaultPPOTorchRLModule

        self.check()
        module = core.RLModuleSpec.build(replace(self, module_class=self.module_class or DefaultPPOTorchRLModule))
        if self.load_state_path:
            module.restore_from_path(self.load_state_path)  # type: ignore[operator]
        return module

    def as_multi_rl_module_spec(self) -> "MultiRLModuleSpec":
        return MultiRLModuleSpec({DEFAULT_MODULE_ID: self})


class SingleAgentRLModuleSpec(RLModuleSpec):
    """The old name of `RLModuleSpec`."""

    def __init__(self, *args: Any, model_config_dict: Any = None, **kwargs: Any) -> None:
        translated("SingleAgentRLModuleSpec", "RLModuleSpec")
        super().__init__(*args, **{"model_config": model_config_dict, **kwargs})


@dataclass
class MultiRLModuleSpec(core.MultiRLModuleSpec):
    """`rl_module_specs` is a spec per module id, or one spec for all."""

    multi_rl_module_class: Any = None

    def __post_init__(self) -> None:
        if getattr(self.multi_rl_module_class, "__module__", None) == "rl.compat.core.modules":
            self.multi_rl_module_class = None

    def __getitem__(self, module_id: str) -> core.RLModuleSpec:
        return self.rl_module_specs[module_id]

    def __contains__(self, module_id: str) -> bool:
        return module_id in self.rl_module_specs

    def build(self) -> Any:
        from rl.compat.core.modules import MultiRLModule

        require_supported("multi_rl_module_class", self.multi_rl_module_class)
        return MultiRLModule({module_id: spec.build() for module_id, spec in self.rl_module_specs.items()})

    def add_modules(self, module_specs: Mapping[str, RLModuleSpec]) -> None:
        self.rl_module_specs = {**self.rl_module_specs, **module_specs}

    def as_multi_rl_module_spec(self) -> Self:
        return self


@dataclass
class PolicySpec:
    """A module's spaces and settings, as `multi_agent(policies=...)` once took them."""

    policy_class: Any = None
    observation_space: Any = None
    action_space: Any = None
    config: Any = None


def spec_from(value: Any) -> Any:
    """Undo what `to_dict` does to a spec."""
    if not isinstance(value, dict):
        return value
    if "rl_module_specs" in value:
        inner = value["rl_module_specs"]
        is_one = not isinstance(inner, dict) or "module_class" in inner
        specs = spec_from(inner) if is_one else {key: spec_from(spec) for key, spec in inner.items()}
        return MultiRLModuleSpec(**{**value, "rl_module_specs": specs})
    return RLModuleSpec(**value) if value.keys() <= {f.name for f in fields(RLModuleSpec)} else value
