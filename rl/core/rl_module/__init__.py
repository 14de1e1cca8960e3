"""Networks and their action distributions."""

from rl.core.rl_module.default_module import DefaultRLModule
from rl.core.rl_module.model_config import DefaultModelConfig
from rl.core.rl_module.rl_module import RandomRLModule, RLModule
from rl.core.rl_module.spec import MultiRLModuleSpec, RLModuleSpec

__all__ = [
    "DefaultModelConfig",
    "DefaultRLModule",
    "MultiRLModuleSpec",
    "RLModule",
    "RLModuleSpec",
    "RandomRLModule",
]
