"""Which mapping functions a restore rebuilds without trust."""

import json

import pytest

from rl.checkpoint import moved
from tests.helpers import THREE_MOVES, scripted

SCRIPT = """
def against(name):
    def mapping(agent, episode, *, first="a"):
        return "main" if agent == first else name
    return mapping

def pair(name):
    return lambda agent, episode: name, lambda agent, episode: name[::-1]

def curried():
    return lambda name: lambda agent, episode: name

def on_train_result(**kwargs):
    against, pair, curried

held, loose = lambda agent, episode: "main", lambda agent, episode: "new"
"""


@pytest.fixture
def run(build, tmp_path, monkeypatch):
    """Gives a script's names, and an algorithm whose config holds its functions."""
    monkeypatch.setattr(moved, "unpickle", lambda data: pytest.fail("A pickle was loaded."))

    def start(text=SCRIPT, module="__main__", has_file=True):
        (tmp_path / "script.py").write_text(text)
        names = {"__name__": module}
        exec(compile(text, str(tmp_path / "script.py") if has_file else "<string>", "exec"), names)
        config = scripted(THREE_MOVES, policies=["main", "new", "wen"], policy_mapping_fn=names["held"])
        return names, build(config.callbacks(on_train_result=names["on_train_result"]))

    return start


def players(algo):
    return sorted(algo.evaluate()["env_runners"]["module_episode_returns_mean"])


@pytest.mark.filterwarnings("error:The checkpoint")
@pytest.mark.parametrize(
    ("mapping", "expected"),
    [
        ("against('new')", ["main", "new"]),
        ("pair('new')[0]", ["new"]),
        ("pair('new')[1]", ["wen"]),
        ("curried()('new')", ["new"]),
    ],
)
def test_a_function_is_recognised_after_it_has_moved_or_been_laid_out_anew(run, tmp_path, mapping, expected):
    names, algo = run()
    algo.set_policy_mapping_fn(eval(mapping, names))
    algo.save(tmp_path / "saved")
    _, algo = run("# A comment.\n\n" + SCRIPT.replace('"', "'").replace(": name, ", ": name,  \\\n  "), "script")
    algo.restore(tmp_path / "saved")
    assert players(algo) == expected


@pytest.mark.parametrize(
    ("mapping", "before", "after"),
    [
        ("against('new')", {}, {"text": SCRIPT.replace("==", "!=")}),
        ("pair('new')[1]", {}, {"text": SCRIPT.replace("name[::-1]", "name[:]")}),
        ("loose", {}, {}),
        ("against('new')", {"module": "one"}, {"module": "another"}),
        ("against('new')", {"has_file": False}, {"has_file": False, "text": SCRIPT.replace("==", "!=")}),
    ],
    ids=["edited", "edited lambda", "on the line of the config's", "in another module", "without source"],
)
def test_another_function_of_the_same_name_is_not_taken_for_it(run, tmp_path, mapping, before, after):
    names, algo = run(**before)
    algo.set_policy_mapping_fn(eval(mapping, names))
    algo.save(tmp_path / "saved")
    _, algo = run(**after)
    with pytest.warns(UserWarning, match="for mapping_fn.*the config's is used"):
        algo.restore(tmp_path / "saved")
    assert players(algo) == ["main"]


def test_a_script_that_is_edited_during_its_run_is_saved_as_it_ran(run, tmp_path):
    names, algo = run(SCRIPT.replace("first", "seat"))
    (tmp_path / "script.py").write_text(SCRIPT.replace("==", "is not"))
    algo.set_policy_mapping_fn(names["against"]("new"))
    algo.save(tmp_path / "saved")
    saved = json.loads(next(tmp_path.glob("saved/state-*")).read_text())["objects"]["mapping_fn"]["$code"]
    assert "agent == seat" in saved["source"] and "fingerprint" not in saved
