import json
import os
import sys

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import rl
from rl import load_config
from rl.algorithms import config_file
from rl.algorithms.config_file import from_document, to_document
from rl.algorithms.registry import ALGORITHMS
from rl.cli.main import main
from rl.config.documents import read_document, to_yaml, with_overrides
from rl.runtime import imports
from tests.damage import damaged_bytes, damaged_json
from tests.helpers import same
from tests.processes import run_fresh

DOCUMENT = {
    "algo": "appo",
    "environment": {"env": "CartPole-v1"},
    "training": {
        "lr": 3e-4,
        "train_batch_size_per_learner": 1e3,
        "lr_schedulers": [{"_use": "ExponentialLR", "gamma": 0.5}],
    },
    "rl_module": {"model_config": {"fcnet_hiddens": [8]}},
    "evaluation": {"evaluation_config": {"explore": True}},
    "stop": {"steps": 2e9},
}
FILES = {
    "yaml": """algo: appo  # A comment.
environment.env: CartPole-v1
training:
  <<: &rate {lr: 3e-4}
  train_batch_size_per_learner: 1e3
  lr_schedulers:
    - {_use: ExponentialLR, gamma: .5}
rl_module: {model_config: {fcnet_hiddens: [8]}}
evaluation: {evaluation_config: {explore: yes}}
stop:
  steps: 2.0e9
""",
    "toml": """algo = "appo"
environment.env = "CartPole-v1"
rl_module.model_config.fcnet_hiddens = [8]
evaluation.evaluation_config.explore = true
[training]
lr = 3e-4
train_batch_size_per_learner = 1e3
lr_schedulers = [{_use = "ExponentialLR", gamma = 0.5}]
[stop]
steps = 2.0e9
""",
    "json": json.dumps(DOCUMENT, indent=1),
}
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(20))
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{i + 1}: &a{i + 1} {{<<: [{f'*a{i}, ' * 9}]}}\n" for i in range(20))


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(imports, "folders", [])
    monkeypatch.setattr(config_file, "_NAMED", {})  # What other tests' files have named would add their folders.
    monkeypatch.setenv("PYTHONPATH", os.environ.get("PYTHONPATH", ""))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("kind", FILES)
def test_every_format_and_encoding_means_the_same(tmp_path, kind, encoding):
    file = tmp_path / f"run.{kind.upper()}"
    file.write_text(FILES[kind], encoding, newline="\n" if encoding == "utf-8" else "\r\n")
    assert read_document(file) == DOCUMENT


def test_sections_become_the_configs_settings_and_limits():
    config, stop = from_document(with_overrides(DOCUMENT, ["training.grad_clip=none", "stop.iterations=3"]))
    assert type(config) is rl.APPOConfig and (config.lr, config.grad_clip) == (3e-4, None)
    assert repr(config.train_batch_size_per_learner) == "1000" and config.lr_schedulers[0].keywords == {"gamma": 0.5}
    assert stop == {"num_env_steps_sampled_lifetime": 2e9, "training_iteration": 3}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *{"1E+3": 1e3, "-.5": -0.5, ".5e3": 500.0, "1_000": 1000, "010": 10, "no": False, "On": True}.items(),
        *((text, text) for text in ("1:30", "2024-01-02", "0x1F", "0o17", "1_", "=", "y")),
    ],
)
def test_yaml_has_no_surprising_numbers_and_text_that_looks_like_one_stays_text(tmp_path, text, value):
    (tmp_path / "a.yaml").write_text(f"x: {text}")
    (tmp_path / "b.yaml").write_text(to_yaml({"x": text}))
    assert repr(read_document(tmp_path / "a.yaml")["x"]) == repr(value)
    assert read_document(tmp_path / "b.yaml") == {"x": text}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("x: {a:, b:}", {"a": None, "b": None}),
        ("x: {on: 'no', b: !!str no}", {"on": "no", "b": "no"}),
        ("x:\n  <<: {a: 1, b: 1}\n  <<: {c: 1}\n  b: 2", {"a": 1, "b": 2, "c": 1}),
        ("%YAML 1.1\n---\nx: [010, n]", [10, "n"]),
    ],
)
def test_yamls_rarer_forms_keep_their_meaning(tmp_path, text, value):
    (tmp_path / "a.yaml").write_text(text)
    assert read_document(tmp_path / "a.yaml") == {"x": value}


