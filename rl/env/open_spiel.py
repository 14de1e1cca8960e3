"""OpenSpiel's games as a `MultiAgentEnv`."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyspiel
from gymnasium import spaces
from open_spiel.python.observation import make_observation

from rl.env.multi_agent_env import MultiAgentEnv, PerAgent
from rl.env.patches import is_unpatched
from rl.env.snapshot import NoSnapshot
from rl.errors import BadEnvData, suggest

GameType = pyspiel.GameType
EGOCENTRIC = "egocentric_obs_tensor"


class OpenSpielEnv(MultiAgentEnv):
    """A game, or its name in OpenSpiel's syntax such as `connect_four(rows=5)`. Agents are the players 0, 1, …

    A player observes `{"observation": ..., "action_mask": ...}`. With imperfect information, the observation
    is its own information state where the game has one. `egocentric=True` suits one network in several
    seats: it adds the player's number, and turns on the game's `egocentric_obs_tensor` if it has one.
    `random_opening=n` starts each episode after 0 to n random moves, so that self-play meets more positions.
    """

    def __init__(self, game: Any, *, egocentric: bool = False, random_opening: int = 0) -> None:
        game = load_game(game) if isinstance(game, str) else game
        if egocentric and EGOCENTRIC in game.get_parameters() and EGOCENTRIC not in str(game):
            game = pyspiel.load_game(game.get_type().short_name, {**game.get_parameters(), EGOCENTRIC: True})
        if not isinstance(random_opening, int) or random_opening < 0:
            raise ValueError(f"random_opening is {random_opening!r}. Give a number of moves, or 0 for none.")
        self._random_opening = random_opening
        self.game, kind = game, game.get_type()
        if kind.dynamics == GameType.Dynamics.MEAN_FIELD:
            raise ValueError(f"{game} is a mean-field game, which has a population in place of players.")
        self.possible_agents = list(range(game.num_players()))
        self.pays_on_the_way = kind.reward_model == GameType.RewardModel.REWARDS
        self.hides_nothing = (kind.information, kind.dynamics) == (
            GameType.Information.PERFECT_INFORMATION,
            GameType.Dynamics.SEQUENTIAL,
        )
        self.has_chance = kind.chance_mode != GameType.ChanceMode.DETERMINISTIC
        self.is_cooperative = kind.utility == GameType.Utility.IDENTICAL
        # Whether an opponent can profit from knowing a player's habits, so that good play has to be random.
        self.is_exploitable = not (self.hides_nothing or self.is_cooperative or game.num_players() == 1)
        self._is_plain_turns = kind.dynamics == GameType.Dynamics.SEQUENTIAL and not self.pays_on_the_way
        self._num_actions = game.num_distinct_actions()
        try:
            self._read, shape = _tensor_reader(game)
        except pyspiel.SpielError as error:
            raise ValueError(f"{game} declares a tensor for a network to read, but has none: {error}") from error
        self.board_shape, self._seats = shape, None
        if egocentric:
            seats = np.eye(game.num_players(), dtype=np.float32)[:, 1:]
            self._seats = np.multiply.outer(seats, np.ones(shape[1:], np.float32))
            shape = (shape[0] + seats.shape[1], *shape[1:])
        self.observation_space = spaces.Dict(
            observation=spaces.Box(-np.inf, np.inf, shape, np.float32),
            action_mask=spaces.MultiBinary(self._num_actions),
        )
        self.action_space = spaces.Discrete(self._num_actions)
        self.position: Any = None
        self._legal: dict[int, list[int]] = {}
        self._last_legal: list[int] = []
        self._last_flags = bytearray()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[PerAgent, PerAgent]:
        super().reset(seed=seed)
        for _ in range(1000):  # A deal or an opening can decide a game before anyone moves.
            self.position, self._paid = self.game.new_initial_state(), [0.0] * len(self.possible_agents)
            obs = self._advance()
            for _ in range(self._random_opening and self.np_random.integers(self._random_opening + 1)):
                if obs:
                    draw = self.np_random.random
                    obs = self.step({player: legal[int(draw() * len(legal))] for player, legal in self._legal.items()})[
                        0
                    ]
            if obs:
                return obs, {}
        raise BadEnvData(f"{self.game} ends before any player moves.")

    def step(self, action_dict: PerAgent) -> tuple[PerAgent, PerAgent, PerAgent, PerAgent, PerAgent]:
        for player, legal in self._legal.items():
            if action_dict[player] not in legal:
                raise _illegal(player, action_dict[player], legal)
        if self._simultaneous:
            self.position.apply_actions([action_dict.get(player, 0) for player in self.possible_agents])
        else:
            self.position.apply_action(action_dict[player])
        return self._outcome(self._advance())

    def get_state(self) -> dict[str, Any]:
        """The moves so far. OpenSpiel's own serialisation would unpickle the games that are written in Python."""
        if self.game.get_type().chance_mode == GameType.ChanceMode.SAMPLED_STOCHASTIC:
            raise NoSnapshot(f"{self.game} draws from a generator of its own")
        return {"moves": self.position.history(), "paid": self._paid}

    def set_state(self, state: dict[str, Any]) -> None:
        """Go back to a position that `get_state` gave."""
        self.position, self._paid, moves = self.game.new_initial_state(), state["paid"], iter(state["moves"])
        for move in moves:
            if self.position.is_simultaneous_node():
                self.position.apply_actions([move, *(next(moves) for _ in self.possible_agents[1:])])
            elif move in self.position.legal_actions():
                self.position.apply_action(move)
            else:
                raise ValueError(f"{move} is no legal move in {self.game}")
        self._advance()

    def render(self) -> str:
        """The whole position as text, with anything that is hidden from a player."""
        return str(self.position)

    def describe_for(self, player: int) -> str:
        """The position as text, with no more than `player` may know."""
        kind = self.game.get_type()
        if kind.information == GameType.Information.PERFECT_INFORMATION:
            return self.render().rstrip()
        if kind.provides_observation_string:
            return str(self.position.observation_string(player))
        return str(self.position.information_state_string(player)) if kind.provides_information_state_string else ""

    def plays(self, game: Any) -> bool:
        """Whether `game` has the same rules, whichever tensor it shows."""
        rules = [(own.get_type().short_name, {**own.get_parameters(), EGOCENTRIC: True}) for own in (self.game, game)]
        return rules[0] == rules[1]

    def observe_many(self, positions: Sequence[Any], players: Sequence[int]) -> np.ndarray:
        """The `observation` that each player would get in its position of this game, stacked."""
        read = self._read
        joined = bytearray().join([read(position, player).tobytes() for position, player in zip(positions, players)])
        boards = np.frombuffer(joined, np.float32).reshape(len(positions), *self.board_shape)
        return boards if self._seats is None else np.concatenate([boards, self._seats[list(players)]], 1)

    def _takes_turns(self) -> bool:
        """Whether `_take_turn` does all that `step` would."""
        return type(self) is OpenSpielEnv and self._is_plain_turns and is_unpatched(self, "step", "reset", "_advance")

    def _take_turn(self, player: int, action: int) -> tuple[int, tuple[bytes, bytearray]] | None:
        """The next player with the bytes of its observation and its mask, or None if the game is over."""
        if action not in self._legal[player]:
            raise _illegal(player, action, self._legal[player])
        position = self.position
        position.apply_action(action)
        if (mover := position.current_player()) == CHANCE:
            mover = self._play_chance()
        if mover < 0 or not (legal := position.legal_actions(mover)):
            self._legal = {}
            return None
        self._legal = {mover: legal}
        if legal != self._last_legal:
            self._last_legal, self._last_flags = legal, self._flags(legal)
        seen = self._read(position, mover).tobytes()
        return mover, (seen if self._seats is None else seen + self._seats[mover].tobytes(), self._last_flags)

    def _outcome(self, obs: PerAgent) -> tuple[PerAgent, PerAgent, PerAgent, PerAgent, PerAgent]:
        """What `step` returns after a move that led to `obs`."""
        rewards = {}
        if self.pays_on_the_way or not obs:
            # Differences of returns include what was paid at chance nodes.
            returns = self.position.returns()
            rewards = {player: now - before for player, (now, before) in enumerate(zip(returns, self._paid))}
            self._paid = returns
        return obs, rewards, {"__all__": not obs}, {"__all__": False}, {}

    def _advance(self) -> PerAgent:
        """Play chance's moves, and return the observations of those to move: none if the game is over."""
        position, mover = self.position, self._play_chance()
        self._legal, self._simultaneous, obs = {}, mover == _SIMULTANEOUS, {}
        for player in self.possible_agents if self._simultaneous else [mover] if mover >= 0 else []:
            if legal := position.legal_actions(player):
                self._legal[player] = legal
                seen = self._read(position, player)
                seen = seen.copy() if self._seats is None else np.concatenate([seen, self._seats[player]])
                obs[player] = {"observation": seen, "action_mask": np.frombuffer(self._flags(legal), np.int8)}
        return obs

    def _play_chance(self) -> int:
        """Play chance's moves, and return who moves next."""
        position = self.position
        while (mover := position.current_player()) == CHANCE:
            position.apply_action(draw_outcome(position, self.np_random))
        return int(mover)

    def _flags(self, legal: list[int]) -> bytearray:
        flags = bytearray(self._num_actions)  # Quicker to fill than an array.
        for action in legal:
            flags[action] = 1
        return flags


