"""Regularised self-play approaches an equilibrium of Kuhn poker, in which a player has to bluff at times."""

import argparse
import tempfile

import pyspiel

import rl

STEPS = 150_000

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--as-test", action="store_true", help="fail unless the exploitability falls from 0.46 below 0.1")
args = parser.parse_args()

config = (
    rl.preset("ppo-equilibrium", steps=STEPS)
    .environment("open_spiel:kuhn_poker")
    .rl_module(model_config={"fcnet_hiddens": [64, 64], "fcnet_activation": "relu"})
    .training(train_batch_size_per_learner=512)
    .reporting(min_sample_timesteps_per_iteration=STEPS // 10)
    .debugging(seed=0)
)
with config.build() as algo, tempfile.TemporaryDirectory() as folder:
    for _ in range(10):
        result = algo.train()
        print(f"{result['num_env_steps_sampled_lifetime']:7,} steps: exploitability {result['exploitability']:.3f}")
    policy = rl.load_policy(algo.save(folder))

game = pyspiel.load_game("kuhn_poker")
for card, name in enumerate(["jack", "queen", "king"]):
    state = game.new_initial_state().child((card + 1) % 3).child(card).child(0)
    bets = policy.to_open_spiel_policy(game).action_probabilities(state)[1]
    print(f"After a check, it bets a {name} {bets:.0%} of the time.")

if args.as_test:
    assert result["exploitability"] < 0.1
