"""PPO with the default settings solves CartPole, and the saved policy plays without the algorithm."""

import argparse
import tempfile

import gymnasium as gym

import rl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--as-test", action="store_true", help="fail unless it reaches 450 within 100,000 steps")
args = parser.parse_args()

config = rl.AlgorithmConfig().environment("CartPole-v1").debugging(seed=0)
with config.build() as algo, tempfile.TemporaryDirectory() as folder:
    mean, steps = 0.0, 0
    while not mean >= 450 and steps + config.total_train_batch_size <= 100_000:
        result = algo.train()
        mean, steps = result["env_runners"]["episode_return_mean"], result["num_env_steps_sampled_lifetime"]
        print(f"{steps:7,} steps: return {mean:.1f}")
    policy = rl.load_policy(algo.save(folder))

env = gym.make("CartPole-v1")
(obs, _), total, over = env.reset(seed=0), 0.0, False
while not over:
    obs, reward, terminated, truncated, _ = env.step(policy.act(obs))
    total, over = total + reward, terminated or truncated
print(f"The loaded policy scored {total}.")

if args.as_test:
    assert mean >= 450 and total >= 450
