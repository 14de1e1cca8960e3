"""The tuned settings, from Python and from the command."""

import pytest

import rl
from rl.cli.main import main
from rl.config.documents import read_document
from rl.presets import PRESETS


def test_each_call_gives_a_config_of_its_own():
    rl.preset("ppo-mujoco").lr[0][1] = 1.0
    config = rl.preset("ppo-mujoco")
    assert type(config) is rl.PPOConfig and config.env is None and config.lr == [[0, 7e-4], [1_000_000, 0]]


@pytest.mark.parametrize("name", PRESETS)
def test_steps_stretch_every_schedule_and_change_nothing_else(name):
    own, stretched = rl.preset(name).to_dict(), rl.preset(name, steps=3 * PRESETS[name].steps).to_dict()
    schedules = [key for key, value in PRESETS[name].document["training"].items() if isinstance(value, list)]
    assert schedules and {key for key in own if own[key] != stretched[key]} == set(schedules)
    for key in schedules:
        assert own[key][-1][0] == PRESETS[name].steps
        assert stretched[key] == [[pytest.approx(3 * step), value] for step, value in own[key]]


def test_the_command_lists_each_preset_and_prints_a_file_that_trains(capsys, tmp_path):
    assert main(["presets"]) == 0
    rows = {line.split()[0]: line.split()[1:3] for line in capsys.readouterr().out.splitlines()[1:]}
    assert rows.keys() == PRESETS.keys() and rows["ppo-mujoco"] == ["PPO", "1,000,000"]
    assert main(["presets", "dqn-cartpole"]) == 0
    (file := tmp_path / "own.yaml").write_text(capsys.readouterr().out)
    options = ["--set", "environment.env=CartPole-v1", "--stop-iterations", "1", "--out", str(tmp_path / "run")]
    assert main(["train", str(file), *options]) == 0
    assert read_document(next((tmp_path / "run").glob("*.yaml")))["training"]["n_step"] == 16


def test_mistakes_are_refused_with_their_cure(capsys):
    with pytest.raises(ValueError, match="Did you mean 'ppo-mujoco'"):
        rl.preset("ppo-mojoco")
    with pytest.raises(ValueError, match="steps is 0, but must be a whole number"):
        rl.preset("ppo-mujoco", steps=0)
    assert main(["train", "Pendulum-v1", "--preset", "ppo-mujoco", "--algo", "SAC"]) == 2
    assert "Drop --algo" in capsys.readouterr().err
