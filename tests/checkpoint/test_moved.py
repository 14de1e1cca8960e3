"""Checkpoints outlive the moving of our files."""

import inspect
import json
import pkgutil
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

import rl
from rl.checkpoint import classes, moved, names
from tests.fixtures.users_code import script

FIXTURES = Path(__file__).parents[1] / "fixtures"
# Its modules, and the public name of each public class and function by where it was defined.
FIRST_RELEASE = json.loads((FIXTURES / "first_release_names.json").read_text())
# These are gone, and held nothing that a user's code could refer to.
REMOVED = {"rl.cli.tuned"}
CHECKPOINTS = sorted(FIXTURES.glob("users_code/format-*/*"))
needs_their_python = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="They hold Python 3.11's bytecode.")


def exists(module):
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def unpickled(name):
    return moved.unpickle(b"c%s\n%s\n." % tuple(name.encode().split(b":")))


def test_every_target_exists_and_has_not_moved_on():
    assert [module for module in moved.MODULES.values() if not exists(module) or module in moved.MODULES] == []
    assert all(names.full_name(names.find_named(name)) == name for name in moved.NAMES.values())


def test_every_module_of_the_first_release_is_found():
    assert {old for old in FIRST_RELEASE["modules"] if not exists(moved.MODULES.get(old, old))} == REMOVED


def test_a_pickle_of_the_first_release_finds_every_public_class_and_function():
    assert [old for old, new in FIRST_RELEASE["public"].items() if unpickled(old) is not names.find_named(new)] == []


def test_a_users_module_whose_name_ends_like_one_of_ours_stays():
    assert moved.current_names("mine.rl.llm.env:A rl.llm.env:A") == "mine.rl.llm.env:A rl.llm.tasks.env:A"


def test_every_built_in_class_has_a_name_that_is_not_its_files():
    found = set()
    for listed in pkgutil.walk_packages(rl.__path__, "rl."):
        if listed.name.startswith(classes._PACKAGES):
            members = inspect.getmembers(import_module(listed.name), classes.is_built_in)
            found |= {cls for _, cls in members if cls.__module__ == listed.name and cls.__name__[0] != "_"}
    stable = {classes.stable_name(cls): cls for cls in found}
    assert [name for name in stable if name.partition(":")[0] not in ("rl", "rl.compat")] == []  # Add it to UNLISTED.
    assert len(stable) == len(found) and all(classes.find(name) is cls for name, cls in stable.items())
    assert stable.keys() >= {"rl:PPO", "rl.compat:PPO", "rl:CausalLMModule", *classes.UNLISTED}


@needs_their_python
@pytest.mark.parametrize("folder", CHECKPOINTS, ids=lambda folder: f"{folder.parent.name}/{folder.name}")
def test_a_checkpoint_with_a_users_classes_goes_on_as_its_run_did_and_saves_again(folder, tmp_path):
    expected = pytest.approx(json.loads((folder / "next.json").read_text()), rel=1e-5)
    with rl.Algorithm.from_checkpoint(folder, trust=True) as algo:
        algo.save(tmp_path)
        assert script.next_iteration(algo) == expected
    with rl.Algorithm.from_checkpoint(tmp_path, trust=True) as algo:
        assert script.next_iteration(algo) == expected


@pytest.mark.filterwarnings("error:The checkpoint")
@pytest.mark.parametrize("version", [pytest.param(1, marks=needs_their_python), 2])
def test_a_leagues_mapping_and_filter_are_restored_without_trust(build, version):
    folder, algo = FIXTURES / f"users_code/format-{version}/league", build(script.CASES["league"]())
    algo.restore(folder)
    assert [algo._modules.mapping_fn(agent, None) for agent in (0, 1)] == ["main", "v2"]
    assert not algo.learner_group.should_module_be_updated_fn("v2", {})
    assert script.next_iteration(algo) == pytest.approx(json.loads((folder / "next.json").read_text()), rel=1e-5)


def test_a_custom_algorithms_checkpoint_of_format_1_goes_only_into_its_relatives(build):
    class Child(script.Reinforce):
        training_step = script.Reinforce.training_step

    class Other(rl.Algorithm):
        config_class, training_step = rl.PPOConfig, script.Reinforce.training_step

    folder, config = FIXTURES / "users_code/format-1/algorithm", script.CASES["algorithm"]()
    for config.algo_class in script.Reinforce, Child:
        (algo := build(config)).restore(folder)
        assert algo.iteration == 2
    for config.algo_class in Other, rl.PPO:
        with pytest.raises(ValueError, match=f"is Reinforce's, not {config.algo_class.__name__}'s"):
            build(config).restore(folder)
