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
from rl.env_runners.module_sampler import ModuleSampler
from rl.env_runners.multi_agent import NO_INFO, Agent, MultiAgentCollector, SubEnv

_BOARD = "observation"


class TurnCollector(MultiAgentCollector):
    """Records exactly what its base class does, and steps as that does in any fragment for which it cannot."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        space: Any = self._sub_envs[0].env.observation_space
        self._space, self._shape = space, space[_BOARD].shape
        self._may_skip = not self._hook and all(
            sub_env.env.observation_space == self._space for sub_env in self._sub_envs
        )
        self._skips: bool | None = None  # Decided anew for each fragment, since an env may have been patched.

    def remap(self, samplers: dict[str, ModuleSampler], mapping_fn: MappingFn) -> None:
        for module_id, sampler in samplers.items():
            if self.samplers.get(module_id) is not sampler:
                self._may_skip &= self._sees_just_the_board(sampler.actor)
        super().remap(samplers, mapping_fn)

    def cut(self, limit: int | None) -> dict[ModuleSampler, Batch]:
        self._skips = None
        return super().cut(limit)

    def start(self) -> None:
        self._skips = None
        super().start()

    def step(self) -> int:
        if self._skips is None:
            self._skips = self._may_skip and all(takes_turns(sub_env.env) for sub_env in self._sub_envs)
        if not self._skips:
            return super().step()
        moves: list[Any] = [None] * len(self._sub_envs)
        for sampler, (agents, streams, inputs, memory) in self._ready.items():
            t = [agent.sub_env.episode.env_t for agent in agents]
            infos = [NO_INFO] * len(agents) if self._record_infos else None
            for agent, action in zip(agents, tree.unstack(sampler.act(streams, inputs, memory, t, infos))):
                moves[agent.sub_env.index] = agent.agent_id, action
        steps = self.playing
        self._playing = self._play(moves)
        self.playing = len(self._playing)
        self._ready = {sampler: self._gather(agents) for sampler, agents in self._due.items()}
        self._due.clear()
        return steps

    def _sees_just_the_board(self, actor: Actor) -> bool:
        own = actor.blueprint
        is_plain = actor.mask_in_obs and not actor.has_memory and own.state_space is None
        spaces = self._space, self._sub_envs[0].env.action_space
        return is_plain and (own.observation_space, own.action_space) == spaces

    def _play(self, moves: list[Any]) -> list[SubEnv]:
        """Make each playing env's move, and return those that play on."""
        playing, due, paid = [], self._due, self._paid
        for sub_env in self._playing:
            env: TakesTurns = sub_env.env  # type: ignore[assignment]
            player, action = moves[sub_env.index]
            if (turn := env._take_turn(player, action)) is None:
                if self._record(sub_env, {player: action}, env._outcome({})):
                    playing.append(sub_env)
                continue
            playing.append(sub_env)
            sub_env.episode.env_t += 1
            mover, seen = turn
            if agent := sub_env.agents.get(mover):
                agent.obs = seen
                paid[agent.sampler] += agent.stream, 0.0
                due[agent.sampler].append(agent)
            else:
                self._give_turn(sub_env, mover, seen, NO_INFO)
        return playing

    def _gather(self, agents: list[Agent]) -> tuple[list[Agent], list[int], Columnar, Memory]:
        """The agents that act next, with their streams, inputs and memory."""
        streams, boards, masks = [], bytearray(), bytearray()
        for agent in agents:
            seen = agent.obs
            if type(seen) is dict:  # From a reset.
                seen = seen[_BOARD].tobytes(), seen[Columns.ACTION_MASK].tobytes()
            streams.append(agent.stream)
            boards += seen[0]
            masks += seen[1]
        count = len(agents)
        inputs = {
            Columns.ACTION_MASK: np.ndarray((count, len(masks) // count), bool, masks),
            Columns.OBS: np.ndarray((count, *self._shape), np.float32, boards),
        }
        return agents, streams, inputs, {}
