"""Collecting from board and card games without the dicts of `step`, which cost more than the games' own moves."""

from typing import Any

import numpy as np

from rl.core.rl_module.actor import Actor, Memory
from rl.core.rl_module.rl_module import Columnar
from rl.data import tree
from rl.data.batch import Batch
from rl.data.columns import Columns
from rl.env.episode import MappingFn
from rl.env.turns import TakesTurns, takes_turns
from rl.env_runners.lane import Lane
from rl.env_runners.multi_agent import NO_INFO, MultiAgentCollector, Seat, Table

_BOARD = "observation"


class TurnCollector(MultiAgentCollector):
    """Records exactly what its base class does, and steps as that does in any fragment for which it cannot."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        space: Any = self._tables[0].env.observation_space
        self._space, self._shape = space, space[_BOARD].shape
        self._may_skip = not self._hook and all(table.env.observation_space == self._space for table in self._tables)
        self._skips: bool | None = None  # Decided anew for each fragment, since an env may have been patched.

    def remap(self, lanes: dict[str, Lane], mapping_fn: MappingFn) -> None:
        for module_id, lane in lanes.items():
            if self.lanes.get(module_id) is not lane:
                self._may_skip &= self._sees_just_the_board(lane.actor)
        super().remap(lanes, mapping_fn)

    def cut(self, limit: int | None) -> dict[Lane, Batch]:
        self._skips = None
        return super().cut(limit)

    def start(self) -> None:
        self._skips = None
        super().start()

    def step(self) -> int:
        if self._skips is None:
            self._skips = self._may_skip and all(takes_turns(table.env) for table in self._tables)
        if not self._skips:
            return super().step()
        moves: list[Any] = [None] * len(self._tables)
        for lane, (seats, streams, inputs, memory) in self._ready.items():
            t = [seat.table.episode.env_t for seat in seats]
            infos = [NO_INFO] * len(seats) if self._record_infos else None
            for seat, action in zip(seats, tree.unstack(lane.act(streams, inputs, memory, t, infos))):
                moves[seat.table.index] = seat.agent, action
        steps = self.playing
        self._playing = self._play(moves)
        self.playing = len(self._playing)
        self._ready = {lane: self._gather(seats) for lane, seats in self._due.items()}
        self._due.clear()
        return steps

    def _sees_just_the_board(self, actor: Actor) -> bool:
        own = actor.blueprint
        is_plain = actor.mask_in_obs and not actor.has_memory and own.state_space is None
        return is_plain and (own.observation_space, own.action_space) == (self._space, self._tables[0].env.action_space)

    def _play(self, moves: list[Any]) -> list[Table]:
        """Make each playing env's move, and return those that play on."""
        playing, due, paid = [], self._due, self._paid
        for table in self._playing:
            env: TakesTurns = table.env  # type: ignore[assignment]
            player, action = moves[table.index]
            if (turn := env._take_turn(player, action)) is None:
                if self._record(table, {player: action}, env._outcome({})):
                    playing.append(table)
                continue
            playing.append(table)
            table.episode.env_t += 1
            mover, seen = turn
            if seat := table.seats.get(mover):
                seat.obs = seen
                paid[seat.lane] += seat.stream, 0.0
                due[seat.lane].append(seat)
            else:
                self._give_turn(table, mover, seen, NO_INFO)
        return playing

    def _gather(self, seats: list[Seat]) -> tuple[list[Seat], list[int], Columnar, Memory]:
        """The seats that act next, with their streams, inputs and memory."""
        streams, boards, masks = [], bytearray(), bytearray()
        for seat in seats:
            seen = seat.obs
            if type(seen) is dict:  # From a reset.
                seen = seen[_BOARD].tobytes(), seen[Columns.ACTION_MASK].tobytes()
            streams.append(seat.stream)
            boards += seen[0]
            masks += seen[1]
        count = len(seats)
        inputs = {
            Columns.ACTION_MASK: np.ndarray((count, len(masks) // count), bool, masks),
            Columns.OBS: np.ndarray((count, *self._shape), np.float32, boards),
        }
        return seats, streams, inputs, {}
