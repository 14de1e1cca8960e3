"""The defaults learn, on every seed. `pytest -m large -rP tests/algorithms/test_learning.py` shows the steps."""

import pytest

import rl

pytestmark = [pytest.mark.large, pytest.mark.timeout(900)]


@pytest.mark.parametrize("seed", [0, 1, 2])
@pytest.mark.parametrize(
    ("algo", "runners", "env", "goal", "budget"),
    [
        ("PPO", 0, "CartPole-v1", 450, 100_000),
        ("PPO", 0, "Acrobot-v1", -100, 200_000),
        ("PPO", 0, "Pendulum-v1", -250, 400_000),
        ("IMPALA", 0, "CartPole-v1", 450, 1_000_000),
        ("IMPALA", 1, "CartPole-v1", 450, 1_000_000),
        ("APPO", 0, "CartPole-v1", 450, 1_000_000),
        ("APPO", 1, "CartPole-v1", 450, 1_000_000),
    ],
)
def test_the_defaults_reach_the_return_within_the_steps(build, algo, runners, env, goal, budget, seed):
    trained = build(rl.AlgorithmConfig(algo).environment(env).env_runners(num_env_runners=runners).debugging(seed=seed))
    while True:
        result = trained.train()["env_runners"]
        assert result["num_env_steps_sampled_lifetime"] <= budget
        if result["episode_return_mean"] >= goal:
            break
    print(f"{algo}, {runners} remote runners, {env}, seed {seed}: {result['num_env_steps_sampled_lifetime']:,} steps")
