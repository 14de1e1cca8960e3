"""No text in a checkpoint leads to an import without trust, in whichever field it stands."""

import contextlib
import json
import re
import shutil
import sys
import warnings

import pytest

import rl
from rl.checkpoint.checkpoint import Checkpoint, NeedsTrust
from rl.training.saving import open_algorithm, saved_config
from tests.checkpoint.test_checkpoint import part, rewrite
from tests.helpers import small
from tests.test_fixtures import FIXTURES

MODULE, NAME = "marker_module", "marker_module:CartPole-v1"


@pytest.fixture
def marker(tmp_path, monkeypatch):
    """A module that could be imported."""
    (tmp_path / f"{MODULE}.py").write_text("def f(*args, **kwargs): ...")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    assert sys.modules.pop(MODULE, None) is None


def places(level):
    """Each container with each of its keys, at any depth."""
    for key in list(level if isinstance(level, dict) else range(len(level))):
        yield level, key
        if isinstance(level[key], dict | list):
            yield from places(level[key])


def holds_the_name(value):
    """A space's keys are only keys."""
    return MODULE in re.sub(rf"'{NAME}': ", "", repr(value))


@pytest.mark.parametrize("algo", ["PPO", "APPO", "DQN", "BC", "GRPO"])
def test_no_field_gives_out_a_name_without_trust(marker, algo):
    saved = Checkpoint(FIXTURES / "checkpoints" / algo)
    objects, refused = saved._document["objects"], 0
    for top in objects:
        for level, key in [(objects, top), *(places(objects[top]) if isinstance(objects[top], dict | list) else ())]:
            before = level[key]
            for forged in NAME, [f" {MODULE}.inner:f"], {"reward_funcs": {"$tuple": [NAME]}}, {"$class": NAME}:
                level[key] = forged
                for keys in [(top,)] + [(top, key)] * (level is objects[top] and isinstance(key, str)):
                    try:
                        assert not holds_the_name(saved.object(*keys))
                    except ValueError as error:
                        refused += isinstance(error, NeedsTrust)
            level[key] = before
    assert refused > 100


def test_no_setting_is_imported_by_any_way_of_opening(build, marker, tmp_path):
    running = build(small(evaluation_config={"env": "CartPole-v1"}))
    running.save(tmp_path / "saved")
    document = json.loads(part(tmp_path / "saved", "state").read_text())
    objects = document["objects"]
    objects["config"]["env"], objects["registered_env"] = "Unknown-v0", "CartPole-v1"
    for level, key in [*((objects, key) for key in objects), *places(objects["config"]), (document, "import_from")]:
        before, level[key] = level[key], NAME
        rewrite(tmp_path / "saved", document)
        for opened in (lambda path: rl.Algorithm.from_checkpoint(path).stop()), rl.load_policy, running.restore:
            with contextlib.suppress(ValueError, TypeError), warnings.catch_warnings(action="ignore"):
                opened(tmp_path / "saved")
        assert MODULE not in sys.modules, key
        level[key] = before


def test_text_with_a_colon_that_names_no_module_needs_no_trust(build, tmp_path):
    options = {"team": "no_such_team:red", "device": "cuda:0", "url": "http://a/b", "question": "test: what is it?"}
    build(small(learner_config_dict=options)).save(tmp_path)
    assert saved_config(open_algorithm(tmp_path)).learner_config_dict == options


def test_a_strangers_trackers_stay_off(tmp_path):
    folder = shutil.copytree(FIXTURES / "checkpoints/PPO", tmp_path / "saved")
    document = json.loads(part(folder, "state").read_text())
    document["objects"]["config"]["wandb"] = {"mode": "offline"}
    rewrite(folder, document)
    with pytest.warns(UserWarning, match="logs to wandb"), rl.Algorithm.from_checkpoint(folder) as algo:
        assert algo.config.wandb is None
