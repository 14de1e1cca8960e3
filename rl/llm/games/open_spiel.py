"""OpenSpiel's games as text."""

import re
from typing import Any

import pyspiel

from rl.env.open_spiel import load_game
from rl.llm.games.game import GameOver, TextGame, Turn

ILLEGAL_MOVES = ("forfeit", "random")


class OpenSpielTextGame(TextGame):
    """Each turn shows what the player may know and its legal moves. Simultaneous moves are made in turn, unseen."""

    def __init__(self, game: Any, illegal_move: str = "forfeit", rules: str = "") -> None:
        if illegal_move not in ILLEGAL_MOVES:
            raise ValueError(f"illegal_move is {illegal_move!r}. Give 'forfeit' or 'random'.")
        game = load_game(game) if isinstance(game, str) else game
        kind, self.num_players = game.get_type(), game.num_players()
        if kind.dynamics == pyspiel.GameType.Dynamics.MEAN_FIELD:
            raise ValueError(f"{game} is a mean-field game, which has a population in place of players.")
        self._title, self._illegal_move, self._rules = kind.long_name, illegal_move, rules
        self._hides_nothing = kind.information == pyspiel.GameType.Information.PERFECT_INFORMATION
        if kind.dynamics == pyspiel.GameType.Dynamics.SIMULTANEOUS:
            game, self._hides_nothing = pyspiel.convert_to_turn_based(game), False
        self._game, kind = game, game.get_type()
        if not (self._hides_nothing or kind.provides_information_state_string or kind.provides_observation_string):
            raise ValueError(f"{game} cannot say in text what a player may know. Choose another game.")

    async def reset(self, task: Any) -> Turn:
        self._state, self._illegal = self._game.new_initial_state(), [0] * self.num_players
        for _ in range(1000):  # A deal can decide a game before anyone moves.
            if isinstance(turn := self._advance(), Turn):
                return turn
            self._state = self._game.new_initial_state()
        raise ValueError(f"{self._game} ends before any player moves.")

    async def step(self, reply: str) -> Turn | GameOver:
        player, action = self._state.current_player(), self._action_in(reply)
        if action is None:
            self._illegal[player] += 1
            if self._illegal_move == "forfeit":
                worst, best = self._game.min_utility(), self._game.max_utility()
                total = self._game.utility_sum()
                others = best if total is None else (total - worst) / (self.num_players - 1)
                shared = self._game.get_type().utility == pyspiel.GameType.Utility.IDENTICAL
                return self._over([worst if shared or p == player else others for p in range(self.num_players)])
            action = self.rng.choice(self._state.legal_actions())
        self._state.apply_action(action)
        return self._advance()

    async def random_move(self) -> str:
        return f"[{self.rng.choice(self._state.legal_actions())}]"

    def _advance(self) -> Turn | GameOver:
        state = self._state
        while state.is_chance_node():
            state.apply_action(self.rng.choices(*zip(*state.chance_outcomes()))[0])
        if state.is_terminal():
            return self._over(state.returns())
        player = state.current_player()
        moves = "\n".join(f"[{action}] {name}" for action, name in self._moves().items())
        opening = f"You are player {player} in {self._title}. {self._rules}".strip()
        request = "Reply with the number of your move, in square brackets."
        return Turn(player, f"{opening}\n\n{self._view(player)}\n\nLegal moves:\n{moves}\n\n{request}", fresh=True)

    def _view(self, player: int) -> str:
        """With hidden information, the information state remembers what the player has seen, and nothing else."""
        kind = self._game.get_type()
        if kind.provides_information_state_string and not self._hides_nothing:
            return str(self._state.information_state_string(player)).strip()
        return str(self._state.observation_string(player) if kind.provides_observation_string else self._state).strip()

    def _moves(self) -> dict[int, str]:
        state = self._state
        return {action: state.action_to_string(state.current_player(), action) for action in state.legal_actions()}

    def _action_in(self, reply: str) -> int | None:
        """The last number in brackets, or a reply that is nothing but a move's name or number."""
        moves = self._moves()
        numbers = {str(action): action for action in moves}
        if bracketed := re.findall(r"\[\s*(\d+)\s*\]", reply):
            return numbers.get(bracketed[-1])
        names = {name.strip(): action for action, name in moves.items()}
        return (numbers | names).get(reply.strip())

    def _over(self, rewards: list[float]) -> GameOver:
        return GameOver(rewards, [{"illegal_moves": count} for count in self._illegal])
