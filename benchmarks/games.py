"""Train a game with the defaults of `rl train`, and hold the result against its target. Exits 1 on a miss.

For Connect Four, `pip install bitbully` adds the share of moves that a perfect solver calls blunders.
"""

import argparse
import sys
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import rl
from rl.arena import MCTSPlayer, PolicyPlayer, play_match
from rl.cli.main import main as command
from rl.games.exploitability import GameTree
from rl.games.network import GameNetwork
from rl.runtime.threads import threads_for

# By game: the least scores against MCTS with 1,000 simulations, by the network's own number of simulations.
BOARDS = {
    "connect_four": {0: 0.8, 64: 0.92},
    "othello": {0: None, 64: None},
    "breakthrough(rows=6,columns=6)": {0: None, 64: None},
}
CARDS = {"kuhn_poker": 0.02, "leduc_poker": 0.25}  # The most exploitability.
FORAGING, FORAGING_TARGET = "Foraging-8x8-2p-2f-coop-v3", 0.99
Figures = Iterator[tuple[str, bool]]  # A line each, and whether it meets its target.


class Noting(PolicyPlayer):
    """Keeps each position's history, and the move that it made there."""

    def __init__(self, policy: rl.Policy, simulations: int) -> None:
        super().__init__(policy, simulations=simulations)
        self.moves: list[tuple[tuple[int, ...], int]] = []

    def move(self, env: Any, *view: Any) -> Any:
        self.moves.append((tuple(env.position.history()), action := super().move(env, *view)))
        return action


def blunder_share(moves: list[tuple[tuple[int, ...], int]]) -> float:
    """The share of Connect Four moves that turn a win into a draw or a loss, or a draw into a loss."""
    import bitbully  # It is under the AGPL, so only this script uses it.

    solver = bitbully.BitBully()

    @cache
    def outcomes(history: tuple[int, ...]) -> dict[int, int]:
        board = bitbully.Board.from_moves(list(history)) if history else bitbully.Board()
        return {move: (score > 0) - (score < 0) for move, score in solver.score_all_moves(board).items()}

    return sum(outcomes(history)[move] < max(outcomes(history).values()) for history, move in moves) / len(moves)


def board_figures(game: str, folder: Path, games: int) -> Figures:
    env, policy = rl.OpenSpielEnv(game, egocentric=True), rl.load_policy(folder, seed=0)
    for simulations, target in BOARDS[game].items():
        player = Noting(policy, simulations)
        with threads_for(0):
            match = play_match(env, player, MCTSPlayer(env, 1000, 0), games, 0)
        low, high = match["confidence_interval"]
        line = f"{simulations} simulations against mcts:1000: {match['score']:.1%} ({low:.1%} to {high:.1%})"
        if game == "connect_four" and find_spec("bitbully"):
            line += f", blunders {blunder_share(player.moves):.1%} of {len(player.moves):,} moves"
        yield line + (f"; target {target:.0%}" if target else ""), match["score"] >= (target or 0)


def card_figures(game: str, folder: Path, games: int) -> Figures:
    env = rl.OpenSpielEnv(game, egocentric=True)
    value = GameTree(env).exploitability([GameNetwork(rl.load_policy(folder).actor, env)] * 2)
    yield f"exploitability of the last checkpoint {value:.4f}; target {CARDS[game]}", value <= CARDS[game]


def foraging_figures(game: str, folder: Path, games: int) -> Figures:
    with rl.Algorithm.from_checkpoint(folder, evaluation_duration=games, evaluation_config={"explore": True}) as algo:
        value = algo.evaluate()["env_runners"]["episode_return_mean"]
    yield f"team return {value:.3f} over {games} sampled episodes; target {FORAGING_TARGET}", value >= FORAGING_TARGET


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.games", description=__doc__)
    parser.add_argument("game", choices=[*BOARDS, *CARDS, FORAGING])
    parser.add_argument("--out", type=Path, required=True, help="the run's folder; a finished run is only measured")
    parser.add_argument("--seconds", default="1200", help="of training (default: 1200)")
    parser.add_argument("--games", type=int, default=400, help="per figure (default: 400)")
    parser.add_argument("--seed", default="0")
    args = parser.parse_args()
    if args.game == FORAGING:
        subject, figures = [FORAGING, "--preset", "ppo-cooperative"], foraging_figures
    elif args.game in CARDS:
        subject, figures = [f"open_spiel:{args.game}"], card_figures
    else:
        subject, figures = [f"open_spiel:{args.game}", "--algo", "AlphaZero"], board_figures
    options = ["--stop-seconds", args.seconds, "--seed", args.seed, "--out", str(args.out)]
    if not args.out.exists() and (status := command(["train", *subject, *options])):
        return status
    met = True
    for line, is_met in figures(args.game, args.out, args.games):
        print(f"{args.game}: {line}{'' if is_met else ', MISSED'}", flush=True)
        met &= is_met
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
