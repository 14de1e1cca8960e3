"""What the two Tune examples do not show."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest
from ray import tune
from ray.tune.search.variant_generator import generate_variants

import rl
from tests.helpers import Counter, small
from tests.processes import kill_tree, run_forked

SWEEP = """
import json, os, sys, time
import rl
from ray import tune
from tests.helpers import Counter, small

folder, resume = sys.argv[1], len(sys.argv) > 2

def watch(*, algorithm, result, **kwargs):
    result["code"] = type(algorithm).__module__, "ray.rllib" in sys.modules
    result["score"] = {"nested": -abs(algorithm.iteration - 3)}
    with open(f"{folder}/iterations", "a") as file:
        print(algorithm.iteration, file=file)
    while algorithm.iteration == 5 and not os.path.exists(f"{folder}/go"):
        time.sleep(0.1)

config = small("registered", num_env_runners=tune.grid_search([1])).callbacks(on_train_result=watch)
rl.register_env("registered", Counter)
trainable = rl.tune.trainable(config)
keep = tune.CheckpointConfig(checkpoint_frequency=1, num_to_keep=1, checkpoint_score_attribute="score/nested")
stop = {"num_env_steps_sampled_lifetime": 7 * 64}
run = tune.RunConfig(name="sweep", storage_path=folder, stop=stop, checkpoint_config=keep, verbose=0)
if resume:
    tuner = tune.Tuner.restore(f"{folder}/sweep", trainable, param_space=config)
else:
    tuner = tune.Tuner(trainable, param_space=config, run_config=run)
(result,) = tuner.fit()
path = result.get_best_checkpoint("score/nested", "max").path
with rl.Algorithm.from_checkpoint(path, trust=True, num_env_runners=0) as best:
    print(json.dumps([result.metrics["training_iteration"], result.metrics["code"], best.iteration]))
"""


@pytest.mark.large
def test_a_killed_sweep_goes_on_from_its_checkpoint_and_ranks_by_a_nested_key(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNE_GLOBAL_CHECKPOINT_S", "0.1")
    monkeypatch.setenv("TUNE_RESULT_BUFFER_LENGTH", "0")
    log, deadline = tmp_path / "iterations", time.monotonic() + 200

    def is_ready():
        """The trial waits in its fifth iteration, and Tune has written down its fourth in the background."""
        with contextlib.suppress(FileNotFoundError, ValueError):
            (state,) = (path.read_text() for path in tmp_path.glob("sweep/experiment_state-*.json"))
            return json.loads(state) and "5" in log.read_text() and re.search(r'training_iteration\\*": 4', state)

    with subprocess.Popen([sys.executable, "-c", SWEEP, tmp_path]) as first:
        try:
            # Tune rewrites its state in place, and starts anew from a torn one. So it is held still for each look.
            while True:
                first.send_signal(signal.SIGSTOP)
                os.waitid(os.P_PID, first.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
                if is_ready():
                    break
                first.send_signal(signal.SIGCONT)
                assert first.poll() is None and time.monotonic() < deadline, "The sweep never reached iteration 5."
                time.sleep(0.2)
        finally:
            kill_tree(first.pid)
    (tmp_path / "go").touch()
    printed = run_forked("-c", SWEEP, tmp_path, "resume")
    assert json.loads(printed.splitlines()[-1]) == [7, ["rl.algorithms.ppo.ppo", False], 3]
    iterations = log.read_text().split()
    assert iterations[:5] == list("12345") and iterations[5] in "45" and iterations[-1] == "7"


def test_an_env_registered_with_tune_is_found(build):
    tune.register_env("known to tune", Counter)
    assert build(small("known to tune", env_config={"length": 4})).train()["env_runners"]["episode_len_mean"] == 4


def test_search_spaces_are_found_anywhere_in_the_config():
    spec = rl.RLModuleSpec(model_config=rl.DefaultModelConfig(fcnet_hiddens=[tune.grid_search([4, 6])]))
    config = small(rl_module_spec=rl.MultiRLModuleSpec({"m": spec}), lr=[[0, tune.uniform(0.1, 0.2)], [9, 0]])
    with pytest.raises(ValueError, match="lr"):
        config.build()
    sizes = []
    for _, variant in generate_variants(config.to_dict()):
        with config.copy().update_from_dict(variant).build() as algo:
            sizes.append(algo.get_module("m").encoder.size)
            assert 0.1 <= algo.config.lr[0][1] <= 0.2
    assert sizes == [4, 6]
