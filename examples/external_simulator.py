"""Training on simulators that call us over HTTP. Here they are threads, but they could be any programs, anywhere.

Each shows a light on the left or the right, and pays for the action that names its side.
"""

import argparse
import random
import threading
from contextlib import suppress

import gymnasium as gym

import rl
from rl.client import Client, EpisodeGone


def simulate(url):
    with Client(url) as client, suppress(EpisodeGone, TimeoutError):  # Either is raised once training has stopped.
        while True:
            side = random.randrange(2)
            action = client.reset(side)
            for step in range(1, 11):
                reward, side = float(action == side), random.randrange(2)
                action = client.step(side, reward, terminated=step == 10)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--as-test", action="store_true", help="fail unless it reaches 9 of 10")
args = parser.parse_args()

spaces = {"observation_space": gym.spaces.Discrete(2), "action_space": gym.spaces.Discrete(2)}
config = rl.PPOConfig().environment(rl.ExternalEnv, env_config={**spaces, "port": 0})
config.training(gamma=0.0, train_batch_size_per_learner=256).reporting(metrics_num_episodes_for_smoothing=25)
with config.build() as algo:
    (url,) = algo.env_runner_group.call_envs("url")
    for _ in range(4):
        threading.Thread(target=simulate, args=(url,), daemon=True).start()
    for _ in range(40):
        mean = algo.train()["env_runners"]["episode_return_mean"]
        if mean >= 9:
            break
print(f"Return {mean:.1f} after {algo.iteration} iterations at {url}.")
if args.as_test:
    assert mean >= 9
