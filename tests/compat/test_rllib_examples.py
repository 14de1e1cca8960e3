"""RLlib's own example scripts, copied out of its wheel, migrated, and run where `ray.rllib` cannot be imported."""

import contextlib
import subprocess
import sys

import pytest

from benchmarks.migrated import BRIEFLY, ROOT, WarmRunner, copy_and_migrate
from rl.cli.main import main

pytestmark = pytest.mark.xdist_group("migrated")
TWO_AGENTS = ["--num-agents=2"]
QUICK = {
    "envs/custom_gym_env": [],
    "multi_agent/different_spaces_for_agents": [],
    "connectors/mean_std_filtering": [],
    "connectors/multi_agent_observation_preprocessor": [],
    "learners/ppo_with_custom_loss_fn": [],
    "rl_modules/custom_lstm_rl_module": [],
}
LARGE = {
    "envs/agents_act_in_sequence": [],
    "envs/agents_act_simultaneously": [],
    "multi_agent/multi_agent_cartpole": TWO_AGENTS,
    "multi_agent/multi_agent_pendulum": TWO_AGENTS,
    "multi_agent/custom_heuristic_policy": [],
    "multi_agent/two_step_game_with_grouped_agents": TWO_AGENTS,
    "multi_agent/rock_paper_scissors_heuristic_vs_learned": [],
    "multi_agent/rock_paper_scissors_learned_vs_learned": [],
    # A threshold of 0 has it add an opponent, and meet it.
    "multi_agent/self_play_with_open_spiel": [
        "--num-episodes-human-play=0",
        "--win-rate-threshold=0",
        "--min-league-size=4",
        "--stop-iters=2",
    ],
    "connectors/flatten_observations_dict_space": [],
    "connectors/prev_actions_prev_rewards": [],
    "connectors/single_agent_observation_preprocessor": [],
    "learners/ppo_with_torch_lr_schedulers": ["--stop-iters=2"],
    "rl_modules/action_masking_rl_module": [],
}


@pytest.fixture(scope="module")
def runner(request, tmp_path_factory):
    chosen = [
        item.callspec.params["script"]
        for item in request.session.items
        if "runner" in item.fixturenames and item.module is request.module
    ]
    folder = tmp_path_factory.mktemp("examples")
    copy_and_migrate(chosen, folder)
    with contextlib.closing(WarmRunner(folder)) as warm:
        yield warm


@pytest.mark.parametrize("script", [*QUICK, *(pytest.param(script, marks=pytest.mark.large) for script in LARGE)])
def test_a_migrated_example_trains(runner, script):
    status, output = runner.run(script, BRIEFLY + (QUICK | LARGE)[script], seconds=280)
    assert status == 0 and "Iteration 1:" in output, output[-3000:]


TUNED = """
import sys
import gymnasium as gym
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.algorithm import Algorithm
from ray.tune.registry import register_env

def note(*, algorithm, result, **kwargs):
    result["code"] = f"{type(algorithm).__module__} {'ray.rllib' in sys.modules}"

register_env("mine", lambda config: gym.make("CartPole-v1"))
config = PPOConfig().environment("mine").env_runners(num_env_runners=0).callbacks(on_train_result=note)
config.training(train_batch_size=tune.grid_search([128]), num_sgd_iter=1)
run = tune.RunConfig(stop={"timesteps_total": 256}, storage_path=sys.argv[1], verbose=0)
(trial,) = tune.Tuner("PPO", param_space=config, run_config=run).fit()
print(trial.metrics["code"], trial.metrics["training_iteration"], Algorithm.from_checkpoint(trial.checkpoint).iteration)
"""


@pytest.mark.large
def test_a_name_given_to_tune_runs_our_code_though_rllib_is_installed(tmp_path):
    (tmp_path / "tuned.py").write_text(TUNED)
    assert main(["migrate", "--write", str(tmp_path)]) == 0
    command = [ROOT / "tools/loopback", sys.executable, "tuned.py", tmp_path]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=280)
    assert "rl.compat.algorithms.built_in False 2 2" in done.stdout, done.stderr[-3000:]
