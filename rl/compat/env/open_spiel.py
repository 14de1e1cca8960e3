"""OpenSpiel's games as RLlib shows them, so that its settings and checkpoints fit. `rl.OpenSpielEnv` learns faster."""

from typing import Any

import numpy as np
from gymnasium import spaces

from rl.compat.env.envs import MultiAgentEnv
from rl.env.multi_agent_env import PerAgent

ILLEGAL_MOVE_REWARD = -0.1


class OpenSpielEnv(MultiAgentEnv):
    """A player sees the flat observation tensor and no mask. An illegal move is fined, and a random one is played."""

    state: Any

    def __init__(self, env: Any) -> None:
        self.env, self.agents, self.state = env, list(range(env.num_players())), None
        board = spaces.Box(-np.inf, np.inf, (env.observation_tensor_size(),), np.float32)
        self.observation_space = spaces.Dict(dict.fromkeys(self.agents, board))
        self.action_space = spaces.Dict(dict.fromkeys(self.agents, spaces.Discrete(env.num_distinct_actions())))
        super().__init__()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> Any:
        super().reset(seed=seed)
        self.state, self._paid = self.env.new_initial_state(), [0.0] * len(self.agents)
        return self._observe(), {}

    def step(self, action_dict: PerAgent) -> Any:
        moves, fined = [], []
        for player in self._movers():
            legal, move = self.state.legal_actions(player), int(action_dict[player])
            if legal and move not in legal:
                move = int(self.np_random.choice(legal))
                fined.append(player)
            moves.append(move)
        if self.state.is_simultaneous_node():
            self.state.apply_actions(moves)
        else:
            self.state.apply_action(*moves)
        obs, paid, self._paid = self._observe(), self._paid, self.state.returns()
        rewards = {p: self._paid[p] - paid[p] + ILLEGAL_MOVE_REWARD * (p in fined) for p in self.agents}
        everyone = [*self.agents, "__all__"]
        return obs, rewards, dict.fromkeys(everyone, not obs), dict.fromkeys(everyone, False), {}

    def render(self, mode: str | None = None) -> None:
        if mode == "human":
            print(self.state)

    def _movers(self) -> list[int]:
        if self.state.is_terminal():
            return []
        return list(self.agents) if self.state.is_simultaneous_node() else [self.state.current_player()]

    def _observe(self) -> PerAgent:
        while self.state.is_chance_node():
            outcomes, chances = zip(*self.state.chance_outcomes())
            self.state.apply_action(self.np_random.choice(outcomes, p=np.divide(chances, sum(chances))))
        return {player: np.array(self.state.observation_tensor(player), np.float32) for player in self._movers()}
