import io
import json
import os
import re
import signal
import subprocess
import sys

import gymnasium as gym
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rl
from rl import load_config
from rl.cli.main import main
from rl.cli.saved_env import evaluation_env
from rl.config.documents import parse_value
from tests.helpers import Counter

QUICK = [
    "--seed",
    "0",
    "--set",
    "training.train_batch_size_per_learner=128",
    "training.minibatch_size=64",
    "num_epochs=1",
]


def run(*args):
    return main(list(map(str, args)))


def results(folder):
    return [json.loads(line, parse_constant=pytest.fail) for line in (folder / "result.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def pole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a run")
    assert run("train", "CartPole-v1", "--out", folder, "--stop-steps", 640, "--checkpoint-every", 2, *QUICK) == 0
    return folder


@pytest.fixture(scope="module")
def game(tmp_path_factory):
    folder = tmp_path_factory.mktemp("game")
    assert (
        run(
            "train",
            "open_spiel:tic_tac_toe",
            "--out",
            folder,
            "--stop-steps",
            1000,
            *QUICK,
            "self_play.snapshot_interval=3",
        )
        == 0
    )
    return folder


def test_a_run_writes_results_events_and_checkpoints_and_its_folder_means_the_latest(pole):
    assert [result["training_iteration"] for result in results(pole)] == [1, 2, 3, 4, 5]
    assert sorted(path.name[-1] for path in (pole / "checkpoints").glob("checkpoint_*")) == ["2", "4", "5"]
    entropies = EventAccumulator(str(pole)).Reload().Scalars("learners/default_policy/entropy")
    assert [event.step for event in entropies] == [128, 256, 384, 512, 640]
    with rl.Algorithm.from_checkpoint(pole) as algo:
        assert (algo.iteration, algo.config.minibatch_size) == (5, 64)


@pytest.mark.parametrize(
    ("goal", "status", "words"), [(5, 0, "Reached the target"), (499, 1, "Reached the step limit")]
)
def test_the_exit_status_says_whether_the_return_was_reached(tmp_path, capsys, monkeypatch, goal, status, words):
    monkeypatch.chdir(tmp_path)
    assert run("train", "CartPole-v1", "--algo", "appo", "--stop-return", goal, "--stop-steps", "1e3", *QUICK) == status
    out, (folder,) = capsys.readouterr().out, (tmp_path / "runs").iterdir()
    assert words in out and f"runs/{folder.name}/result.jsonl" in out and "\x1b" not in out


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["CartPol-v1"], "Did you mean 'CartPole-v1'"),
        (["CartPole-v9"], "Did you mean 'CartPole-v"),
        (["no_such_module:Env-v0"], "cannot be made"),
        (["maze.py:Maze"], "as in maze:Maze,"),
        (["./envs/maze.py:Maze"], "as in maze:Maze,"),
        (["maze.py"], "as in maze:NAME,"),
        (["CartPole-v1", "--set", "training.learner_class=own.py:Learner"], "as in own:Learner,"),
        (["mpe2.simple_adversary_v3:parallel_env"], "policies=['adversary_0', 'agent_0', 'agent_1']"),
        (["open_spiel:conect_four"], "Did you mean 'connect_four'"),
        (["open_spiel:tic_tac_toe", "--stop-return", "1"], "means nothing in self-play"),
        (["CartPole-v1", "--algo", "PPP"], "Did you mean 'PPO'"),
        (["CartPole-v1", "--set", "training.lrr=1"], "Did you mean 'lr'"),
        (["CartPole-v1", "--set", "trainng.lr=1"], "Did you mean 'training.lr'"),
        (["CartPole-v1", "--set", "training.lr"], "has no value"),
        (["CartPole-v1", "--set", "training.lr=fast"], "must be a number"),
        (["CartPole-v1", "--set", "training.lr.x=1"], "no dict"),
        (["CartPole-v1", "--set", "rl_module.model_config.use_lstn=true"], "Did you mean 'use_lstm'"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_no_folder(tmp_path, capsys, args, words):
    assert run("train", *args, "--out", tmp_path / "run", "--stop-steps", 1) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line and not (tmp_path / "run").exists()


def test_without_a_limit_it_stops_at_the_envs_own_threshold(tmp_path, capsys):
    gym.register("Easy-v0", Counter, reward_threshold=3)
    assert run("train", "Easy-v0", "--out", tmp_path, *QUICK) == 0
    assert "Reached the target: return 3.0 after 128 steps" in capsys.readouterr().out


def test_a_folder_that_holds_a_run_is_left_alone(pole, capsys):
    assert run("train", "CartPole-v1", "--out", pole) == 2
    assert "already holds a run" in capsys.readouterr().err and len(results(pole)) == 5


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("1e4", 10000),
        ("1.0", 1.0),
        ("TRUE", True),
        ("none", None),
        ("[[0, 1e-3]]", [[0, 0.001]]),
        ("relu", "relu"),
        ("('a',)", ("a",)),
    ],
)
def test_values_are_read_as_people_write_them(text, value):
    assert (parse_value(text), type(parse_value(text))) == (value, type(value))


