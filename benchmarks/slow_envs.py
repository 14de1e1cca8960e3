"""The share of the ideal rate that PPO reaches on 32 copies of an env that waits 20 ms, each in a worker process."""

import argparse
import time

import gymnasium as gym
import numpy as np

import rl

COPIES, WAIT_S, LENGTH, TARGET, WARM_UP = 32, 0.02, 100, 0.8, 6


class Slow(gym.Env):
    """A step waits, as for another program. The copies' episodes end at different steps."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (8,)), gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(8, np.float32), {}

    def step(self, action):
        time.sleep(WAIT_S)
        return np.zeros(8, np.float32), 1.0, self.np_random.random() < 1 / LENGTH, False, {}


class SlowPair(rl.MultiAgentEnv):
    possible_agents, observation_space, action_space = [0, 1], Slow.observation_space, Slow.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return dict.fromkeys([0, 1], np.zeros(8, np.float32)), {}

    def step(self, actions):
        obs, reward, over, _, _ = Slow.step(self, None)
        return dict.fromkeys(actions, obs), dict.fromkeys(actions, reward), {"__all__": over}, {}, {}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.slow_envs", description=__doc__)
    parser.add_argument("--iterations", type=int, default=5, help="timed iterations of 2,048 steps (default: 5)")
    args = parser.parse_args()
    for name, env in ("one agent", Slow), ("two agents", SlowPair):
        config = rl.PPOConfig().environment(env).debugging(seed=0)
        with config.env_runners(num_envs_per_env_runner=COPIES, gym_env_vectorize_mode="async").build() as algo:
            while not algo.train()["learners"][rl.DEFAULT_MODULE_ID]["compiled"] and algo.iteration < WARM_UP:
                pass  # The gradient step is compiled once, in a few seconds.
            started = time.perf_counter()
            steps = algo.env_runner_group.sample(2048 * args.iterations).env_steps
            sampling = steps / (time.perf_counter() - started) * WAIT_S / COPIES
            seconds = sum(algo.train()["time_this_iter_s"] for _ in range(args.iterations))
        training = steps / seconds * WAIT_S / COPIES
        print(f"{name}: {sampling:.0%} while sampling, {training:.0%} with updates  (target {TARGET:.0%})")


if __name__ == "__main__":
    main()