@given(st.text("01_.e-x:?,#'[{&! \n\x85é", max_size=5) | st.text(max_size=200) | st.floats(allow_nan=False))
def test_any_value_survives_yaml(tmp_path_factory, value):
    document = {"x": value, "y": [value, {value: value}]}
    (file := tmp_path_factory.getbasetemp() / "any.yaml").write_bytes(to_yaml(document).encode())
    assert read_document(file) == document


def test_written_yaml_is_plain_to_people_and_to_older_parsers():
    sizes = [8]
    text = to_yaml({"training": {"lr": 1e-5, "a": sizes, "b": sizes}, "algo": [{"_use": "x"}]})
    assert text == "training:\n  lr: 1.0e-05\n  a: [8]\n  b: [8]\nalgo: [{_use: x}]\n"


@pytest.mark.parametrize(
    ("kind", "text", "words"),
    [
        ("yaml", "training: {lrr: 1}", "no setting 'lrr'. Did you mean 'lr'"),
        ("yaml", "trainig: {lr: 1, gamma: 1}", "no section 'trainig'. Did you mean 'training'"),
        ("toml", "algo = ''", "There is no algorithm ''"),
        ("yaml", "lr: 1", "Put it under training"),
        ("yaml", "env_runners: {lr: 1}", "Use training("),
        ("yaml", "training: {lr: fast}", "must be a number"),
        ("yaml", "stop: {step: 1}", "stop.step is unknown. Did you mean 'steps'"),
        ("yaml", "checkpoints: {keeep: 1}", "Did you mean 'keep'"),
        (
            "yaml",
            "rl_module: {model_config: {use_lstn: true}}\nenvironment.env: CartPole-v1",
            "Did you mean 'use_lstm'",
        ),
        ("yaml", "training: {lr_schedulers: {_use: ExponentalLR}}", "Did you mean 'ExponentialLR'"),
        ("yaml", "training: {learner_class: 'rl:PPOLerner'}", "Did you mean 'PPOLearner'"),
        ("yaml", "training: {learner_class: 'absent:Learner'}", "absent:Learner cannot be imported"),
        ("yaml", "training:\n  lr: 1\n  lr: 2", "'lr' is given a second time in line 3"),
        ("yaml", "training: {lr: 1}\ntraining.lr: 2", "'training.lr' is given a second time"),
        ("toml", "[training]\nlr = 1\nlr = 2", "'lr' is given a second time in line 3"),
        ("toml", "[training]\n[training]", "twice"),
        ("json", '{"training": {"lr": 1, "lr": 2}}', "'lr' is given a second time"),
        ("yaml", "algo: !!python/object/apply:builtins.print []", "has the tag"),
        ("yaml", "a: 1\n\tb: 2", "in line 2"),
        ("yaml", "", "must hold sections"),
        ("yaml", BOMB, "more than 50,000 values"),
        ("yaml", MERGE_BOMB, "more than 50,000 values"),
        ("yaml", "training:\n  <<: {gamma: 1}\n  lr: 1\n  lr: 2", "'lr' is given a second time in line 4"),
        ("yaml", "%YAML 1.3\n---\nalgo: PPO", "version"),
        ("yaml", "a: &a [*a]", "deeper than 32"),
        ("yaml", "a: " + "[" * 100_000, "deeper than 32"),
        ("yaml", "- " * 100_000, "deeper than 32"),
        ("json", "[" * 100_000, "deeper than 32"),
        ("toml", "a." * 100_000 + "a = 1", "deeper than 32"),
        ("toml", "x = {" + "a." * 100_000 + "a = 1}", "deeper than 32"),
        ("json", " " * 300_000, "larger than 256 KiB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_one_line_with_the_file_and_the_key(tmp_path, capsys, kind, text, words):
    (file := tmp_path / f"run.{kind}").write_text(text)
    assert main(["train", str(file), "--out", str(tmp_path / "run")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line and str(file) in line and not (tmp_path / "run").exists()


@settings(max_examples=400)
@given(st.sampled_from(sorted(FILES)), st.data())
def test_a_damaged_file_is_a_config_or_a_clear_error(tmp_path_factory, kind, data):
    file = tmp_path_factory.getbasetemp() / f"damaged.{kind}"
    nonsense = damaged_json(DOCUMENT).map(lambda document: json.dumps(document).encode())
    file.write_bytes(data.draw(damaged_bytes(FILES[kind].encode()) | (st.nothing() if kind == "toml" else nonsense)))
    try:
        load_config(file)
    except ValueError as error:
        assert str(error).startswith(str(file)) and "\n" not in str(error) and len(str(error)) < 1000


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_every_algorithms_settings_survive_a_file(tmp_path, algo):
    document = to_document(rl.AlgorithmConfig(algo))
    (tmp_path / "run.yaml").write_text(to_yaml(document))
    assert to_document(load_config(tmp_path / "run.yaml")) == document


def test_spaces_and_paths_survive_a_file(tmp_path):
    space = spaces.Dict(a=spaces.Box(np.float32([0, 1]), np.inf), b=spaces.Tuple([spaces.Discrete(2, start=1)]))
    config = rl.BCConfig().environment(observation_space=space).offline_data(input_=["data", "minari:a-v0"])
    (tmp_path / "run.yaml").write_text(to_yaml(to_document(config)))
    config = load_config(tmp_path / "run.yaml")
    assert config.observation_space == space and config.input_ == [os.path.abspath("data"), "minari:a-v0"]


def test_a_file_names_code_beside_it_and_the_resolved_config_reruns_it_from_anywhere(tmp_path):
    (tmp_path / "beside.py").write_text(
        "import rl\n"
        "Poles = rl.make_multi_agent('CartPole-v1')\n"
        "by_seat = lambda agent, episode, names: names[agent]\n"
        "def mark(*, result, **kwargs): result['marked'] = 1\n"
    )
    (tmp_path / "run.yaml").write_text("""
environment: {env: beside:Poles, env_config: {num_agents: 2}}
env_runners: {num_envs_per_env_runner: 2, env_to_module_connector: [rl:MeanStdFilter]}
multi_agent:
  policies: [a, b]
  policy_mapping_fn: {_use: beside:by_seat, names: ba}
  algorithm_config_overrides_per_module: {b: {lr_schedulers: {_use: StepLR, step_size: 1}}}
training: {train_batch_size_per_learner: 64, num_epochs: 1}
callbacks: {on_train_result: beside:mark}
debugging: {seed: 3}
stop: {iterations: 2}
""")
    first, second = tmp_path / "first", tmp_path / "second"
    assert main(["train", str(tmp_path / "run.yaml"), "--out", str(first), "--set", "lr=0.01"]) == 0
    script = f"""
import sys
from rl.cli.main import main, make_parser
from rl.config.documents import read_document
make_parser(), read_document({str(first / "resolved.yaml")!r})
assert "torch" not in sys.modules
assert main(["eval", {str(first)!r}]) == 2 and "beside" not in sys.modules
assert main(["eval", {str(first)!r}, "--trust", "--episodes", "2"]) == 0
assert main(["train", {str(first / "resolved.yaml")!r}, "--out", {str(second)!r}]) == 0
"""
    run_fresh("-c", script)
    result = json.loads((second / "result.jsonl").read_text().splitlines()[-1])
    assert result["marked"] and result["learners"]["b"]["default_optimizer_learning_rate"] == pytest.approx(1e-4)
    assert same(*(rl.load_policy(run, "b").module.get_state() for run in (first, second)))
    assert read_document(first / "resolved.yaml") == read_document(second / "resolved.yaml")