def test_ctrl_c_on_a_terminal_saves_and_exits_cleanly(tmp_path):
    terminal, far_end = os.openpty()
    command = [
        sys.executable,
        "-m",
        "rl",
        "train",
        "CartPole-v1",
        "--out",
        tmp_path,
        "--stop-seconds",
        "100",
        *QUICK,
    ]
    with subprocess.Popen(command, stdout=far_end, stderr=far_end, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(far_end)
        shown = b""
        while shown.count(b"steps/s") < 2:
            shown += os.read(terminal, 4096)
        process.send_signal(signal.SIGINT)
        while b"rl eval" not in shown:
            shown += os.read(terminal, 4096)
    os.close(terminal)
    assert process.returncode == 0 and b"Interrupted" in shown and b"\x1b[2K" in shown and b"Traceback" not in shown
    with rl.Algorithm.from_checkpoint(tmp_path) as algo:
        assert algo.iteration == len(results(tmp_path))


def test_a_game_is_self_play_with_ratings_and_a_win_matrix_in_tensorboard(game):
    assert results(game)[-1]["league"]["players"][:2] == ["random", "main_v1"]
    env = evaluation_env(load_config(game / "resolved.yaml"))
    assert env.reset(seed=0)[0][0]["action_mask"].all()  # Random openings are for training alone.
    tags = EventAccumulator(str(game)).Reload().Tags()
    assert "league/elo/main" in tags["scalars"] and tags["images"] == ["league/win_matrix"]


def evaluated(capsys, *args):
    capsys.readouterr()
    assert run("eval", *args, "--json", "--seed", 0) == 0
    return json.loads(capsys.readouterr().out)


def test_eval_gives_a_single_agents_return(pole, capsys):
    report = evaluated(capsys, pole, "--episodes", 7)
    low, high = report["confidence_interval"]
    assert report["episodes"] == 7 and 0 < low < report["episode_return_mean"] < high
    assert report == evaluated(capsys, pole, "--episodes", 7)


def test_eval_plays_both_seats_against_each_kind_of_opponent(game, capsys):
    random, mcts, itself = (
        evaluated(capsys, game, "--against", other, "--episodes", 40) for other in ("random", "mcts:300", game)
    )
    for report in (random, mcts, itself):
        assert report["wins"] + report["draws"] + report["losses"] == 40
        assert report["confidence_interval"][0] <= report["score"] <= report["confidence_interval"][1]
    assert mcts["wins"] == 0 < random["wins"]
    assert itself["wins"] == itself["losses"] and itself["wins"] > 0 and (itself["draws"] > 0 or itself["wins"] == 20)


def test_eval_refuses_an_opponent_that_cannot_play(game, pole, capsys):
    for checkpoint, other, words in [
        (game, "mcts:x", "neither random"),
        (game, pole, "another game"),
        (pole, "random", "are for games"),
    ]:
        assert run("eval", checkpoint, "--against", other) == 2
        assert words in capsys.readouterr().err


def test_play_shows_the_board_and_asks_again_after_a_bad_move(game, capsys, monkeypatch):
    monkeypatch.setattr(
        sys, "stdin", io.StringIO("banana\n9\n\n X(1,1) \n" + "".join(f"{move}\n" for move in range(9)))
    )
    assert run("play", game) == 0
    out = capsys.readouterr().out
    assert "...\n...\n..." in out and "4 (x(1,1))" in out and "'banana' is not a legal move" in out
    assert "'9' is not a legal move" in out and "Player 1 plays o(" in out and "Your return is" in out
    monkeypatch.setattr(sys, "stdin", io.StringIO(""))
    assert run("play", game, "--seat", 1) == 0 and "You left" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["pole.gif", "pole.mp4"])
def test_play_writes_a_video_of_a_gymnasium_env(pole, tmp_path, capsys, name):
    import imageio.v2 as imageio

    assert run("play", pole, "--video", tmp_path / name, "--seed", 0) == 0
    with imageio.get_reader(tmp_path / name) as video:
        assert (
            video.get_data(0).shape[:2] == (400, 600)
            and (video.get_data(0)[..., :3] != video.get_data(5)[..., :3]).any()
        )


@pytest.mark.parametrize(
    "mode, path",
    [
        ("auto", r"compiled after \d+ gradient steps"),
        ("true", "compiled"),
        ("false", "eager, because compile is False"),
    ],
)
def test_the_header_says_which_path_the_step_takes(tmp_path, capsys, mode, path):
    assert run("train", "CartPole-v1", "--out", tmp_path, "--stop-steps", 128, *QUICK, f"compile={mode}") == 0
    assert re.fullmatch(f"The gradient step is {path}\\.", capsys.readouterr().out.splitlines()[1])
    assert results(tmp_path)[-1]["learners"]["default_policy"]["compiled"] is (mode == "true")
