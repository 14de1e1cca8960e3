"""Weights & Biases and MLflow, offline, through their own clients."""

import json
import sys

import pytest

from tests.helpers import small
from tests.run.test_fitting import sft

ENTROPY = "learners/default_policy/entropy"


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    settings = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ALLOW_FILE_STORE": "true", "WANDB_ERROR_REPORTING": "false"}
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)


def mlflow_runs(uri):
    client = pytest.importorskip("mlflow").MlflowClient(uri)
    return client, client.search_runs([client.get_experiment_by_name("rl").experiment_id])


def test_mlflow_has_one_run_across_a_resume(tmp_path):
    pytest.importorskip("mlflow")
    options, results = {"tracking_uri": (tmp_path / "store").as_uri(), "tags": {"team": "a"}}, []
    for iterations, lr in (2, 0.1), (3, 0.2):
        config = small(mlflow=options, lr=lr).callbacks(on_train_result=lambda result, **_: result.update({"a<b": 1}))
        with config.build() as algo:
            results += algo.fit({"iterations": iterations}, "run", resume=iterations == 3)
    client, (run,) = mlflow_runs(options["tracking_uri"])
    points = [(point.step, point.value) for point in client.get_metric_history(run.info.run_id, ENTROPY)]
    assert points == [(64 * n, result["learners"]["default_policy"]["entropy"]) for n, result in enumerate(results, 1)]
    assert (run.data.params["lr"], run.data.tags["lr"], run.data.tags["team"]) == ("0.1", "0.2", "a")
    assert run.info.status == "FINISHED" and run.data.metrics["a_b"] == 1


def test_a_language_model_logs_each_step_once(tmp_path):
    pytest.importorskip("mlflow")
    with sft(max_steps=2, mlflow={"tracking_uri": (uri := (tmp_path / "store").as_uri())}).build() as algo:
        algo.fit(out="run")
    client, (run,) = mlflow_runs(uri)
    assert [point.step for point in client.get_metric_history(run.info.run_id, "training_iteration")] == [1, 2]


def test_wandb_gets_a_plain_loops_results_and_a_resumed_run_keeps_its_id(tmp_path):
    pytest.importorskip("wandb")
    config = small(wandb={"mode": "offline"})
    with config.build() as algo:
        algo.train()
    for iterations in 1, 2:
        with config.build() as algo:
            algo.fit({"iterations": iterations}, "run")
    sys.modules["wandb"].teardown()
    (log,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert ENTROPY.encode() in log.read_bytes()
    ids = {path.stem for path in tmp_path.glob("run/wandb/offline-run-*/*.wandb")}
    assert ids == {f"run-{json.loads((tmp_path / 'run/trackers.json').read_text())['wandb']}"}


def test_a_tracker_that_fails_costs_no_training_and_a_wrong_option_is_refused(tmp_path, monkeypatch, caplog):
    mlflow = pytest.importorskip("mlflow")
    with pytest.raises(ValueError, match="Did you mean 'run_name'"):
        small(mlflow={"runname": "a"}).build()
    with small(mlflow={"tracking_uri": (tmp_path / "store").as_uri()}).build() as algo:
        algo.train()
        monkeypatch.setattr(mlflow.MlflowClient, "log_batch", lambda *_: 1 / 0)
        assert len(algo.fit({"iterations": 4}, "run")) == 3
    assert caplog.text.count("mlflow failed") == 1
