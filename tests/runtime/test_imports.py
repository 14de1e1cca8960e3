"""Code beside a config file is found wherever the run needs it, and by nobody else."""

import sys
from importlib import import_module

import pytest

import rl
from rl.runtime import imports
from tests.processes import run_forked

# Each sibling is first imported at another moment.
ENV = """
import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv

gym.register("Beside-v0", entry_point="by_entry_point:Env")

class Env(CartPoleEnv):
    def step(self, action):
        import lazy_sibling
        obs, _, *rest = super().step(action)
        return obs, lazy_sibling.REWARD, *rest
"""
CONFIG = """
import_from: [../more]
environment: {env: "%s"}
env_runners: {num_envs_per_env_runner: 1}
training: {train_batch_size_per_learner: 64, num_epochs: 1}
debugging: {seed: 0}
"""
pytestmark = pytest.mark.filterwarnings("ignore:.*Overriding environment")


def check(algo):
    metrics = algo.train()["env_runners"]
    assert metrics["episode_return_mean"] == 2 * metrics["episode_len_mean"]


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(imports, "folders", [])
    files = {
        "home/beside_env.py": ENV,
        "home/by_entry_point.py": "from beside_env import Env",
        "home/unrelated.py": "",
        "more/lazy_sibling.py": "REWARD = 2.0",
        "home/run.yaml": CONFIG % "beside_env:Env",
        "home/by_id.yaml": CONFIG % "beside_env:Beside-v0",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    yield tmp_path / "home/run.yaml"
    for name in "beside_env", "by_entry_point", "lazy_sibling":
        sys.modules.pop(name, None)


@pytest.mark.parametrize("name", ["run.yaml", "by_id.yaml"])
def test_the_run_finds_the_code_and_the_users_own_imports_do_not(build, file, name):
    check(build(rl.load_config(file.with_name(name))))
    with pytest.raises(ModuleNotFoundError):
        import_module("unrelated")


def test_the_code_finds_its_siblings_when_the_user_calls_it(file):
    env = rl.load_config(file).env()
    env.reset()
    assert env.step(0)[1] == 2


@pytest.mark.ray
def test_the_workers_of_a_ray_that_was_already_running_find_it(build, file):
    check(build(rl.load_config(file).env_runners(num_env_runners=1)))


@pytest.mark.ray
def test_a_trial_on_a_ray_that_was_already_running_finds_it(file, tmp_path):
    from ray import tune

    from rl.runtime import ray_session

    config = rl.load_config(file)
    trainable = rl.tune.trainable(config)
    ray_session.disconnect()  # `trainable` would keep the shared Ray running.
    run = tune.RunConfig(storage_path=str(tmp_path), stop={"training_iteration": 1}, verbose=0)
    (result,) = tune.Tuner(trainable, param_space=config, run_config=run).fit()
    assert result.metrics["env_runners"]["episode_return_mean"] == 2 * result.metrics["env_runners"]["episode_len_mean"]


def test_a_new_process_resumes_from_the_checkpoint_alone_with_spawned_env_workers(build, file, tmp_path):
    build(rl.load_config(file)).save(tmp_path / "saved")
    script = f"""
import multiprocessing, os, sys, rl
from {__name__} import check
multiprocessing.set_start_method("spawn")
before = list(sys.path), os.environ.get("PYTHONPATH")
with rl.Algorithm.from_checkpoint(sys.argv[1], trust=True, gym_env_vectorize_mode="async") as algo:
    check(algo)
assert (sys.path, os.environ.get("PYTHONPATH")) == before
"""
    run_forked("-c", script, tmp_path / "saved")
