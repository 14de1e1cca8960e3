"""An env runner whose modules search before they move."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from rl.core.rl_module.actor import Actor, Memory
from rl.core.rl_module.rl_module import Columnar
from rl.core.rl_module.spec import Blueprint
from rl.data.columns import Columns
from rl.data.tree import Tree
from rl.env.episode import MappingFn
from rl.env_runners.env_runner import EnvRunner
from rl.games.search import Search
from rl.weights import WeightsHandle

# Columns: the search's policy `[N, actions]`, and its value for each player `[N, players]`, the mover first.
SEARCH_POLICY, SEARCH_VALUES = "search_policy", "search_values"


class SearchingActor(Actor):
    """Takes over an actor's module and generator, and plays the moves that a search finds."""

    def __init__(self, actor: Actor, search: Search, deciding_envs: Callable[[], Sequence[Any]]) -> None:
        vars(self).update(vars(actor))
        self._search, self._deciding_envs = search, deciding_envs

    def act(self, inputs: Columnar, memory: Memory, live: Any = slice(None)) -> tuple[Columnar, Tree]:
        found = self._search([env.position for env in self._deciding_envs()], self.rng, self._explore)
        columns = {Columns.ACTIONS: found.actions, SEARCH_POLICY: found.probabilities, SEARCH_VALUES: found.values}
        return {**columns, **inputs}, found.actions


class SearchRunner(EnvRunner):
    """Each module that has weights searches with its own network, for all players. Evaluation does not search."""

    def __init__(self, *args: Any, search: Mapping[str, Any], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._search_settings = search

    def set_modules(
        self,
        added: Mapping[str, Blueprint],
        removed: Sequence[str],
        mapping_fn: MappingFn,
        weights: Sequence[WeightsHandle],
    ) -> None:
        super().set_modules(added, removed, mapping_fn, weights)
        self._let_modules_search()

    def set_state(self, state: Mapping[str, Any], env_steps: int) -> None:
        super().set_state(state, env_steps)
        self._let_modules_search()  # A removed module that is finishing its games has been built anew.

    def _let_modules_search(self) -> None:
        collector: Any = self._collector
        for sampler in {*collector.samplers.values(), *collector.samplers_in_play()}:
            actor = sampler.actor
            if not (self.config.in_evaluation or isinstance(actor, SearchingActor)) and list(actor.module.parameters()):
                search = Search(actor, self.env.envs[0], **self._search_settings)
                sampler.actor = SearchingActor(actor, search, partial(collector.deciding_envs, sampler))
