"""`rl train --seeds`."""

import json
import os
import signal

import pytest

from tests.cli.test_commands import QUICK, results, run


def stop_the_command(*, algorithm, **_):
    if algorithm.iteration == 1 and algorithm.config.seed == 0:
        os.kill(os.getppid(), signal.SIGTERM)


def test_seeds_stop_on_a_signal_resume_and_equal_single_runs(tmp_path, capsys):
    out, common = tmp_path / "seeds", ["CartPole-v1", *QUICK, "compile=False"]
    callback = f"callback_functions.on_train_result={__name__}:stop_the_command"
    assert run("train", *common, callback, "--seeds", 2, "--parallel", 1, "--stop-iterations", 10**6, "--out", out) == 0
    assert f"rl train --resume {out}" in capsys.readouterr().out
    assert not (out / "seed_1/result.jsonl").exists()
    last = len(results(out / "seed_0")) + 1
    assert run("train", "--resume", out, "--stop-iterations", last) == 0
    assert run("train", *common, "--seed", 1, "--stop-iterations", last, "--out", tmp_path / "alone") == 0
    first, second, alone = ([r["learners"] for r in results(f)] for f in [*sorted(out.iterdir()), tmp_path / "alone"])
    assert len(first) == last and first != second == alone


def test_a_mistake_is_one_line_and_leaves_no_folder(tmp_path, capsys):
    for arguments, words in [
        (["CartPole-v9", "--seeds", 2, "--out", tmp_path / "a"], "There is no env"),
        (["CartPole-v1", "--seeds", 2, "--best-by", "retrn", "--out", tmp_path / "a"], "Did you mean 'return'"),
        (["CartPole-v1", "--parallel", 2], "Give --seeds too"),
        (["--resume", tmp_path, "--seeds", 2], "no run of several seeds"),
    ]:
        assert run("train", *arguments) == 2 and words in (error := capsys.readouterr().err) and error.count("\n") == 1
    assert not any(tmp_path.iterdir())


@pytest.mark.large
def test_a_language_models_seeds_equal_single_runs_and_can_be_compared(tmp_path, capsys):
    from tests.services.helpers import DEBUG, SMALL

    quick = [*SMALL, "max_steps=1", "max_lag=0", "evaluation_interval=null", "evaluation_before_training=false"]
    common, out = [DEBUG / "train.toml", "--embedded", "--set", *quick], tmp_path / "seeds"
    assert run("train", *common, "seed=3", "--seeds", 2, "--parallel", 2, "--out", out) == 0
    assert run("train", *common, "seed=4", "--out", tmp_path / "alone") == 0
    folders = out / "seed_3", out / "seed_4", tmp_path / "alone"
    first, second, alone = (results(folder)[0]["learners"]["default_policy"]["entropy"] for folder in folders)
    assert first != second == pytest.approx(alone, abs=1e-6)
    capsys.readouterr()
    assert run("compare", out, "--json") == 0
    assert [group["runs"] for group in json.loads(capsys.readouterr().out)["comparisons"][0]["groups"]] == [2]
    assert run("train", *common, "--seeds", 2, "--out", tmp_path / "alone") == 2
    assert "already holds a single run" in capsys.readouterr().err
