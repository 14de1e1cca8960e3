"""The `config` that a learner's hooks get."""

from collections.abc import Mapping
from typing import Any

from rl.errors import suggest


class Settings:
    """A read-only view of a config's values, under the config's own attribute names."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        vars(self).update(values)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"The learner's config has no setting {name!r}.{suggest(name, vars(self))}")

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"The learner's config is read-only. Set {name} on the AlgorithmConfig before build().")

    def get_config_for_module(self, module_id: str) -> "Settings":
        """These settings with that module's overrides."""
        return Settings({**vars(self), **self.algorithm_config_overrides_per_module.get(module_id, {})})
