import html
import json
import re
import shutil
import subprocess

import numpy as np
import pytest

from rl.cli.main import main
from rl.llm import Rollout, Task
from rl.llm.records.files import read_rollouts, write_rollouts
from tests.llm.helpers import Scripted, grpo

MARKUP = "</script><!-- <script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\"> {{DATA}}"


def letter(completions):
    return [1 / (ord(text) - ord("a")) for text in completions]


def test_a_run_records_every_episode_and_calls_on_episode_end(tmp_path):
    ended = []

    def on_episode_end(*, episode, metrics_logger, in_evaluation, **others):
        ended.append((episode.reward, in_evaluation))
        metrics_logger.log_value("own", episode.turns)

    task = Task("t", [{"prompt": "p", "n": 1}], validation=["v"], reward_funcs=letter, reward_weights=[2])
    config = grpo(task, generators=Scripted(), group_size=16, save_path=tmp_path, max_steps=2, evaluation_interval=2)
    with config.callbacks(on_episode_end=on_episode_end).build() as algo:
        assert algo.fit()[0]["own"] == 1
    paths = sorted((tmp_path / "rollouts").iterdir())
    assert [path.stem for path in paths] == ["training_000001", "training_000002", "validation_000002"]
    records = [record for path in paths for record in read_rollouts(path)]
    assert [(r["reward"] or 0, r["split"] == "validation") for r in records] == ended
    group = [record for record in records if (record["split"], record["group"]) == ("training", 0)]
    failed, good = ([r for r in group if bool(r["error"]) is wanted] for wanted in (True, False))
    assert (
        len(group) == 16 and failed and all("ZeroDivision" in r["error"] and r["dropped"] == "failed" for r in failed)
    )
    assert all(r["row"] == {"prompt": "p", "n": 1} and r["reward"] == 2 * r["scores"]["letter"] for r in good)
    rewards = np.array([r["reward"] for r in good])
    assert [r["advantage"] for r in good] == pytest.approx((rewards - rewards.mean()) / rewards.std(ddof=1), abs=1e-4)


def test_a_resumed_run_forgets_the_steps_that_it_plays_again(tmp_path):
    config = grpo(generators=Scripted(), save_path=tmp_path, save_interval=2, record_interval=1)
    with config.build() as algo:
        for _ in range(3):
            algo.train()
    config.build().stop()
    assert sorted(path.stem for path in (tmp_path / "rollouts").iterdir()) == ["training_000001", "training_000002"]


def test_any_row_is_written_as_strict_json(tmp_path):
    row = {
        "array": np.arange(2),
        "nan": float("nan"),
        (1, 2): {3},
        "kind": object(),
        "half": "\ud83d",
        "line": "\u2028",
    }
    (line,) = write_rollouts(tmp_path, "training", 1, [Rollout("t", row)]).read_bytes().splitlines()
    written = json.loads(line, parse_constant=pytest.fail)["row"]
    assert [written[key] for key in ("array", "nan", "half", "line")] == [[0, 1], None, "\ud83d", "\u2028"]


def test_eval_records_and_rollouts_makes_a_page_of_it(tmp_path, capsys):
    task = {"name": "t", "validation": ["a", "b"], "reward_funcs": "tests.llm.helpers:vowels"}
    job = {"rl_module": {"model": "tiny"}, "environment": {"tasks": [task]}, "env_runners": {"max_new_tokens": 2}}
    (tmp_path / "job.json").write_text(json.dumps(job))
    evaluate = ["eval", str(tmp_path / "job.json"), "-k", "3", "--record", str(out := tmp_path / "out")]
    assert main(evaluate) == 0
    assert [r["group"] for r in read_rollouts(out / "validation_000000.jsonl")] == [0, 0, 0, 1, 1, 1]
    assert main(["rollouts", str(out)]) == 0 and "Wrote 6 episodes" in capsys.readouterr().out
    for command, cause in [
        (evaluate, "already has rollouts"),
        (["rollouts", str(out), "--steps", "5:"], "has steps 0 to 0"),
        (["rollouts", str(tmp_path)], "has no rollouts"),
    ]:
        assert main(command) == 2 and cause in capsys.readouterr().err


@pytest.fixture
def page(tmp_path):
    for step in (1, 2):
        said = [{"role": MARKUP, "content": MARKUP}]
        group = [
            Rollout(MARKUP, MARKUP, said, reward=n * step, metrics={MARKUP: 1}, info={"group": 0}) for n in range(3)
        ]
        write_rollouts(tmp_path, "training", step, group)
    assert main(["rollouts", str(tmp_path)]) == 0
    return tmp_path / "rollouts.html"


def test_a_models_text_cannot_leave_the_pages_data(page):
    data = re.search(r'type="application/json">(.*?)</script>', page.read_text(), re.DOTALL)[1]
    assert "<" not in data and json.loads(data)["records"][0]["conversations"][0][0]["content"] == MARKUP


@pytest.mark.large
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_filters_the_page_and_shows_markup_as_text(page, tmp_path):
    flags = ["--headless", "--no-sandbox", "--disable-background-networking", f"--user-data-dir={tmp_path}/profile"]
    command = ["chromium", *flags, "--dump-dom", f"{page.as_uri()}#step=2&low=1"]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=90, check=True).stdout
    assert "2 of 6 episodes, in 1 groups. Mean reward 3." in shown and shown.count("<article") == 3
    assert html.escape(MARKUP, quote=False) in shown and "<img" not in shown and "<title>Rollouts of" in shown
