"""The same classes on Ray."""

import contextlib
import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
import ray
import torch

import rl
from rl.data.samples import Samples
from rl.runtime import WorkerDied
from rl.runtime.ray_runtime import RayRef
from tests.helpers import MODULE, Counter, box, on_runners, random_batch, same, small, two_poles

pytestmark = pytest.mark.ray


def pids(algo):
    return algo.env_runner_group.foreach_env_runner(lambda runner: os.getpid())


def test_the_embedded_ray_listens_on_loopback_alone_and_runs_no_usage_reporter():
    ours = psutil.Process().children(recursive=True)
    listening, commands = set(), []
    for process in ours:
        with contextlib.suppress(psutil.NoSuchProcess):  # An earlier test's workers may be ending.
            listening |= {c.laddr.ip for c in process.net_connections() if c.status == psutil.CONN_LISTEN}
            commands += process.cmdline()
    assert listening and listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert not any(part.endswith("dashboard.py") for part in commands)


class Recording(rl.PPOLearner):
    def configure_optimizers_for_module(self, module_id, config):
        optimizer = torch.optim.SGD(self.module[module_id].parameters())
        self.register_optimizer(module_id=module_id, optimizer=optimizer, lr_or_lr_schedule=config.lr)

    def gradients(self):
        return {key: [p.grad for p in module.parameters()] for key, module in self.module.items()}


@pytest.fixture(scope="module")
def one_and_two():
    spaces = dict.fromkeys("ab", (box(4), gym.spaces.Discrete(2)))
    config = small(None, learner_class=Recording, lr=0.1, num_epochs=2, entropy_coeff=0.01, kl_target=1e-4)
    with (
        config.build_learner_group(spaces=spaces) as one,
        config.learners(num_learners=2).build_learner_group(spaces=spaces) as two,
    ):
        yield one, two


@pytest.mark.parametrize(
    "batches",
    [
        {"a": random_batch(40), "b": random_batch(20, 1)},
        {"a": random_batch(50, 2, segment=43), "b": random_batch(9, 3, segment=7)},
        {"a": random_batch(40, 4), "b": random_batch(6, 5, segment=6)},
        {"a": random_batch(1, 6), "b": random_batch(3, 7)},
    ],
    ids=["even", "uneven", "a module in one shard", "an empty shard"],
)
def test_two_learners_get_one_learners_gradient(one_and_two, batches):
    one, two = one_and_two
    expected, found = one.update(batches), two.update(batches)
    (gradients,) = one.foreach_learner(Recording.gradients)
    for own in two.foreach_learner(Recording.gradients):
        torch.testing.assert_close(own, gradients, atol=1e-5, rtol=0)
    assert same(*two.foreach_learner(lambda learner: learner.get_state()["modules"]))
    torch.testing.assert_close(two.get_weights(), one.get_weights(), atol=1e-5, rtol=0)
    for key in "ab":
        for name in ("mean_kl_loss", "curr_kl_coeff", "total_loss", "num_module_steps_trained"):
            assert found[key][name] == pytest.approx(expected[key][name], abs=1e-5), name


def test_a_dead_learner_ends_the_run_and_its_checkpoint_opens_without_ray(one_and_two, tmp_path):
    one, two = one_and_two
    two.save_to_path(tmp_path)
    weights = two.get_weights()
    os.kill(two.foreach_learner(lambda learner: os.getpid())[1], 9)
    with pytest.raises(WorkerDied, match="A learner died"):
        two.update({"a": random_batch(40)})
    one.restore_from_path(tmp_path)
    assert same(one.get_weights(), weights)
    two.stop()


def test_runners_a_learner_and_evaluation_on_ray(build, tmp_path, monkeypatch):
    config = two_poles(
        num_env_runners=2, num_learners=1, env_to_module_connector=rl.MeanStdFilter(), policies_to_train=["a"]
    )
    algo = build(
        config.evaluation(
            evaluation_interval=1,
            evaluation_duration=5,
            evaluation_num_env_runners=2,
            evaluation_parallel_to_training=True,
        )
    )
    starts = algo.env_runner_group.sample(4)["a"]["obs"]
    assert len(np.unique(starts, axis=0)) == 4

    with monkeypatch.context() as patch:
        patch.setattr(RayRef, "get", lambda ref: pytest.fail("The driver fetched data."))
        results = [algo.train() for _ in range(2)]
    assert [result["evaluation"]["env_runners"]["num_episodes"] for result in results] == [5, 5]
    assert results[-1]["num_env_steps_sampled_lifetime"] == 132 and list(results[-1]["learners"]) == ["a"]

    algo.add_module(
        "c",
        weights=algo.get_weights()["a"],
        new_agent_to_module_mapping_fn=lambda agent, episode: "ac"[agent],
    )
    assert set(algo.evaluate()["env_runners"]["module_episode_returns_mean"]) == {"a", "c"}
    weights = algo.get_weights()
    assert same(on_runners(algo) + on_runners(algo, algo.eval_env_runner_group), [weights] * 4)
    rows = sum(result["learners"]["a"]["num_module_steps_trained"] for result in results)
    assert rows <= weights["a"]["connectors.0.count"] <= rows * 1.2  # Final observations make no row.

    with pytest.raises(ZeroDivisionError):
        algo.env_runner_group.foreach_env_runner(lambda runner: 1 / 0)
    os.kill(pids(algo)[0], 9)
    result = algo.train()["env_runners"]
    assert (result["num_env_runner_restarts"], result["num_env_steps_sampled"]) == (1, 64)
    assert same(on_runners(algo), [algo.get_weights()] * 2)

    here = {
        "num_env_runners": 0,
        "num_learners": 0,
        "evaluation_num_env_runners": 0,
        "evaluation_parallel_to_training": False,
    }
    with rl.Algorithm.from_checkpoint(algo.save(tmp_path), trust=True, **here) as restored:
        assert same(restored.get_weights(), algo.get_weights()) and restored.train()["training_iteration"] == 4


