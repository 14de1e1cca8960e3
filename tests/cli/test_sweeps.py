"""Search spaces in a config file, and `rl tune`."""

import argparse
import contextlib
import json

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rl
from rl.cli.schema import file_schema
from rl.cli.sweep_plan import make_plan
from rl.config.documents import read_document, to_yaml, with_overrides
from rl.config.search import find_spaces, with_values
from tests.cli.test_commands import run
from tests.damage import damaged_json

ENV = """
from tests.helpers import Counter

class Paid(Counter):
    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, 1 / self.options["price"], *rest
"""
SWEEP = {
    "environment": {"env": "paid_env:Paid", "env_config": {"price": {"grid_search": [2, 1, 0, 4]}}},
    "training": {"train_batch_size_per_learner": 64, "minibatch_size": 64, "lr": {"loguniform": [1e-5, 1e-2]}},
    "rl_module": {"model_config": {"fcnet_hiddens": [{"randint": [2, 5]}]}},
    "framework": {"compile": False},
    "stop": {"iterations": 4},
    "tune": {"num_samples": 1, "max_concurrent_trials": 1, "grace_period": 2},
}


@pytest.fixture
def file(tmp_path):
    (tmp_path / "paid_env.py").write_text(ENV)
    (tmp_path / "sweep.yml").write_text(to_yaml(SWEEP))
    return tmp_path / "sweep.yml"


@pytest.mark.ray
def test_poor_trials_stop_early_a_failure_is_one_line_and_the_best_config_trains(file, tmp_path, capsys):
    out = tmp_path / "out"
    assert run("tune", file, "--out", out, "--seed", 0) == 0
    printed = capsys.readouterr()
    assert "trial_00002 failed: " in printed.err and "division by zero" in printed.err
    lengths = [len((out / f"trial_0000{n}/result.json").read_text().splitlines()) for n in (0, 1, 3)]
    assert lengths == [4, 4, 2]
    best, chosen = rl.load_config(out / "best.yaml"), json.loads((out / "trial_00001/params.json").read_text())
    assert (best.env_config, best.lr) == ({"price": 1}, chosen["training.lr"])
    assert run("train", out / "best.yaml", "--out", tmp_path / "again") == 0
    assert run("tune", file, "--out", out) == 2 and "already holds a run" in capsys.readouterr().err
    before = (out / "trial_00001/result.json").read_bytes()
    assert run("tune", "--resume", out) == 0 and (out / "trial_00001/result.json").read_bytes() == before


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("training.lr={loguniform: [0, 1]}", "takes numbers above 0"),
        ("training.lr={uniform: [2, 1]}", "low below high"),
        ("training.lr={choice: []}", "a list of values"),
        ("training.gamma={uniform: [0.9, 1.1]}", "is 1.1, but must be a number from 0 to 1"),
        ("training.num_epochs={uniform: [1.5, 4]}", "must be a whole number"),
        ("stop={return: 5}", "might never end"),
        ("stop.steps={choice: [1, 2]}", "the same for all trials"),
        ("tune.scheduler=asah", "Did you mean 'asha'"),
        ("tune.scheduler=pbt", "cannot vary environment.env_config.price"),
        ("tune.metric=evaluation/score", "never evaluate"),
    ],
)
def test_a_mistake_is_one_line_before_ray_starts(file, tmp_path, capsys, change, words):
    assert run("tune", file, "--out", tmp_path / "out", "--set", change) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line and file.name in line and not (tmp_path / "out").exists()


def test_rl_train_points_to_rl_tune_and_the_schema_takes_spaces(file, capsys):
    jsonschema.validate(read_document(file), file_schema("PPO"))
    assert run("train", file) == 2 and "rl tune" in capsys.readouterr().err
    assert run("train", "CartPole-v1", "--set", "lr={uniform: [0, 1]}") == 2 and "rl tune" in capsys.readouterr().err


def test_values_go_where_their_spaces_were():
    values = {"environment.env_config.price": 3, "training.lr": 0.5, "rl_module.model_config.fcnet_hiddens.0": 7.0}
    changes = ["environment.env_config.price=3", "training.lr=0.5", "rl_module.model_config.fcnet_hiddens=[7]"]
    assert repr(with_values(SWEEP, find_spaces(SWEEP), values)) == repr(with_overrides(SWEEP, changes))


@given(st.data())
def test_a_damaged_sweep_is_a_plan_or_a_clear_error(tmp_path_factory, data):
    file = tmp_path_factory.getbasetemp() / "sweep.json"
    file.write_text(json.dumps(data.draw(damaged_json({**SWEEP, "environment": {"env": "CartPole-v1"}}))))
    with contextlib.suppress(ValueError):
        assert make_plan(argparse.Namespace(file=file, resume=None, seed=None, set=[])).spaces


@pytest.mark.large
@pytest.mark.ray
@pytest.mark.parametrize("scheduler", ["pbt", "median"])
def test_the_other_schedulers_run_and_stay_within_the_ranges(tmp_path, capsys, scheduler):
    training = {**SWEEP["training"], "gamma": {"uniform": [0.99, 1]}}
    options = {"num_samples": 2, "scheduler": scheduler, "grace_period": 1}
    document = {**SWEEP, "environment": {"env": "CartPole-v1"}, "rl_module": {}, "training": training, "tune": options}
    (tmp_path / "a.yaml").write_text(to_yaml(document))
    assert run("tune", tmp_path / "a.yaml", "--out", tmp_path / "out", "--seed", 0) == 0
    assert "The best of 2" in capsys.readouterr().out and 0.99 <= rl.load_config(tmp_path / "out/best.yaml").gamma <= 1


LLM_SWEEP = {
    "rl_module": {"model": "tiny"},
    "environment": {"tasks": [{"name": "t", "data": ["Go on."], "reward_funcs": "rl.llm.toy_rewards:letters"}]},
    "env_runners": {"group_size": 4, "max_new_tokens": 4, "filters": {"zero_advantage": "monitor"}},
    "training": {"max_steps": 2, "prompts_per_batch": 1, "lr": {"grid_search": [1e-4, 1e-2]}},
    "tune": {"max_concurrent_trials": 1, "scheduler": "none"},
}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("training.max_steps=null", "might never end"),
        ("training.max_steps={choice: [1, 2]}", "the same whole number"),
        ("checkpointing.save_path=shared", "has no checkpointing"),
        ("server.port=0", "has no server"),
    ],
)
def test_a_language_models_trials_need_an_end_and_share_nothing(tmp_path, capsys, change, words):
    (tmp_path / "a.yaml").write_text(to_yaml(LLM_SWEEP))
    assert run("tune", tmp_path / "a.yaml", "--set", change) == 2 and words in capsys.readouterr().err


@pytest.mark.large
@pytest.mark.ray
def test_a_language_model_is_tuned_and_its_best_config_trains(tmp_path, capfd):
    (tmp_path / "a.yaml").write_text(to_yaml(LLM_SWEEP))
    assert run("tune", tmp_path / "a.yaml", "--out", tmp_path / "out", "--seed", 0) == 0
    printed = "".join(capfd.readouterr())
    assert "The best of 2" in printed and "Checkpoint successfully" not in printed
    assert run("train", tmp_path / "out/best.yaml", "--out", tmp_path / "again") == 0
    assert (tmp_path / "again/global_step_2").is_dir()
