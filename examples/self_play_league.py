"""The built-in league on tic-tac-toe: snapshots, prioritised opponents, Elo ratings and a win matrix."""

import argparse

import rl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--as-test", action="store_true", help="fail unless main outrates random and its first snapshot")
args = parser.parse_args()

config = (
    rl.PPOConfig()
    .environment("open_spiel:tic_tac_toe", env_config={"egocentric": True})
    .env_runners(num_envs_per_env_runner=64)
    .self_play(snapshot_win_rate=0.8, snapshot_interval=8, opponent_sampling="pfsp")
    .training(gamma=1.0, num_epochs=3, lr=2e-3, entropy_coeff=0.02, use_kl_loss=False)
    .debugging(seed=0)
)
with config.build() as algo:
    for _ in range(40):
        league = algo.train()["league"]

print(f"{'':10}{'elo':>6}  score against each")
for name, scores in zip(league["players"], league["win_matrix"]):
    print(f"{name:10}{league['elo'][name]:6.0f} ", *(f"{score:5.2f}" for score in scores))

if args.as_test:
    assert league["size"] >= 5
    assert league["elo"]["main"] > max(200, league["elo"]["main_v1"])
