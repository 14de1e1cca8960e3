"""How a module is described: by the user, in part, and then completely."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import torch

from rl.connectors.connector import Connector
from rl.connectors.history import FrameStacking
from rl.core.rl_module.default_module import DefaultRLModule
from rl.core.rl_module.layers import depends_on_release
from rl.core.rl_module.model_config import DefaultModelConfig
from rl.core.rl_module.rl_module import RLModule
from rl.env.images import keeping_images
from rl.env.spaces import has_mask, without_mask
from rl.ops.seeding import derive_seed, new_weights


@dataclass
class RLModuleSpec:
    """A module's class, spaces and options. What is left out comes from the config and the env."""

    module_class: type[RLModule] | None = None
    observation_space: gym.Space | None = None
    action_space: gym.Space | None = None
    model_config: Mapping[str, Any] | DefaultModelConfig | None = None

    def __post_init__(self) -> None:
        if isinstance(self.model_config, DefaultModelConfig):
            self.model_config = self.model_config.changed()

    @classmethod
    def from_module(cls, module: RLModule) -> "RLModuleSpec":
        """The spec of another module like this one, with fresh weights and no shared encoder."""
        made: Any = getattr(module, "blueprint", module)
        unshared = {"shared_encoder": None} if "shared_encoder" in module.model_config else {}
        return cls(type(module), made.observation_space, made.action_space, module.model_config | unshared)

    def options(self) -> dict[str, Any]:
        config = self.model_config
        return config.changed() if isinstance(config, DefaultModelConfig) else dict(config or {})

    def build(self) -> RLModule:
        """The module, with fresh weights."""
        if self.observation_space is None or self.action_space is None:
            raise ValueError("RLModuleSpec.build() has no env to ask. Set observation_space and action_space.")
        module_class = self.module_class or DefaultRLModule
        spaces = self.observation_space, self.action_space
        return Blueprint(module_class, *spaces, self.options(), is_from_first_release=False).build()


@dataclass
class MultiRLModuleSpec:
    """An `RLModuleSpec` per module id."""

    rl_module_specs: dict[str, RLModuleSpec] = field(default_factory=dict)


@dataclass(frozen=True)
class Blueprint:
    """All that any process needs to build a module and act with it. The spaces are the env's own."""

    module_class: type[RLModule]
    observation_space: gym.Space
    action_space: gym.Space
    model_config: Mapping[str, Any] = field(default_factory=dict)
    connectors: Sequence[Connector] = ()
    state_space: gym.Space | None = None
    mask_in_info: bool = False
    normalize_actions: bool = True
    clip_actions: bool = False
    is_from_first_release: bool = True  # That release's checkpoints lack this field. They need `legacy_encoder`.

    @property
    def mask_in_obs(self) -> bool:
        return has_mask(self.observation_space) and not self.module_class.observes_action_mask

    @property
    def options(self) -> Mapping[str, Any]:
        """The module's `model_config`."""
        if self.is_from_first_release and depends_on_release(self.observation_space):
            return {**self.model_config, "legacy_encoder": True}
        return self.model_config

    def connect(self) -> tuple[list[Connector], list[gym.Space]]:
        """New copies of the connectors, set up, and the spaces that each of them and then the module observes."""
        seen = [without_mask(self.observation_space) if self.mask_in_obs else self.observation_space]
        connectors, is_legacy = copy.deepcopy(list(self.connectors)), self.options.get("legacy_encoder")
        for connector in connectors:
            if is_legacy and isinstance(connector, FrameStacking):
                connector.is_legacy = True
            space = connector.setup(seen[-1], self.action_space)
            if not isinstance(space, gym.Space):
                raise TypeError(f"{type(connector).__name__}.setup() must return the new observation space.")
            seen.append(space if is_legacy else keeping_images(seen[-1], space))
        return connectors, seen

    def build(self, seed: int | None = None, device: torch.device | str = "cpu") -> RLModule:
        """The module, in eval mode, with its own copies of the connectors, which stay on the CPU."""
        connectors, (*_, space) = self.connect()
        critic: dict[str, Any] = {} if self.state_space is None else {"state_space": self.state_space}
        with new_weights(derive_seed(seed)):
            module = self.module_class(
                observation_space=space,
                action_space=self.action_space,
                model_config=self.options,
                **critic,
            )
        if torch.device(device).type != "cpu":
            module.to(device)
        module.connectors.extend(connectors)
        module.blueprint = self
        return module.eval()