class Faulty(Counter):
    """On runners 1, 2 and 3 it blocks, raises and exits: the first time, or `always`."""

    def __init__(self, config):
        super().__init__()
        self.folder, self.fault = Path(config["folder"]), config["faults"][config.worker_index - 1]
        self.marker, self.always = self.folder / f"failed-{config.worker_index}", config.get("always")

    def step(self, action):
        if self.always or not self.marker.exists():
            self.marker.touch()
            {
                "block": lambda: time.sleep(600),
                "raise": lambda: {}["the env's own error"],
                "exit": lambda: os._exit(1),
            }[self.fault]()
        return super().step(action)

    def close(self):
        with (self.folder / f"closed-{os.getpid()}").open("a") as file:
            file.write("x")


@pytest.mark.parametrize(
    "name", ["APPO", *(pytest.param(n, marks=pytest.mark.large) for n in ("PPO", "IMPALA", "DQN", "SAC"))]
)
def test_runners_that_block_raise_and_exit_are_replaced_and_stop_leaves_nothing(build, tmp_path, name):
    options = {"folder": str(tmp_path), "faults": ["block", "raise", "exit"]}
    algo = build(small(Faulty, name, env_config=options, num_env_runners=3, sample_timeout_s=3, max_lag=2))
    for _ in range(4):
        result = algo.train()["env_runners"]
        assert result["num_env_steps_sampled"] == 64 and result["lag_max"] <= 2
    counts = result["num_fragments"]
    assert result["num_env_runner_restarts"] == 3 and counts["dropped"] >= 3
    assert counts["started"] == counts["delivered"] + counts["dropped"] + counts["in_flight"]
    processes = [psutil.Process(pid) for pid in pids(algo)]
    algo.stop()
    assert [(tmp_path / f"closed-{process.pid}").read_text() for process in processes] == ["xx"] * 3
    assert not any(
        process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        for process in psutil.wait_procs(processes, 10)[1]
    )


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("raise", RuntimeError, "(?s)Env runner 1 failed.*in step.*the env's own error"),
        ("block", TimeoutError, "sample_timeout_s=1"),
    ],
)
def test_a_runner_that_cannot_deliver_ends_the_run_without_an_update(build, tmp_path, fault, error, message):
    options = {"folder": str(tmp_path), "faults": [fault], "always": True}
    limits = {
        "raise": {"max_consecutive_env_runner_failures": 2},
        "block": {"restart_failed_env_runners": False, "sample_timeout_s": 1},
    }
    algo = build(small(Faulty, env_config=options, num_env_runners=1, **limits[fault]))
    with pytest.raises(error, match=message):
        algo.train()
    assert algo.learner_group.handles[MODULE].version == 1


def test_samples_lost_with_their_runner_are_counted_and_the_rest_is_trained(build):
    class Lost:
        def get(self):
            raise WorkerDied

    samples = Samples({MODULE: random_batch(10)})
    samples.parts[MODULE].append(type(samples.parts[MODULE][0])(Lost(), 0, 7))
    result = build(small()).learner_group.update(samples)[MODULE]
    assert (result["num_module_steps_trained"], result["num_module_steps_lost"]) == (10, 7)


def test_a_request_that_cannot_fit_says_what_was_asked_and_what_there_is():
    asked = r"2 × learner with 1 CPU and 0 GPU; 3 × env runner with 1 CPU and 99 GPU.*The cluster has \d+ CPU"
    with pytest.raises(ValueError, match=asked):
        small(num_env_runners=3, num_gpus_per_env_runner=99, num_learners=2, placement_timeout_s=1).build()
    assert ray.is_initialized()


def test_a_later_run_is_not_locked_out_of_the_embedded_ray(build):
    with pytest.warns(UserWarning, match="shares their cores"):
        algo = build(small(num_env_runners=1, num_cpus_per_env_runner=os.cpu_count() + 7, placement_timeout_s=1))
    assert algo.train()["num_env_steps_sampled_lifetime"] == 64


def test_one_remote_runner_evaluates_exactly_five_episodes_with_current_weights(build):
    settings = {"evaluation_num_env_runners": 1, "evaluation_duration": 5, "evaluation_interval": 1}
    algo = build(small(Counter, "DQN", **settings))
    assert [algo.train()["evaluation"]["env_runners"]["num_episodes"] for _ in range(2)] == [5, 5]
    assert same(on_runners(algo, algo.eval_env_runner_group), [algo.get_weights()])
