"""The league of a language model: it plays itself, a random player and its own frozen versions."""

import bisect
import itertools
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from rl.arena import game_score
from rl.core.learner import LearnerGroup
from rl.data.columns import DEFAULT_MODULE_ID
from rl.llm.chat.template import Chat
from rl.llm.games.frozen import FrozenGenerator
from rl.llm.games.play import play_game
from rl.llm.generation.generator import Generator
from rl.llm.rollout.conversation import Limits, Sampler
from rl.llm.rollout.group_sampler import Play, Sampling
from rl.llm.rollout.rollout import Rollout
from rl.llm.tasks.task import LoadedTask
from rl.training.standings import GOLDEN_RATIO, MAIN, RANDOM, Standings
from rl.weights import WeightsHandle

logger = logging.getLogger(__name__)
AS_LOADED = f"{MAIN}_v0"
Opponent = tuple[str, WeightsHandle | None]


class TextLeague(Standings):
    """A group has one opponent. Against itself `main` takes every seat, and against any other the seats in turn.

    Validation is always against the first opponent: the random player if every game has one, or the model as loaded.
    """

    def __init__(
        self, config: Any, tasks: Sequence[LoadedTask], chat: Chat, limits: Limits, make: Callable[[], Generator]
    ) -> None:
        games = {task.name: task.task.game() for task in tasks if task.task.game}
        self._players = {name: _players_of(name, game) for name, game in games.items()}
        for name in [task.name for task in tasks if task.rows and task.name in games] * bool(config.self_play_ratio):
            if config.group_size % (players := self._players[name]) or config.group_size < 2 * players:
                raise ValueError(
                    f"group_size is {config.group_size}, but task {name!r} has {players} seats, each with a baseline "
                    f"of its own. Make it a multiple of {players}, and at least {2 * players}."
                )
        has_random = all(hasattr(game, "random_move") for name, game in games.items() if self._players[name] > 1)
        super().__init__(config, RANDOM if has_random else AS_LOADED)
        self._chat, self._limits, self._frozen = chat, limits, FrozenGenerator(make)
        self._first: Opponent = self.opponents[0], None
        self._weights: dict[str, WeightsHandle] = {}
        self._steps, self._cut_off = 0, set[str]()
        self._rematch()

    def follow(self, learners: LearnerGroup) -> None:
        """Frozen versions are of its model, and live in its weight store. Call it before the model is trained."""
        self._learners = learners
        if self._first[0] == AS_LOADED:
            self._freeze(AS_LOADED)
            self._first = AS_LOADED, self._weights[AS_LOADED]
            self._rematch()

    def plan(self, task: LoadedTask, row: Any, number: int, sampling: Sampling) -> list[Play]:
        players, (opponents, shares) = self._players[task.name], self._matches
        draw = number * GOLDEN_RATIO % 1 * shares[-1]
        opponent = self._first if sampling.held else opponents[bisect.bisect(shares, draw)]
        if players == 1 or opponent[0] == MAIN:
            return [partial(self._play, task, row, (MAIN, None), range(players))] * (sampling.group_size // players)
        # A training group stays in one seat, so that all its episodes share a baseline.
        seats = [(number + member * sampling.held) % players for member in range(sampling.group_size)]
        return [partial(self._play, task, row, opponent, [seat]) for seat in seats]

    def update(self, episodes: Sequence[Rollout]) -> dict[str, Any]:
        """Take in a step's episodes, and return the `league` part of its result."""
        for rollout in episodes:
            if rollout.info.get("opponent") in self.opponents and rollout.status == "completed":
                self._add_game(rollout.info["opponent"], rollout.metrics["score"])
        result = self._end_iteration()
        self._steps += 1
        self._rematch()
        return result

    def get_state(self) -> dict[str, Any]:
        weights = {name: handle.load() for name, handle in self._weights.items()}
        return {**super().get_state(), "steps": self._steps, "weights": weights}

    def set_state(self, state: Mapping[str, Any]) -> None:
        if self._first[0] != RANDOM and RANDOM in state["opponents"]:
            raise ValueError("The saved league has a random player, but a game now lacks random_move(). Define it.")
        super().set_state(state)
        for name in list(self._weights):
            self._retire(name)
        store, self._steps = self._learners.weight_store, state["steps"]
        for name, weights in state["weights"].items():
            self._weights[name] = store.handle(name, store.put_state_dict(name, weights))
        self._rematch()

    def close(self) -> None:
        self._frozen.close()

    def _freeze(self, name: str) -> None:
        store, latest = self._learners.weight_store, self._learners.handles[DEFAULT_MODULE_ID]
        self._weights[name] = store.handle(name, store.put_packed(name, latest.packed))

    def _retire(self, name: str) -> None:
        if self._weights.pop(name, None):
            self._learners.weight_store.delete(name)

    def _rematch(self) -> None:
        """One frozen version gets the share of them all for a step, so that its generator seldom loads another."""
        shares = dict(zip([MAIN, *self.opponents], self._shares()))
        matches: dict[Opponent, float] = {(name, None): shares.pop(name) for name in (MAIN, RANDOM) if name in shares}
        if total := sum(shares.values()):
            draw = self._steps * GOLDEN_RATIO % 1 * total
            name = list(shares)[bisect.bisect(list(itertools.accumulate(shares.values())), draw)]
            matches[name, self._weights.get(name)] = total
        self._matches = list(matches), list(itertools.accumulate(matches.values()))

    async def _play(
        self, task: LoadedTask, row: Any, opponent: Opponent, own: Sequence[int], sample: Sampler, seed: int
    ) -> list[Rollout]:
        (name, weights), other = opponent, None
        async with AsyncExitStack() as exits:
            if name not in (MAIN, RANDOM):
                other = partial(sample, generator=await exits.enter_async_context(self._frozen.serving(weights)))
            players = [sample if seat in own else other for seat in range(self._players[task.name])]
            rollouts = await play_game(task, row, self._chat, players, self._limits, seed)
        for rollout in rollouts if len(rollouts) > 1 else ():
            rollout.info["opponent"] = name
            if rollout.status == "completed":
                others = [each.reward for each in rollouts if each is not rollout]
                rollout.metrics["score"] = game_score([rollout.reward], others)
        if rollouts[0].status == "incomplete" and task.name not in self._cut_off:
            self._cut_off.add(task.name)
            logger.warning("A game of task %r was cut off. If many are, raise max_turns or max_total_len.", task.name)
        return [rollouts[seat] for seat in own]


def _players_of(task: str, game: Any) -> int:
    players = getattr(game, "num_players", None)
    if not (isinstance(players, int) and players > 0):
        raise TypeError(f"The game of task {task!r} has num_players={players!r}. Subclass rl.llm.TextGame, and set it.")
    return players
