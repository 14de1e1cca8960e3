"""A trained module as a policy or a bot of OpenSpiel's."""

from typing import Any

import numpy as np
import pyspiel
from open_spiel.python import policy as open_spiel_policy

from rl.core.rl_module.spec import Blueprint
from rl.env.open_spiel import OpenSpielEnv
from rl.games.network import GameNetwork
from rl.games.search import Search


class NetworkPolicy(open_spiel_policy.Policy):
    """The probabilities with which a network samples, for every player."""

    def __init__(self, network: GameNetwork) -> None:
        super().__init__(network.env.game, network.env.agent_ids())
        self._network = network

    def action_probabilities(self, state: Any, player_id: int | None = None) -> dict[int, float]:
        if player_id is None and state.is_simultaneous_node():
            raise ValueError("Several players move in this position. Give the player_id.")
        player = state.current_player() if player_id is None else player_id
        if player < 0 or not (legal := state.legal_actions(player)):
            return {}
        row = self._network.probabilities([own_position(self._network.env, state)], [player])[0]
        return dict(zip(legal, row[legal].tolist()))


class NetworkBot(pyspiel.Bot):
    """Plays the search's move, or else the network's: sampled if the game hides anything, and otherwise the best."""

    def __init__(
        self, network: GameNetwork, player_id: int | None, search: Search | None, rng: np.random.Generator
    ) -> None:
        pyspiel.Bot.__init__(self)
        self._policy, self._env = NetworkPolicy(network), network.env
        self._player_id, self._search, self._rng = player_id, search, rng

    def restart_at(self, state: Any) -> None:
        pass

    def step(self, state: Any) -> int:
        if self._search:
            return int(self._search([own_position(self._env, state)], self._rng).actions[0])
        chances = self._policy.action_probabilities(state, self._player_id)
        if not chances:
            return int(pyspiel.INVALID_ACTION)
        if self._env.hides_nothing:
            return max(chances, key=chances.__getitem__)
        return int(self._rng.choice(list(chances), p=list(chances.values())))


def env_for(blueprint: Blueprint, game: Any) -> OpenSpielEnv:
    """An env of `game` that observes as the module did in training. With `egocentric`, observations are larger."""
    for egocentric in True, False:
        env = game if isinstance(game, OpenSpielEnv) else OpenSpielEnv(game, egocentric=egocentric)
        if (env.observation_space, env.action_space) == (blueprint.observation_space, blueprint.action_space):
            return env
    raise ValueError(
        f"This policy was not trained on {env.game}: it observes {blueprint.observation_space}. "
        "Give its own game, with the same parameters."
    )


def own_position(env: OpenSpielEnv, state: Any) -> Any:
    """The same position in the env's game, whose parameters may ask for another tensor."""
    game = state.get_game()
    if str(game) == str(env.game):
        return state
    if not env.plays(game):
        raise ValueError(f"This position is from {game}, but the policy was set up for {env.game}.")
    position = env.game.new_initial_state()
    for move in state.history():
        position.apply_action(move)
    return position
