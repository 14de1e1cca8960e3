"""Envs in worker processes, and calling a method of every copy wherever it runs."""

import os
import signal
import threading
from contextlib import closing

import gymnasium as gym
import numpy as np
import psutil
import pytest

import rl
from rl.env.workers import WorkerGroup
from tests.helpers import MODULE, Counter, same, small, two_poles


@pytest.mark.parametrize("centralized", [False, True])
def test_multi_agent_envs_give_the_same_batches_in_workers_as_in_a_loop(build, centralized):
    config = two_poles(num_envs_per_env_runner=3, model_config={"centralized_critic": centralized})
    loop, workers = (build(config.env_runners(gym_env_vectorize_mode=mode)) for mode in ("sync", "async"))
    for _ in range(2):
        expected, found = (algo.env_runner_group.sample(120) for algo in (loop, workers))
        assert all(same(vars(expected[key]), vars(found[key])) for key in "ab")
    assert len(workers.env_runner_group.recent_episodes) > 3
    assert workers.evaluate()["env_runners"]["num_episodes"] == 10


class Stateful(rl.make_multi_agent(Counter)):
    state_space = Counter.observation_space

    def state(self):
        return 10 * self.envs[0].observe()


def test_a_worker_sends_its_envs_own_state(build):
    algo = build(small(Stateful, model_config={"centralized_critic": True}, gym_env_vectorize_mode="async"))
    batch = algo.env_runner_group.sample(14)[MODULE]
    assert (batch["env_state"] == 10 * batch["obs"]).all() and batch["obs"].max() == 2


class Levels(Counter):
    def set_length(self, length, *, extra=0):
        self.options["length"] = length + extra
        return os.getpid()


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("agents", [False, True])
def test_call_envs_reaches_every_copy_under_its_wrappers(mode, agents):
    def wrapped():
        return gym.wrappers.RecordEpisodeStatistics(Levels())

    env = rl.make_multi_agent(wrapped) if agents else wrapped
    with small(env, gym_env_vectorize_mode=mode, max_episode_steps=9).build() as algo:
        with pytest.raises(ValueError, match="no method 'set_lenght'. Did you mean 'set_length'"):
            algo.env_runner_group.call_envs("set_lenght", 4)
        results = algo.env_runner_group.call_envs("set_length", 4, extra=1)
        pids = {result[0] if agents else result for result in results}
        assert len(results) == 2 and len(pids - {os.getpid()}) == (2 if mode == "async" else 0)
        assert algo.train()["env_runners"]["episode_len_min"] == 5
    assert not any(map(psutil.pid_exists, pids - {os.getpid()}))


@pytest.mark.ray
def test_call_envs_reaches_remote_runners(build):
    algo = build(small(Levels, num_env_runners=2))
    assert len(pids := algo.env_runner_group.call_envs("set_length", 5)) == 4 and len(set(pids)) == 2
    assert algo.train()["env_runners"]["episode_len_min"] == 5


@pytest.mark.parametrize("agents", [False, True])
def test_a_terminals_signals_leave_the_workers_running(build, agents):
    algo = build(small(rl.make_multi_agent(Levels) if agents else Levels, gym_env_vectorize_mode="async"))
    for pid in np.ravel(algo.env_runner_group.call_envs("set_length", 5)):
        os.kill(pid, signal.SIGINT), os.kill(pid, signal.SIGHUP)
    assert algo.train()["env_runners"]["episode_len_min"] == 5


class Awkward(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


class Failing(rl.make_multi_agent(Counter)):
    how = None

    def fail(self, how):
        self.how = how

    def step(self, actions):
        if self.how == "reply":
            return threading.Lock()
        raise Awkward("this", "that") if self.how == "awkward" else KeyError("lost")


@pytest.mark.parametrize(
    ("how", "words"),
    [("plain", r"(?s)lost.*In the env's process"), ("awkward", "Awkward: this and that"), ("reply", "cannot pickle")],
)
def test_a_multi_agent_workers_failure_is_raised_here(how, words):
    with closing(WorkerGroup(lambda _: Failing(), 2, Failing())) as group:
        group.call("fail", [how], {})
        with pytest.raises((KeyError, RuntimeError, TypeError), match=words):
            group.step({1: {}})
