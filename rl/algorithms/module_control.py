"""The side of `Algorithm` that reads and changes its modules while it trains."""

import os
from collections.abc import Collection, Mapping
from typing import Any

from torch import Tensor

from rl.algorithms.modules import blueprint_for, check_spec
from rl.algorithms.roster import KEEP, Roster
from rl.algorithms.validation import check_module_overrides
from rl.core.learner import LearnerGroup
from rl.core.rl_module import RLModule, RLModuleSpec
from rl.data.checkpoint import Checkpoint
from rl.data.columns import DEFAULT_MODULE_ID
from rl.env.episode import MappingFn
from rl.env_runners.envs import EnvDescription
from rl.errors import require_module
from rl.policy import module_weights


class ModuleControl:
    config: Any
    env_description: EnvDescription
    learner_group: LearnerGroup
    _roster: Roster

    def get_module(self, module_id: str = DEFAULT_MODULE_ID) -> RLModule:
        """A copy of the module, whose weights follow training. To change weights, use `set_weights`."""
        return self._roster.copy_of(module_id)

    def add_module(
        self,
        module_id: str,
        module_spec: RLModuleSpec | None = None,
        *,
        weights: Mapping[str, Any] | None = None,
        config_overrides: Mapping[str, Any] | None = None,
        new_agent_to_module_mapping_fn: MappingFn | None = None,
        new_should_module_be_updated: Any = KEEP,
    ) -> None:
        """Add a module everywhere, with `weights` or fresh ones. Episodes under way keep their modules."""
        spec, overrides = module_spec or RLModuleSpec(), dict(config_overrides or {})
        check_spec(module_id, spec)
        check_module_overrides(self.config, module_id, overrides)
        config = self.config.copy().multi_agent(algorithm_config_overrides_per_module={module_id: overrides})
        mapping_fn = new_agent_to_module_mapping_fn or self._roster.mapping_fn
        blueprint = blueprint_for(config, module_id, spec, self.env_description, mapping_fn)
        self._roster.add(
            module_id,
            blueprint,
            overrides,
            weights,
            new_agent_to_module_mapping_fn,
            new_should_module_be_updated,
        )

    def remove_module(
        self,
        module_id: str,
        *,
        new_agent_to_module_mapping_fn: MappingFn | None = None,
        new_should_module_be_updated: Any = KEEP,
    ) -> None:
        """Remove a module everywhere. It finishes the episodes that it is playing."""
        self._roster.remove(module_id, new_agent_to_module_mapping_fn, new_should_module_be_updated)

    def set_policy_mapping_fn(self, mapping_fn: MappingFn) -> None:
        """Use another mapping for the episodes that start from now on."""
        self._roster.remap(mapping_fn)

    def get_weights(self, module_ids: Collection[str] | None = None) -> dict[str, dict[str, Tensor]]:
        """A copy of the weights, by module id."""
        return self.learner_group.get_weights(module_ids)

    def set_weights(self, weights: Mapping[str, Mapping[str, Any]]) -> None:
        """Load weights, by module id, into the learners and the runners."""
        self.learner_group.set_weights(weights)
        self._roster.broadcast()

    def load_module(
        self, path: str | os.PathLike[str], module_id: str | None = None, *, into: str | None = None
    ) -> None:
        """Take one module's weights and connector statistics from any algorithm's checkpoint, and nothing else.

        They go `into` that module of this algorithm: by default its only one, or the one with the same id.
        """
        module_id, weights = module_weights(Checkpoint(path), module_id)
        own = list(self.learner_group.blueprints)
        into = into or (own[0] if len(own) == 1 else module_id)
        require_module("into", into, own)
        self.set_weights({into: weights})
