"""The learning benchmark's machinery. Its runs themselves take hours."""

import pytest

from benchmarks import learning
from rl.cli.tuned import PRESETS, Preset, preset_config


def test_the_docs_table_is_that_of_the_saved_runs_of_the_present_presets():
    table = learning.table(learning.saved_runs(learning.RESULTS))
    assert table + "\n" in learning.PAGE.read_text(encoding="utf-8"), "Run python -m benchmarks.learning"


@pytest.mark.parametrize("name", learning.ROWS)
def test_every_preset_builds_on_its_env_and_ends_exactly_at_its_steps(build, name):
    row = learning.ROWS[name]
    config, steps = preset_config(row.preset, row.env)
    config.update_from_dict({"num_epochs": 1})
    assert steps % build(config).train()["num_env_steps_sampled_lifetime"] == 0


def test_a_run_reports_its_steps_curve_and_greedy_return(monkeypatch):
    monkeypatch.setitem(PRESETS, "short", Preset("DQN", 2000, PRESETS["dqn-lunarlander"].apply))
    run = learning.train(learning.Row("short", "CartPole-v1", 450), seed=0)
    assert [steps for steps, _ in run["curve"]] == [1000, 2000] == [1000, run["steps"]] and 8 <= run["return"] <= 500


def test_a_misspelt_preset_or_another_algorithm_is_refused():
    with pytest.raises(ValueError, match="Did you mean 'ppo-mujoco'"):
        preset_config("ppo-mojoco", "Hopper-v5")
    with pytest.raises(ValueError, match="Drop --algo"):
        preset_config("ppo-mujoco", "Hopper-v5", "SAC")
