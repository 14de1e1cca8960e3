"""Games between policies, bots and people."""

import copy
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any, Protocol, cast

import numpy as np

from rl.core.rl_module import RandomRLModule
from rl.core.rl_module.spec import Blueprint
from rl.data.columns import Columns
from rl.env.multi_agent_env import MultiAgentEnv
from rl.ops.ratings import wilson_interval
from rl.policy import Policy

__all__ = ["play_against"]

OPENING_MOVES = 2  # Per player.
NODES_AT_ONCE = 2**14  # A match searches as many of its games together as have this many simulations in all.


class Player(Protocol):
    """One serves every seat that it is given."""

    def new_game(self) -> None: ...

    def move(self, env: Any, agent: Any, obs: Any, info: Mapping[str, Any], reward: float) -> Any: ...


class PolicyPlayer:
    """Greedy unless it is to `explore` or to search, with a separate memory for each seat."""

    def __init__(self, policy: Policy, explore: bool = False, simulations: int | None = None) -> None:
        self._policy, self._explore, self._simulations = policy, explore, simulations
        self.last_search: Any = None
        self._memories: dict[Any, Any] = {}
        self._planned: dict[Any, int] = {}

    def games_at_once(self, env: Any) -> int:
        """How many games are worth playing side by side. Only a plain OpenSpiel env is known to be safe to copy."""
        if not self._simulations:
            return 1
        from rl.env.open_spiel import OpenSpielEnv

        return max(1, NODES_AT_ONCE // self._simulations) if type(env) is OpenSpielEnv else 1

    def plan(self, envs: Sequence[Any]) -> None:
        """Search for the next move in each of these envs at once."""
        assert self._simulations
        found = self._policy.search([env.position for env in envs], self._simulations)
        self._planned = dict(zip(envs, found.actions.tolist()))

    def new_game(self) -> None:
        self._memories = {}

    def move(self, env: Any, agent: Any, obs: Any, info: Mapping[str, Any], reward: float) -> Any:
        if self._planned and env in self._planned:
            return self._planned.pop(env)
        if self._simulations:
            self.last_search = self._policy.search(env.position, self._simulations)
            return int(self.last_search.actions[0])
        self._policy.reset()
        self._policy.memory = self._memories.setdefault(agent, self._policy.memory)
        return self._policy.act(obs, action_mask=info.get(Columns.ACTION_MASK), reward=reward, explore=self._explore)


class RandomPlayer:
    """Uniform over the legal moves."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._policies: dict[Any, Policy] = {}

    def new_game(self) -> None:
        pass

    def move(self, env: Any, agent: Any, obs: Any, info: Mapping[str, Any], reward: float) -> Any:
        if agent not in self._policies:
            blueprint = Blueprint(RandomRLModule, env.get_observation_space(agent), env.get_action_space(agent))
            self._policies[agent] = Policy(blueprint, {}, self._seed + len(self._policies))
        return self._policies[agent].act(obs, action_mask=info.get(Columns.ACTION_MASK))


class MCTSPlayer:
    """OpenSpiel's MCTS bot: one random rollout per simulation, a UCT constant of 2, and solving on."""

    def __init__(self, env: Any, simulations: int, seed: int) -> None:
        import pyspiel

        kind = env.game.get_type() if hasattr(env, "game") else None
        if (
            kind is None
            or kind.information != pyspiel.GameType.Information.PERFECT_INFORMATION
            or kind.dynamics != pyspiel.GameType.Dynamics.SEQUENTIAL
            or kind.reward_model != pyspiel.GameType.RewardModel.TERMINAL
        ):
            raise ValueError(
                "mcts plays OpenSpiel games with turns, nothing hidden, and rewards only at the end. "
                "Play against random or another checkpoint."
            )
        seed %= 2**31
        self._evaluator = pyspiel.RandomRolloutEvaluator(1, seed)
        self._bot = pyspiel.MCTSBot(env.game, self._evaluator, 2.0, simulations, 1000, True, seed, False)

    def new_game(self) -> None:
        pass

    def move(self, env: Any, agent: Any, obs: Any, info: Mapping[str, Any], reward: float) -> Any:
        return self._bot.step(env.position)


class Person:
    """Whoever is at the terminal."""

    def new_game(self) -> None:
        pass

    def move(self, env: Any, agent: Any, obs: Any, info: Mapping[str, Any], reward: float) -> int:
        names = {action: env.position.action_to_string(agent, action) for action in env.position.legal_actions(agent)}
        print(f"\n{env.describe_for(agent)}")
        print("Legal moves:", ", ".join(f"{action} ({name})" for action, name in names.items()))
        choices = {name.lower(): action for action, name in names.items()} | {str(action): action for action in names}
        while (answer := input("Your move, or q to quit: ").strip().lower()) not in choices:
            if answer in ("q", "quit"):
                raise EOFError
            print(f"{answer!r} is not a legal move. Type one of {', '.join(map(str, names))}.")
        return int(choices[answer])


class _Announcing(PolicyPlayer):
    """Says what it plays and why, unless that would give something away."""

    def move(self, env: Any, agent: Any, obs: Any, info: Mapping[str, Any], reward: float) -> Any:
        action = super().move(env, agent, obs, info, reward)
        if env.hides_nothing:
            from rl.games.views import position_view

            print(f"Player {agent} plays {env.position.action_to_string(agent, action)}.")
            print(position_view(self._policy.actor, env, self.last_search), end="")
        return action


def require_search(env: Any, policy: Policy, simulations: int) -> None:
    """Refuse a game or a policy that cannot be searched, before anything is played."""
    from rl.games.search import Search

    Search(policy.actor, env, simulations)


def game_score(own: Iterable[float], others: Iterable[float]) -> float:
    """1 if one side's mean return is above that of the other seats, 0.5 if they are equal, and 0 otherwise."""
    return (1 + float(np.sign(fmean(own) - fmean(others)))) / 2


def play_game(
    env: MultiAgentEnv, players: Mapping[Any, Player], seed: int, opener: Player | None = None
) -> dict[Any, float]:
    """Each agent's return. If there is an `opener`, it makes everyone's first moves."""
    returns = dict.fromkeys(players, 0.0)
    for _ in _turns(env, players, seed, opener, returns):
        pass
    return returns


def _turns(
    env: MultiAgentEnv, players: Mapping[Any, Player], seed: int, opener: Player | None, returns: dict[Any, float]
) -> Iterator[Collection[Any]]:
    """Play a game, and add its rewards to `returns`. Before each turn, it yields the agents who are to move."""
    for player in players.values():
        player.new_game()
    since_move = dict.fromkeys(players, 0.0)
    moves: Counter[Any] = Counter()
    obs, infos = env.reset(seed=seed)
    while True:
        yield obs.keys()
        actions = {}
        for agent, seen in obs.items():
            view = env, agent, seen, infos.get(agent, {}), since_move[agent]
            actions[agent] = players[agent].move(*view)  # Even in the opening: a recurrent player must see it.
            if opener and moves[agent] < OPENING_MOVES:
                actions[agent] = opener.move(*view)
            moves[agent], since_move[agent] = moves[agent] + 1, 0.0
        obs, rewards, terminateds, truncateds, infos = env.step(actions)
        for agent, reward in rewards.items():
            returns[agent] += reward
            since_move[agent] += reward
        if terminateds.get("__all__") or truncateds.get("__all__"):
            return
        obs = {agent: seen for agent, seen in obs.items() if not (terminateds.get(agent) or truncateds.get(agent))}


def play_match(
    env: MultiAgentEnv, player: Player, opponent: Player, games: int, seed: int, random_openings: bool = False
) -> dict[str, Any]:
    """`player` takes the seats in turn.

    Each deal and opening is played once from every seat, so luck favours neither side. `winnings` is the player's
    mean return.
    """
    winnings: list[float] = []
    seats, outcomes = MultiAgentEnv.agent_ids(env), Counter[float]()
    for own, returns in _games(env, player, opponent, games, seed, random_openings):
        winnings.append(returns.pop(own))
        outcomes[game_score(winnings[-1:], returns.values() or [0])] += 1
    # The games of a round share their deal, so only the rounds are independent.
    rounds = [fmean(winnings[start : start + len(seats)]) for start in range(0, games, len(seats))]
    mean, margin = fmean(winnings), 1.96 * stdev(rounds) / math.sqrt(len(rounds)) if len(rounds) > 1 else None
    score = (outcomes[1] + outcomes[0.5] / 2) / games
    return {
        "episodes": games,
        "wins": outcomes[1],
        "draws": outcomes[0.5],
        "losses": outcomes[0],
        "score": score,
        "confidence_interval": list(wilson_interval(score, games)),
        "winnings": mean,
        "winnings_interval": None if margin is None else [mean - margin, mean + margin],
    }


def _games(
    env: MultiAgentEnv, player: Player, opponent: Player, games: int, seed: int, random_openings: bool
) -> Iterator[tuple[Any, dict[Any, float]]]:
    """The player's seat and everyone's returns, for each game. A player that searches plays many side by side."""
    seats = MultiAgentEnv.agent_ids(env)
    at_once = player.games_at_once(env) if isinstance(player, PolicyPlayer) else 1
    for first in range(0, games, at_once):
        played, running = [], []
        for game in range(first, min(games, first + at_once)):
            round_, own = seed + game // len(seats), seats[game % len(seats)]
            board, other = (env, opponent) if at_once == 1 else (copy.copy(env), copy.copy(opponent))
            players = {agent: player if agent == own else other for agent in seats}
            opener = RandomPlayer(round_ * len(seats)) if random_openings else None
            played.append((own, returns := dict.fromkeys(seats, 0.0)))
            running.append((board, own, _turns(board, players, round_, opener, returns)))
        while running:
            movers = [next(turns, None) for _, _, turns in running]
            due = [board for (board, own, _), agents in zip(running, movers) if agents and own in agents]
            if due and at_once > 1:
                cast(PolicyPlayer, player).plan(due)
            running = [game for game, agents in zip(running, movers) if agents is not None]
        yield from played


def play_against(env: Any, policy: Policy, seat: int, seed: int, simulations: int | None = None) -> None:
    """One OpenSpiel game in the terminal, with `policy` in every other seat."""
    if seat not in env.agent_ids():
        raise ValueError(f"Seat {seat} is no player of {env.game}. Choose from {env.agent_ids()}.")
    if simulations:
        require_search(env, policy, simulations)
    print(f"You are player {seat} in {env.game}.")
    opponent = _Announcing(policy, env.is_exploitable, simulations)
    returns = play_game(env, {agent: Person() if agent == seat else opponent for agent in env.agent_ids()}, seed)
    own = returns.pop(seat)
    print(f"\n{env.render().rstrip()}")
    if returns:
        print({1: "You win.", 0.5: "A draw.", 0: "You lose."}[game_score([own], returns.values())], end=" ")
    print(f"Your return is {own:g}.")


def play_episode(env: Any, policy: Policy, seed: int | None, on_step: Any = None) -> float:
    """The greedy return of one episode in a Gymnasium env. `on_step()` is called after the reset and each step."""
    policy.reset()
    (obs, info), total, reward, over = env.reset(seed=seed), 0.0, 0.0, False
    while True:
        if on_step:
            on_step()
        if over:
            return total
        action = policy.act(obs, action_mask=info.get(Columns.ACTION_MASK), reward=reward)
        obs, reward, terminated, truncated, info = env.step(action)
        total, over = total + float(reward), terminated or truncated
