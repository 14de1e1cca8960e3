"""Used as a library, we leave the process as we found it. docs/process.md lists the exceptions."""

import copy
import gc
import logging
import os
import pkgutil
import random
import signal
import sys
import threading
import warnings
from importlib import import_module

import gymnasium as gym
import numpy as np
import pytest
import threadpoolctl
import torch

import rl
from rl.env import registry
from rl.runtime import threads
from tests.core.rl_module.test_modules import Noisy
from tests.helpers import Counter, box, same, small
from tests.processes import run_forked


def generators():
    return random.getstate(), np.random.get_state(legacy=False), torch.get_rng_state()


def draw():
    return random.gauss() + np.random.normal() + torch.rand(()).item()


def thread_counts():
    return torch.get_num_threads(), *(pool["num_threads"] for pool in threadpoolctl.threadpool_info())


def snapshot():
    return {
        "sys.path": list(sys.path),
        "environment": dict(os.environ),
        "folder": os.getcwd(),
        **dict(zip(["random", "numpy.random", "torch.random"], generators())),
        "threads": thread_counts()[0],
        "torch": (torch.is_grad_enabled(), torch.get_default_dtype(), torch.backends.mkldnn.enabled),
        "numpy": (np.geterr(), np.get_printoptions()),
        # As it is imported, a library may add filters for its own classes of warnings.
        "warnings": [own for own in warnings.filters if own[2].__module__ == "builtins"],
        "logging": (logging.root.level, list(logging.root.handlers)),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "collector": (gc.isenabled(), gc.get_threshold()),
        "envs": (list(gym.registry), registry.registered_envs(), copy.deepcopy(Dice.metadata)),
    }


def changes(before, after):
    return {name: f"{after[name]!s:.2000}" for name in before if not same(before[name], after[name])}


class Dice(Counter):
    observation_space, metadata = box(4), {"render_modes": []}

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, draw(), *rest

    def observe(self):
        return np.full(4, self.t, np.float32)


class Drawing(rl.PPO):
    """Draws outside our own methods too."""

    def __init__(self, config):
        super().__init__(config)
        self.first = draw()

    def train(self):
        return {**super().train(), "drawn": self.first + draw()}


def use_the_library(folder):
    from rl import compat

    with open(f"{folder}/own_env.py", "w") as file:
        file.write(f"from {__name__} import Dice\nclass Env(Dice): pass")
    with open(f"{folder}/run.yaml", "w") as file:
        file.write("{environment.env: 'own_env:Env', debugging.seed: 1, training.train_batch_size_per_learner: 64}")
    torch.optim.SGD([torch.zeros(1)])  # With its first optimiser, torch imports more of itself.
    torch.set_num_threads(2)
    before = snapshot()
    with rl.load_config(f"{folder}/run.yaml").training(num_epochs=1).build() as algo:
        algo.train(), algo.evaluate(), algo.save(f"{folder}/saved")
        assert not changes(before, snapshot()), changes(before, snapshot())
    with rl.Algorithm.from_checkpoint(f"{folder}/saved", trust=True) as algo:
        algo.train()
    rl.load_policy(f"{folder}/saved").act(np.zeros(4), explore=True)
    config = compat.PPOConfig().environment(Dice).debugging(seed=0).env_runners(num_env_runners=0)
    with config.training(train_batch_size_per_learner=128, num_epochs=1).build() as algo:
        algo.train(), algo.compute_single_action(np.zeros(4))
    assert not changes(before, snapshot()), changes(before, snapshot())


def use_ray():
    import_module("ray")  # It adds a folder of its own to sys.path.
    torch.optim.SGD([torch.zeros(1)])
    before = snapshot()
    with small(num_env_runners=1).build() as algo:
        algo.train()
    found = changes(before, snapshot())
    assert not found, found


