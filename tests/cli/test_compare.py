"""`rl compare`, and what it and `rl plot` read."""

import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rl.cli.curves import read_groups
from tests.cli.test_commands import run
from tests.cli.test_runs import write_run
from tests.damage import damaged_bytes, damaged_json


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for seed, (slow, fast) in enumerate(zip([1, 2, 3, 4, 100], [3, 5, 6, 7, 8])):
        write_run(folder / f"slow/seed_{seed}", [0, slow, 50], seed, lr=0.001, evaluation={"env_runners": {"a": 1}})
        write_run(folder / f"fast/seed_{seed}", [None, fast], seed, lr=0.1)
    return folder


def compared(capsys, *arguments):
    assert run("compare", *arguments, "--json") == 0
    (report,) = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)["comparisons"]
    return report, [(row["label"], row["runs"], row["iqm"]) for row in report["groups"]]


def test_settings_are_ranked_by_their_seeds_where_all_runs_got(runs, capsys):
    report, rows = compared(capsys, runs)
    assert report["at"] == 20 and rows == [("PPO, lr=0.1", 5, 6), ("PPO, lr=0.001", 5, 3)]
    (pair,) = report["pairs"]
    assert pair["probability"] == pytest.approx(18.5 / 25) and pair["confidence_interval"][0] < 0.5
    assert run("compare", runs / "slow", runs / "fast") == 0
    assert "74%" in (text := capsys.readouterr().out) and "Some runs go on to 30 env steps" in text


def test_another_point_and_a_figure_that_should_be_low(runs, capsys):
    assert compared(capsys, runs, "--at", "end")[1] == [("PPO, lr=0.001", 5, 50), ("PPO, lr=0.1", 5, 6)]
    report, rows = compared(capsys, runs, "--x", "iterations", "--at", 3)
    assert rows == [("PPO, lr=0.001", 5, 50)] and len(report["left_out"]) == 5
    report, rows = compared(capsys, runs, "--metric", "min:return")
    assert rows[0][2] == 3 and report["pairs"][0]["probability"] == pytest.approx(0.74)
    assert compared(capsys, runs / "fast/seed_0")[0]["groups"][0]["confidence_interval"] is None


def test_a_mistake_is_one_line(runs, capsys):
    for arguments, words in [
        (["--at", 99], "They end between 20 and 30"),
        (["--metric", "env_runners/retrn"], "no number"),
    ]:
        assert run("compare", runs, *arguments) == 2 and words in capsys.readouterr().err


def test_only_the_curves_are_held(tmp_path):
    write_run(tmp_path / "run", range(600), league={"elo": {"main": 1}, "win_matrix": [[0.123] * 30] * 30})
    tracemalloc.start()
    try:
        read_groups([tmp_path])
        assert tracemalloc.get_traced_memory()[1] < (tmp_path / "run/result.jsonl").stat().st_size / 4
    finally:
        tracemalloc.stop()


@given(st.data())
def test_damaged_results_are_compared_or_refused_in_one_line(runs, tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("damaged")
    lines = (runs / "slow/seed_0/result.jsonl").read_bytes().splitlines(keepends=True)
    odd = damaged_json(json.loads(lines[-1])).map(lambda result: json.dumps(result).encode() + b"\n")
    (folder / "result.jsonl").write_bytes(lines[0] + data.draw(damaged_bytes(lines[-1]) | odd))
    assert run("compare", folder) in (0, 2)
