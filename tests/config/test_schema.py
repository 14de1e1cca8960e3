"""The JSON Schema for config files."""

import argparse
import json
from functools import cache, partial
from pathlib import Path

import gymnasium as gym
import jsonschema
import pytest
import yaml
from torch.optim.lr_scheduler import StepLR

import rl
from rl.algorithms.config_file import checked_checkpoints, to_document
from rl.algorithms.registry import ALGORITHMS
from rl.cli import schema
from rl.cli.main import main
from rl.config.documents import read_document

ROOT = Path(__file__).parents[2]
FILES = [*ROOT.glob("configs/**/*.*"), *ROOT.glob("rl/presets/*.yaml"), *ROOT.glob("tests/fixtures/**/resolved.*")]


@cache
def validator(algo=None):
    return jsonschema.Draft7Validator(schema.file_schema(algo))


@pytest.mark.parametrize("algo", [None, "dqn"])
def test_the_command_prints_a_valid_schema(algo, capsys):
    assert schema.run(argparse.Namespace(algo=algo)) == 0
    printed = json.loads(capsys.readouterr().out)
    jsonschema.Draft7Validator.check_schema(printed)
    n_step = printed["$defs"]["DQN"]["properties"]["training"]["properties"]["n_step"]
    assert n_step["default"] == 16 and "bootstraps" in n_step["description"]


@pytest.mark.parametrize("file", FILES, ids=lambda file: str(file.relative_to(ROOT)))
def test_the_files_that_we_ship_are_accepted(file):
    validator().validate(read_document(file))


def test_a_runs_resolved_config_is_accepted(tmp_path):
    settings = ["train_batch_size_per_learner=64", "num_epochs=1"]
    assert main(["train", "CartPole-v1", "--stop-iterations", "1", "--out", str(tmp_path), "--set", *settings]) == 0
    document = read_document(tmp_path / "resolved.yaml")
    assert document.keys() >= {"stop", "checkpoints"}
    validator().validate(document)


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_any_written_config_is_accepted(algo):
    config = rl.AlgorithmConfig(algo)
    wanted = {
        "lr_schedulers": {"a": [partial(StepLR, step_size=2)]},
        "env_to_module_connector": [rl.FrameStacking(num_frames=2), rl.MeanStdFilter],
        "policies": {"a", "b"},
        "rl_module_spec": rl.MultiRLModuleSpec({"a": rl.RLModuleSpec(rl.RandomRLModule)}),
        "algorithm_config_overrides_per_module": {"a": {"grad_clip": None}},
        "evaluation_config": {"env_config": {"x": 1}},
        "observation_space": gym.spaces.Discrete(2),
        "use_league": True,
    }
    config.update_from_dict({name: wanted[name] for name in wanted.keys() & config.declared_settings().keys()})
    validator().validate(to_document(config))
    validator(algo).validate(to_document(config))


@pytest.mark.parametrize(
    "text",
    [
        "{training.lr: 0.1, environment.env_config.size: 3, stop.steps: 5, stop.league/elo/main: 100}",
        "{algo: sac, training: {actor_lr: [[0, 0.1], [9, 0]], grad_clip: none, n_step: 3.0}}",
        "{self_play: , training: {lr_schedulers: {_use: StepLR, step_size: 1}}, stop: {return: null}}",
        "{callbacks: {on_train_result: 'mine:log'}, learners: {learner_class: 'mine:L'}}",
        "{framework: {framework: torch}}",
        "{algo: 'mine:Reinforce', training: {bonus: 1}}",
        "{environment: {tasks: [{name: a, url: 'http://localhost/api', weight: 2}]}, server: {port: 0}}",
    ],
)
def test_each_way_to_write_a_setting_is_accepted(text):
    validator().validate(yaml.safe_load(text))


@pytest.mark.parametrize(
    "text",
    [
        "{algo: PP0}",
        "{trainig: {lr: 0.1}}",
        "{training: {clip_parm: 0.1}}",
        "{training: {lr: fast}}",
        "{training: {gamma: 1.5}}",
        "{training: {num_epochs: 2.5}}",
        "{training: {num_epochs: none}}",
        "{training.gama: 0.9}",
        "{training.gamma: high}",
        "{env_runners: {batch_mode: complete}}",
        "{algo: dqn, training: {clip_param: 0.1}}",
        "{algo: DQN, training: {replay_buffer_config: {capcity: 9}}}",
        "{evaluation: {evaluation_config: {lr: 0.1}}}",
        "{multi_agent: {algorithm_config_overrides_per_module: {a: {seed: 1}}}}",
        "{stop: {step: 5}}",
        "{stop: {steps: many}}",
        "{checkpoints: {keep: 0}}",
        "{algo: GRPO, stop: {steps: 5}}",
        "{algo: GRPO, server: {prot: 80}}",
        "{algo: GRPO, trainer: {keep_batches: 3}}",
        "{algo: GRPO, environment: {tasks: [{name: a, dta: []}]}}",
    ],
)
def test_a_typo_or_a_wrong_type_is_refused(text):
    assert not validator().is_valid(yaml.safe_load(text))


def test_an_algorithm_of_your_own_gets_its_settings(tmp_path, monkeypatch):
    (tmp_path / "own_schema_algorithm.py").write_text(
        "import rl\nfrom rl.algorithms.setting import number, training\n"
        "class Config(rl.PPOConfig):\n    bonus = training(0.1, number(), 'A bonus.')\n"
        "class Own(rl.PPO):\n    config_class = Config\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    own = validator("own_schema_algorithm:Own")
    assert own.is_valid({"training": {"bonus": 1, "lr": 1}}) and not own.is_valid({"training": {"bonos": 1}})


def test_the_checkpoints_section_is_read_as_the_schema_says():
    assert checked_checkpoints({"every": 1e1, "keep": "none"}) == {"every": 10, "keep": None}
    with pytest.raises(ValueError, match="checkpoints.keep is 0, but must be a whole number of at least 1, or None"):
        checked_checkpoints({"keep": 0})
    with pytest.raises(ValueError, match="Did you mean 'every'"):
        checked_checkpoints({"evry": 1})
