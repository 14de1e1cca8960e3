"""Resuming runs, and plotting them."""

import json
import os
import shutil
import signal
from contextlib import closing

import numpy as np
import pytest
from matplotlib.image import imread

from rl.cli.curves import read_groups
from rl.cli.plot import draw
from rl.config.documents import read_document, to_yaml
from rl.run.log import RunLog
from tests.cli.test_commands import QUICK, results, run
from tests.helpers import Counter
from tests.processes import run_forked


def test_kills_at_random_moments_lose_and_double_nothing():
    printed = run_forked("-m", "benchmarks.kills", "--kills=10")
    assert "10 resumes" in printed


def terminate(*, algorithm, **kwargs):
    if algorithm.iteration == 3:
        os.kill(os.getpid(), signal.SIGTERM)


def test_sigterm_saves_and_resume_goes_on_to_the_runs_own_limit_or_a_new_one(tmp_path, capsys):
    callback = f"callback_functions.on_train_result={__name__}:terminate"
    assert run("train", "CartPole-v1", "--out", tmp_path, "--stop-iterations", 5, *QUICK, callback) == 0
    assert f"rl train --resume {tmp_path}" in capsys.readouterr().out
    assert (tmp_path / "checkpoints" / "checkpoint_000003").is_dir()
    for options, last in [([], 5), ([], 5), (["--stop-iterations", 6, "--set", "lr=0.5"], 6)]:
        assert run("train", "--resume", tmp_path, *options) == 0
        assert [result["training_iteration"] for result in results(tmp_path)] == list(range(1, last + 1))
    assert results(tmp_path)[-1]["learners"]["default_policy"]["default_optimizer_learning_rate"] == 0.5
    assert read_document(tmp_path / "resolved.yaml")["training"]["lr"] == 0.5


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    assert run("train", "CartPole-v1", "--out", folder, "--stop-iterations", 3, "--checkpoint-every", 2, *QUICK) == 0
    return folder


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_refused_resume_changes_no_file(finished, tmp_path, capsys):
    folder = shutil.copytree(finished, tmp_path / "run")
    with closing(RunLog(folder, 3)):
        assert run("train", "--resume", folder) == 2 and "Another process is training" in capsys.readouterr().err
    before = files(folder)
    for arguments, words in [
        ([folder, "--set", "model_config.fcnet_hiddens=[3]"], "do not fit"),
        ([folder, "--algo", "DQN"], "Leave those out"),
        ([tmp_path], "There is no run at"),
    ]:
        assert run("train", "--resume", *arguments) == 2 and words in capsys.readouterr().err
        assert files(folder) == before


@pytest.mark.parametrize("lost", [["checkpoint_000003"], ["checkpoint_000003", "checkpoint_000002"]])
def test_results_beyond_the_last_checkpoint_are_made_again_once(finished, tmp_path, lost):
    folder = shutil.copytree(finished, tmp_path / "run")
    for name in lost:
        shutil.rmtree(folder / "checkpoints" / name)
    with (folder / "result.jsonl").open("a") as file:
        file.write('{"training_itera')
    assert run("train", "--resume", folder) == 0
    assert [result["learners"] for result in results(folder)] == [result["learners"] for result in results(finished)]


@pytest.mark.parametrize("option", ["stop.env_runners/episode_return_man=5", "checkpoints.best_by=env_runners/retrn"])
def test_a_misspelt_result_key_is_an_error_after_the_save(tmp_path, capsys, option):
    assert run("train", "CartPole-v1", "--out", tmp_path, "--stop-iterations", 1, *QUICK, option) == 2
    assert "no number under" in capsys.readouterr().err and (tmp_path / "checkpoints" / "checkpoint_000001").is_dir()


def write_run(folder, returns, seed=0, lr=1e-3, env="A $\\bad$ env", **more):
    folder.mkdir(parents=True)
    settings = {"algo": "PPO", "environment": {"env": env}, "training": {"lr": lr}, "debugging": {"seed": seed}}
    (folder / "resolved.yaml").write_text(to_yaml(settings))
    for number, value in enumerate(returns, 1):
        result = {"training_iteration": number, "num_env_steps_sampled_lifetime": 10 * number}
        with (folder / "result.jsonl").open("a") as file:
            print(json.dumps({**result, "env_runners": {"episode_return_mean": value}, **more}), file=file)


def test_seeds_share_a_band_and_other_settings_and_envs_do_not(tmp_path):
    write_run(tmp_path / "a", [None, 1, 2, 7])
    write_run(tmp_path / "b", [0, 3, 8], seed=1)
    write_run(tmp_path / "c", [5], lr=0.1)
    league = {"elo": {"main": 30}, "players": ["random", "main"], "win_matrix": [[None, 0.25], [0.75, None]]}
    write_run(tmp_path / "d", [0, 0], env="game", league=league)
    returns, ratings, matrix, _ = draw(read_groups([tmp_path]), [], None).axes
    assert [text.get_text() for text in returns.get_legend().texts] == ["PPO, lr=0.001 (2 seeds)", "PPO, lr=0.1"]
    assert returns.lines[0].get_xydata().tolist() == [[20, 2], [30, 5]]
    assert set(map(tuple, returns.collections[0].get_paths()[0].vertices)) == {(20, 1), (20, 3), (30, 2), (30, 8)}
    assert ratings.lines[0].get_ydata().tolist() == [30, 30] and matrix.images[0].get_array()[1, 0] == 0.75
    assert run("plot", tmp_path, "--out", tmp_path / "curves.png") == 0
    assert np.ptp(imread(tmp_path / "curves.png")) == 1


def test_plot_says_what_is_missing(finished, tmp_path, capsys):
    for arguments, words in [
        ([tmp_path], "There is no result.jsonl"),
        ([finished, "--metric", "learners/default_policy/entropi"], "Did you mean 'entropy'"),
        ([finished, "--metric", "league/size"], "No run has a number"),
    ]:
        assert run("plot", *arguments, "--out", tmp_path / "curves.png") == 2 and words in capsys.readouterr().err


class Blind(Counter):
    def __init__(self):
        super().__init__()


def test_the_printed_command_evaluates_a_run_on_the_users_own_env(tmp_path, capsys):
    assert run("train", f"{__name__}:Blind", "--out", tmp_path, "--stop-iterations", 1, *QUICK) == 0
    assert f"rl eval {tmp_path} --trust\n" in capsys.readouterr().out
    assert run("eval", tmp_path, "--trust", "--episodes", 1) == 0
    assert run("play", tmp_path, "--trust", "--video", tmp_path / "a.gif") == 2
    assert "needs a render() method" in capsys.readouterr().err


@pytest.mark.parametrize(("start", "is_untrained"), [(5000, True), (900, False)])
def test_a_run_that_ends_before_learning_starts_says_so(tmp_path, capsys, start, is_untrained):
    options = "--algo=DQN", "--stop-steps=1000", f"--set=num_steps_sampled_before_learning_starts={start}"
    assert run("train", "CartPole-v1", "--out", tmp_path, *options) == 0
    printed = capsys.readouterr().out
    assert ("Nothing was trained" in printed) == is_untrained and "--trust" not in printed


def test_a_misspelt_setting_without_its_section_gets_the_right_name(capsys):
    assert run("train", "CartPole-v1", "--set", "entropy_coef_=0.1") == 2
    assert "Did you mean 'entropy_coeff'" in capsys.readouterr().err