def use_compat():
    def contents():
        modules = [module for name, module in sys.modules.items() if name.startswith("rl.") and "compat" not in name]
        classes = [c for m in modules for c in vars(m).values() if isinstance(c, type) and c.__module__ == m.__name__]
        return {
            (owner, name): (id(value), len(value) if isinstance(value, dict | list | set) else None)
            for owner in (*modules, *classes)
            for name, value in vars(owner).items()
            if not name.startswith("__") and not isinstance(value, type(sys))
        }

    for name in ["PPO", "APPO", "IMPALA", "DQN", "SAC", "BC", "MARWIL"]:
        getattr(rl, name)
    small().build().stop()
    before = contents()
    for listed in pkgutil.walk_packages(rl.compat.__path__, "rl.compat."):
        import_module(listed.name)
    config = rl.compat.PPOConfig().environment(rl.compat.make_multi_agent("CartPole-v1")).env_runners(num_env_runners=0)
    with config.training(train_batch_size_per_learner=128, num_epochs=1).build() as algo:
        algo.train()
    owners, after = {owner for owner, _ in before}, contents()
    changed = [key for key in before | after if key[0] in owners and before.get(key) != after.get(key)]
    assert not changed, changed


def test_typical_use_changes_nothing(tmp_path):
    run_forked("-c", f"from {__name__} import *; use_the_library({str(tmp_path)!r})")


def test_an_embedded_ray_leaves_nothing_changed():
    run_forked("-c", f"from {__name__} import *; use_ray()")


def test_compat_changes_no_module_or_class_of_the_core():
    run_forked("-c", f"from {__name__} import *; use_compat()")


def test_a_seeded_run_repeats_whatever_the_user_and_other_runs_draw_meanwhile(build):
    def run(meanwhile):
        algo, seen = build(small(Dice, Drawing, rl_module_spec=rl.RLModuleSpec(Noisy))), []
        for _ in range(2):
            meanwhile()
            seen.append(algo.train()["drawn"])
            meanwhile()
            algo.learner_group.update(algo.env_runner_group.sample(8))
        return seen, algo.get_weights()

    other, before = build(small(Dice, seed=1)), generators()
    alone = run(lambda: None)
    assert same(before, generators()) and alone[0][0] != alone[0][1]
    assert same(alone, run(draw)) and same(alone, run(other.train))


def test_a_run_without_a_seed_draws_from_the_users_generators(build):
    np.random.seed(3), random.seed(3), torch.manual_seed(3)
    expected = draw()
    np.random.seed(3), random.seed(3), torch.manual_seed(3)
    assert build(small(algo=Drawing, seed=None)).first == expected


def test_the_generators_come_back_after_an_error_and_from_runs_that_overlap_in_threads(build):
    inside, may_leave = threading.Event(), threading.Event()

    def wait(**kwargs):
        inside.set()
        assert may_leave.wait(60)

    def outlast_the_first(**kwargs):
        may_leave.set()
        thread.join(60)
        raise KeyError

    first = build(small(Dice).callbacks(on_train_result=wait))
    second = build(small(Dice, seed=1).callbacks(on_train_result=outlast_the_first))
    before, thread = generators(), threading.Thread(target=first.train)
    thread.start()
    assert inside.wait(60)
    with pytest.raises(KeyError):
        second.train()
    assert first.iteration == 1 and same(before, generators())


class Watching(Counter):
    seen = set()

    def observe(self):
        self.seen.add(thread_counts())
        return super().observe()


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    with threadpoolctl.threadpool_limits(2):
        torch.set_num_threads(2)
        yield thread_counts()
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    "env",
    [
        Watching,
        lambda: gym.vector.VectorWrapper(gym.vector.SyncVectorEnv([Watching])),
        rl.make_multi_agent(Watching),
    ],
    ids=["single", "vector", "multi-agent"],
)
def test_the_users_env_runs_with_the_users_threads(build, two_threads, env):
    Watching.seen.clear()
    algo = build(small(env, train_batch_size_per_learner=8, evaluation_duration=1))
    algo.train(), algo.evaluate()
    assert Watching.seen == {two_threads} == {thread_counts()}


@pytest.mark.parametrize(("switch", "inside"), [("", 1), ("0", 2)])
def test_thread_limits_can_be_turned_off(two_threads, monkeypatch, switch, inside):
    monkeypatch.setenv("RL_LIMIT_THREADS", switch)
    monkeypatch.setattr(threads, "_pools", threads._pools.__wrapped__)
    with threads.threads_for(0):
        with threads.users_threads():
            assert thread_counts() == two_threads
        assert torch.get_num_threads() == inside
    assert thread_counts() == two_threads
