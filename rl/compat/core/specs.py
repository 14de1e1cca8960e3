"""RLlib's descriptions of modules."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from rl.compat.core.default_modules import CONVOLVES_PARTS, DefaultPPOTorchRLModule
from rl.compat.core.model_config import as_options
from rl.compat.core.modules import MultiRLModule
from rl.compat.refusals import MODULE, refuse, refuse_stand_in
from rl.compat.spellings import require_supported, translated
from rl.core import rl_module as core
from rl.data.columns import DEFAULT_MODULE_ID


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

    def convolving_parts(self, options: Mapping[str, Any]) -> Self:
        """This spec, for a module that will have `options`."""
        is_default = any(base.__module__ == DefaultPPOTorchRLModule.__module__ for base in _bases(self.module_class))
        has_filters = is_default and options.get("conv_filters")
        return replace(self, model_config={CONVOLVES_PARTS: True, **self.options()}) if has_filters else self

    def build(self) -> core.RLModule:
        self.check()
        spec = self if self.module_class else replace(self, module_class=DefaultPPOTorchRLModule)
        module = core.RLModuleSpec.build(spec.convolving_parts(self.options()))
        if self.load_state_path:
            module.restore_from_path(self.load_state_path)  # type: ignore[operator]
        return module

    def as_multi_rl_module_spec(self) -> "MultiRLModuleSpec":
        return MultiRLModuleSpec({DEFAULT_MODULE_ID: self})


def _bases(cls: Any) -> tuple[type, ...]:
    return getattr(cls, "__mro__", ())


class SingleAgentRLModuleSpec(RLModuleSpec):
    """The old name of `RLModuleSpec`."""

    def __init__(self, *args: Any, model_config_dict: Any = None, **kwargs: Any) -> None:
        translated("SingleAgentRLModuleSpec", "RLModuleSpec")
        super().__init__(*args, **{"model_config": model_config_dict, **kwargs})


@dataclass
class MultiRLModuleSpec(core.MultiRLModuleSpec):
    """`rl_module_specs` is a spec per module id, or one spec for all."""

    multi_rl_module_class: Any = None
    model_config: Any = None

    def __post_init__(self) -> None:
        if self.multi_rl_module_class is MultiRLModule:
            self.multi_rl_module_class = None

    def __getitem__(self, module_id: str) -> core.RLModuleSpec:
        return self.rl_module_specs[module_id]

    def __contains__(self, module_id: str) -> bool:
        return module_id in self.rl_module_specs

    def build(self) -> Any:
        whole = self.multi_rl_module_class or MultiRLModule
        return whole(rl_module_specs=self.rl_module_specs, model_config=self.model_config)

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

    def __iter__(self) -> Iterator[Any]:
        """It used to be a tuple."""
        return iter(vars(self).values())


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
