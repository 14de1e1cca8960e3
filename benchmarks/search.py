"""Simulations per CPU second, over those of OpenSpiel's Python MCTS with the same network. The target is 10.

Both search Connect Four positions with the network of `rl train`, on one thread. OpenSpiel's searches one at a time.
"""

import argparse
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np
import torch
from open_spiel.python.algorithms import mcts

import rl
from rl.cli.defaults import default_config
from rl.core.rl_module.spec import Blueprint
from rl.runtime.threads import threads_for

SIMULATIONS, GAMES = 64, 512


class NetworkEvaluator(mcts.Evaluator):
    """One forward pass per position, which gives both its value and its priors."""

    def __init__(self, module: Any, env: rl.OpenSpielEnv) -> None:
        self._module, self._env, self.logits = module, env, {}

    def evaluate(self, state: Any) -> np.ndarray:
        player = state.current_player()
        batch = {"obs": torch.from_numpy(self._env.observe_many([state], [player]))}
        with torch.no_grad():
            output = self._module.forward_inference(batch)
            value = self._module.compute_values(batch, output["embeddings"]).item()
        self.logits[state.history_str()] = output["action_dist_inputs"][0].numpy()
        return np.array([value, -value] if player == 0 else [-value, value])

    def prior(self, state: Any) -> list[tuple[int, float]]:
        if state.history_str() not in self.logits:
            self.evaluate(state)
        weights = np.exp(self.logits[state.history_str()][legal := state.legal_actions()])
        return list(zip(legal, (weights / weights.sum()).tolist()))


def rate(search: Callable[[], int], seconds: float) -> float:
    """`search` returns how many simulations it made."""
    started, done = time.process_time(), 0
    while time.process_time() - started < seconds:
        done += search()
    return done / (time.process_time() - started)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search", description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="timed per measurement (default: 2)")
    seconds, rng = parser.parse_args().seconds, np.random.default_rng(0)
    env = rl.OpenSpielEnv("connect_four", egocentric=True)
    model = default_config("AlphaZero", "open_spiel:connect_four", None).model_config
    blueprint = Blueprint(rl.AlphaZeroModule, env.observation_space, env.action_space, model)
    policy = rl.Policy(blueprint, blueprint.build(0).get_state(), seed=0)
    positions = [env.game.new_initial_state() for _ in range(GAMES)]
    for position in positions:
        for column in rng.integers(7, size=rng.integers(7)):
            position.apply_action(column)

    def theirs() -> int:
        bot = mcts.MCTSBot(env.game, 2.0, SIMULATIONS, NetworkEvaluator(policy.module, env), solve=False)
        return bot.mcts_search(positions[rng.integers(GAMES)]).explore_count

    sides = {
        "OpenSpiel": theirs,
        f"{GAMES} games at once": lambda: policy.search(positions, SIMULATIONS).visits.sum(),
        "one game at a time": lambda: policy.search(positions[rng.integers(GAMES)], SIMULATIONS).visits.sum(),
    }
    with threads_for(0):
        rates = list(map(median, zip(*[[rate(side, seconds) for side in sides.values()] for _ in range(3)])))
    for name, own in zip(sides, rates):
        print(f"{name}: {own:,.0f} simulations/s, {own / rates[0]:.1f}×")


if __name__ == "__main__":
    main()
