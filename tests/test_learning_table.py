"""The learning benchmark's machinery. Its runs themselves take hours."""

import pytest

from benchmarks import learning
from rl.presets import PRESETS, Preset


def test_the_docs_table_is_that_of_the_saved_runs_of_the_present_presets():
    table = learning.table(learning.saved_runs(learning.RESULTS))
    assert table + "\n" in learning.PAGE.read_text(encoding="utf-8"), "Run python -m benchmarks.learning"


@pytest.mark.parametrize("name", learning.ROWS)
def test_every_preset_builds_on_its_env_and_ends_exactly_at_its_steps(build, name):
    row = learning.ROWS[name]
    config, steps = PRESETS[row.preset].config().environment(row.env), PRESETS[row.preset].steps
    config.update_from_dict({"num_epochs": 1})
    assert steps % build(config).train()["num_env_steps_sampled_lifetime"] == 0


def test_a_run_reports_its_steps_curve_and_greedy_return(monkeypatch, tmp_path):
    (tmp_path / "short.yaml").write_text("{algo: DQN, stop: {steps: 2000}, training: {n_step: 5}}")
    monkeypatch.setitem(PRESETS, "short", Preset(tmp_path / "short.yaml"))
    run = learning.train(learning.Row("short", "CartPole-v1", 450), seed=0)
    assert [steps for steps, _ in run["curve"]] == [1000, 2000] == [1000, run["steps"]] and 8 <= run["return"] <= 500
