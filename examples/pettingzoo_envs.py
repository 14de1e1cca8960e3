"""PettingZoo's own envs as they come: turn-based tic-tac-toe, and rock-paper-scissors in the parallel API."""

import argparse

import pettingzoo
import torch

import rl


class AlwaysRock(rl.RLModule):
    def _forward(self, batch, **kwargs):
        return {"actions": torch.zeros(len(batch["obs"]), dtype=torch.int64)}


def train(make_env, learner, opponent, goal):
    config = (
        rl.PPOConfig()
        .environment(make_env)
        .multi_agent(
            policies={"main": None, "opponent": rl.RLModuleSpec(opponent)},
            policy_mapping_fn=lambda agent_id, episode: "main" if agent_id == learner else "opponent",
        )
        .training(train_batch_size_per_learner=1024, lr=3e-3, num_epochs=5)
        .debugging(seed=0)
    )
    with config.build() as algo:
        for _ in range(30):
            mean = algo.train()["env_runners"]["module_episode_returns_mean"]["main"]
            if mean >= goal:
                break
    print(f"Against {opponent.__name__}: return {mean:.2f} after {algo.iteration} iterations")
    return mean >= goal


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--as-test", action="store_true", help="fail unless it beats both opponents")
args = parser.parse_args()

# Moving first, random play gets 0.3 against random play. Against rock, the most that 15 rounds pay is 15.
won = [
    train(lambda: pettingzoo.make("aec", "classic/tictactoe_v3"), "player_1", rl.RandomRLModule, 0.8),
    train(lambda: pettingzoo.make("parallel", "classic/rps_v2"), "player_0", AlwaysRock, 13),
]
if args.as_test:
    assert all(won)
