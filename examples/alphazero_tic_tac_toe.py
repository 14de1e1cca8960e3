"""AlphaZero learns tic-tac-toe, and its network then plays OpenSpiel's MCTS bot, alone and with search."""

import argparse
import tempfile

import pyspiel

import rl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--as-test", action="store_true", help="fail unless it rarely loses alone, and never with search")
args = parser.parse_args()

config = (
    rl.AlphaZeroConfig()
    .environment("open_spiel:tic_tac_toe", env_config={"egocentric": True, "random_opening": 4})
    .env_runners(num_envs_per_env_runner=256)
    .rl_module(model_config={"fcnet_hiddens": [128, 128], "fcnet_activation": "relu"})
    .training(symmetries=["mirror", "transpose"], train_batch_size_per_learner=1024, replay_capacity=4096, lr=4e-3)
    .framework(compile=False)  # The run is too short for compiling to pay.
    .debugging(seed=0)
)
with config.build() as algo, tempfile.TemporaryDirectory() as folder:
    for _ in range(16):
        algo.train()
    policy = rl.load_policy(algo.save(folder))

game, losses = pyspiel.load_game("tic_tac_toe"), {}
for simulations in 0, 32:
    ours = policy.to_open_spiel_bot(game, simulations=simulations)
    theirs = pyspiel.MCTSBot(game, pyspiel.RandomRolloutEvaluator(1, 0), 2.0, 200, 100, True, 0, False)
    seatings = [[ours, theirs], [theirs, ours]] * 10
    returns = [pyspiel.evaluate_bots(game.new_initial_state(), bots, 0)[bots.index(ours)] for bots in seatings]
    losses[simulations] = returns.count(-1)
    print(f"{simulations} simulations: {returns.count(1)} wins, {returns.count(0)} draws, {returns.count(-1)} losses")

if args.as_test:
    assert losses[0] <= 3 and losses[32] == 0
