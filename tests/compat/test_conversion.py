"""`rl migrate --checkpoint` on checkpoints that the installed RLlib has just written."""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import rl
from rl import compat
from rl.cli.main import main

pytestmark = pytest.mark.xdist_group("rllib")
HERE = Path(__file__).parent
RUNS = ["ppo_two_modules", "ppo_lstm", "appo_image", "impala", "dqn", "dqn_plain", "sac", "sac_discrete"]


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rllib")
    command = [
        HERE.parents[1] / "tools/loopback",
        "env",
        f"HOME={folder}",
        sys.executable,
        HERE / "rllib_runs.py",
        folder,
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr[-3000:]
    return folder


def convert(source, target):
    return main(["migrate", "--checkpoint", str(source), str(target)])


@pytest.mark.parametrize("run", RUNS)
def test_the_converted_modules_compute_what_rllibs_do(old, tmp_path, capsys, run):
    assert convert(old / run, tmp_path / "new") == 0
    assert "runs code" in capsys.readouterr().out.splitlines()[0]
    for module_id, (obs, logits, values) in torch.load(old / f"{run}.pt").items():
        module = rl.load_policy(tmp_path / "new", module_id).module
        for connector in module.connectors:
            obs = torch.as_tensor(connector.transform(np.asarray(obs), rl.ConnectorStep(None, None, None, False)))
        batch = {"obs": obs, "state_in": {key: torch.zeros(5, len(x)) for key, x in module.get_initial_state().items()}}
        torch.testing.assert_close(module.forward_inference(batch)["action_dist_inputs"], logits, atol=1e-5, rtol=0)
        if run.startswith("sac"):
            found = module.q_values(obs, None if module.is_discrete else obs[:, :1])[1]
            torch.testing.assert_close(found, values, atol=1e-5, rtol=0)
        elif values is not None:
            torch.testing.assert_close(module.compute_values(batch), values, atol=1e-5, rtol=0)


@pytest.mark.parametrize("run, optimizer", [("ppo_two_modules", "a_default_optimizer"), ("sac", "default_policy_qf")])
def test_training_goes_on_with_the_settings_counters_and_moments(old, tmp_path, run, optimizer):
    convert(old / run, tmp_path / "new")
    saved = pickle.loads((old / run / "learner_group/learner/state.pkl").read_bytes())["optimizer"][optimizer]
    with compat.Algorithm.from_checkpoint(tmp_path / "new") as algo:
        own = algo.learner_group._learner.get_optimizer(saved["module_id"], optimizer[len(saved["module_id"]) + 1 :])
        moments = [own.state[parameter]["exp_avg"].numpy() for parameter in own.param_groups[0]["params"]]
        theirs = [state["exp_avg"] for state in saved["state"]["state"].values()]
        assert sorted(x.tobytes() for x in moments) == sorted(x.tobytes() for x in theirs)
        result = algo.train()
    assert result["training_iteration"] == 2 and 100 <= result["num_env_steps_sampled_lifetime"] <= 110


def test_it_restores_into_the_migrated_scripts_own_config(old, tmp_path, tiny, build, capsys):
    convert(old / "appo_image", tmp_path / "new")
    assert "register_env('image'" in capsys.readouterr().out
    with pytest.raises(ValueError, match=r"register_env\('image'"):
        compat.Algorithm.from_checkpoint(tmp_path / "new")
    space = gym.spaces.Box(-9, 9, (9, 6, 2))
    compat.register_env(
        "image",
        lambda _: gym.wrappers.TransformObservation(
            gym.make("CartPole-v1"), lambda obs: np.resize(obs, space.shape), space
        ),
    )
    algo = build(tiny("image", "APPO", model_config={"conv_filters": [[3, 4, 2], [4, 2, 1, "valid"]]}))
    with pytest.raises(ValueError, match="rl migrate --checkpoint"):
        algo.restore(old / "appo_image")
    algo.restore(tmp_path / "new")
    torch.testing.assert_close(algo.get_module().get_state(), rl.load_policy(tmp_path / "new").module.get_state())


def test_bad_input_is_refused_and_nothing_is_written(old, tmp_path, capsys):
    damaged = shutil.copytree(old / "dqn", tmp_path / "damaged")
    (damaged / "learner_group/learner/rl_module/default_policy/module_state.pkl").write_bytes(b"\x80\x04")
    cases = {"no checkpoint": (tmp_path / "none", "new"), "damaged": (damaged, "new"), "exists": (old / "dqn", damaged)}
    for cause, (source, target) in cases.items():
        assert convert(source, tmp_path / target) == 2
        assert cause in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [damaged]