CHANCE, _SIMULTANEOUS = int(pyspiel.PlayerId.CHANCE), int(pyspiel.PlayerId.SIMULTANEOUS)


def draw_outcome(position: Any, rng: np.random.Generator) -> int:
    """Chance's move in a position where it is to move."""
    outcomes, chances = zip(*position.chance_outcomes())
    cumulative = list(accumulate(chances))
    return int(outcomes[bisect_left(cumulative, rng.random() * cumulative[-1])])


def _illegal(player: int, action: Any, legal: list[int]) -> BadEnvData:
    return BadEnvData(
        f"Player {player} chose {action}, but the legal moves are {legal}. "
        "A module that returns its own actions must respect batch['action_mask']."
    )


def load_game(text: str) -> Any:
    name, names = text.partition("(")[0].strip(), pyspiel.registered_names()
    if name not in names:
        raise ValueError(f"OpenSpiel has no game {name!r}.{suggest(name, names)}")
    try:
        return pyspiel.load_game(text)
    except (RuntimeError, IndexError) as error:
        raise ValueError(
            f"OpenSpiel cannot load {text!r}: {error}. Parameters go in brackets, as in connect_four(rows=5)."
        ) from error


def _tensor_reader(game: Any) -> tuple[Callable[[Any, int], np.ndarray], tuple[int, ...]]:
    """A function that gives a player's view of a position, in an array that it may reuse, and its shape."""
    kind = game.get_type()
    hidden = kind.information != GameType.Information.PERFECT_INFORMATION
    if kind.provides_information_state_tensor and (hidden or not kind.provides_observation_tensor):
        shape = tuple(game.information_state_tensor_shape())
        return lambda position, player: np.float32(position.information_state_tensor(player)).reshape(shape), shape
    if not kind.provides_observation_tensor:
        raise ValueError(f"{game} offers its positions as text only, with no tensor for a network to read.")
    shape = tuple(game.observation_tensor_shape())
    observer = make_observation(game)  # It writes in place, which is faster than building a list.
    if observer is None or observer.tensor is None or observer.tensor.size != np.prod(shape):
        return lambda position, player: np.float32(position.observation_tensor(player)).reshape(shape), shape
    planes = observer.tensor.reshape(shape)

    def read(position: Any, player: int) -> np.ndarray:
        observer.set_from(position, player)
        return planes

    return read, shape
