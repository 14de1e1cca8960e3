"""Which modules there are and who plays them, kept the same on the learners and on every group of runners."""

from collections.abc import Collection, Mapping
from typing import Any

from rl.core.learner import LearnerGroup
from rl.core.learner.learner_group import checked_filter
from rl.core.learner.settings import Settings
from rl.core.rl_module.rl_module import RLModule
from rl.core.rl_module.spec import Blueprint
from rl.env.episode import MappingFn
from rl.env_runners.source import ExperienceSource
from rl.errors import require_mapping_fn, require_module

KEEP: Any = type("Keep", (), {"__repr__": lambda self: "KEEP"})()  # As a filter, None means all modules.


class ModuleRegistry:
    def __init__(self, learners: LearnerGroup, settings: Settings, mapping_fn: MappingFn) -> None:
        self.learners, self._settings = learners, settings
        self.mapping_fn = self.configured_mapping_fn = mapping_fn
        self.configured, self.configured_filter = dict(learners.blueprints), learners.module_filter
        # The config overrides of each module that was added after the start.
        self.added: dict[str, Mapping[str, Any]] = {}
        self._groups: list[tuple[ExperienceSource, MappingFn | None]] = []
        self._copies: dict[str, tuple[RLModule, int]] = {}

    def add_runner_group(self, group: ExperienceSource, own_mapping_fn: MappingFn | None = None) -> None:
        """Give a group of runners the modules, now and after each change."""
        self._groups.append((group, own_mapping_fn))
        weights = list(self.learners.handles.values())
        group.set_modules(own_mapping_fn or self.mapping_fn, dict(self.learners.blueprints), weights)

    def add(
        self,
        module_id: str,
        blueprint: Blueprint,
        overrides: Mapping[str, Any],
        weights: Any = None,
        mapping_fn: MappingFn | None = None,
        module_filter: Any = KEEP,
    ) -> None:
        if not isinstance(module_id, str) or module_id in self.learners.blueprints:
            raise ValueError(f"add_module needs a string that is no module's id yet, but got {module_id!r}.")
        self.require_multi_agent()
        self._check([*self.learners.blueprints, module_id], mapping_fn, module_filter)
        self.learners.add_module(module_id, blueprint, Settings({**vars(self._settings), **overrides}), weights)
        self.added[module_id] = overrides
        self._apply(
            mapping_fn,
            module_filter,
            added={module_id: blueprint},
            weights=[self.learners.handles[module_id]],
        )

    def require_multi_agent(self) -> None:
        if not all(group.is_multi_agent for group, _ in self._groups):
            raise ValueError(
                "add_module needs a multi-agent env, and this run trains one module. If it has a Gymnasium env, "
                "wrap that with rl.make_multi_agent."
            )

    def remove(self, module_id: str, mapping_fn: MappingFn | None = None, module_filter: Any = KEEP) -> None:
        require_module("remove_module", module_id, self.learners.blueprints)
        if len(self.learners.blueprints) == 1:
            raise ValueError(f"remove_module would remove the only module, {module_id!r}. Add another first.")
        self._check(self.learners.blueprints.keys() - {module_id}, mapping_fn, module_filter)
        self.learners.remove_module(module_id)
        self.added.pop(module_id, None)
        self._copies.pop(module_id, None)
        self._apply(mapping_fn, module_filter, removed=[module_id])

    def remap(self, mapping_fn: MappingFn) -> None:
        require_mapping_fn("The mapping function", mapping_fn)
        self._apply(mapping_fn, KEEP)

    def broadcast(self) -> None:
        for group, _ in self._groups:
            self.learners.broadcast_weights(group)
        self.refresh_copies()

    def copy_of(self, module_id: str) -> RLModule:
        require_module("get_module", module_id, self.learners.blueprints)
        if module_id not in self._copies:
            self._copies[module_id] = self.learners.blueprints[module_id].build(), 0
        self.refresh_copies()
        return self._copies[module_id][0]

    def refresh_copies(self) -> None:
        for module_id, (module, version) in self._copies.items():
            if (handle := self.learners.handles[module_id]).version != version:
                handle.load(module)
                self._copies[module_id] = module, handle.version

    def _check(self, module_ids: Collection[str], mapping_fn: MappingFn | None, module_filter: Any) -> None:
        if mapping_fn is not None:
            require_mapping_fn("new_agent_to_module_mapping_fn", mapping_fn)
        if module_filter is not KEEP:
            checked_filter("new_should_module_be_updated", module_filter, module_ids)

    def _apply(self, mapping_fn: MappingFn | None, module_filter: Any, **changes: Any) -> None:
        self.mapping_fn = mapping_fn or self.mapping_fn
        if module_filter is not KEEP:
            self.learners.should_module_be_updated_fn = module_filter
        for group, own_mapping_fn in self._groups:
            group.set_modules(own_mapping_fn or self.mapping_fn, **changes)
