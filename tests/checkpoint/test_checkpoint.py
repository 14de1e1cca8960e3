import errno
import hashlib
import json
import resource
import shutil
import sys
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from safetensors.torch import load_file
from torch.optim.lr_scheduler import ExponentialLR

import rl
from rl.checkpoint import checkpoint, durable, moved
from rl.checkpoint.checkpoint import Checkpoint, NeedsTrust
from rl.run.checkpoint_series import CheckpointSeries
from tests.core.rl_module.test_modules import Noisy
from tests.damage import damaged_bytes, damaged_json
from tests.helpers import MODULE, THREE_MOVES, Counter, same, scripted, small, two_poles

KEYS = st.sampled_from(["a", "$tensor", "$dict", "", "a/b", "\ud800", 0, 1.5, None, (1, "x")])
LEAVES = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.sets(st.integers(0, 5))
    | arrays.from_dtype(np.dtype("f4"))
    | arrays.arrays(st.sampled_from(["f8", "f2", "?", "u1", "u2", "i8"]), arrays.array_shapes(min_dims=0, min_side=0))
)
STATES = st.recursive(LEAVES, lambda s: st.lists(s) | st.tuples(s, s) | st.dictionaries(KEYS, s), max_leaves=8)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    config = small(env_to_module_connector=rl.MeanStdFilter(), lr_schedulers=partial(ExponentialLR, gamma=0.9))
    with config.build() as algo:
        algo.train()
        return Path(algo.save(tmp_path_factory.mktemp("saved")))


@pytest.fixture
def no_pickles(monkeypatch):
    monkeypatch.setattr(moved, "unpickle", lambda data: pytest.fail("A pickle was loaded."))


def part(folder, role):
    return next(folder.glob(f"{role}*"))


def rewrite(folder, document):
    """As someone would who knows the format."""
    data, manifest = json.dumps(document).encode(), json.loads(part(folder, "checkpoint").read_text())
    part(folder, "state").write_bytes(data)
    manifest["files"]["state"] |= {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    part(folder, "checkpoint").write_text(json.dumps(manifest))


@given(STATES)
def test_a_state_comes_back_with_its_types_and_bits(tmp_path_factory, state):
    folder = checkpoint.write(tmp_path_factory.getbasetemp() / "state", state, {})
    json.loads(part(folder, "state").read_text(), parse_constant=pytest.fail)
    with np.printoptions(floatmode="unique", threshold=sys.maxsize):
        assert repr(Checkpoint(folder).state()) == repr(state)


def test_views_shared_tensors_object_arrays_and_spaces_come_back(tmp_path):
    grid, weights = np.arange(6.0).reshape(2, 3), torch.ones(4, dtype=torch.bfloat16)
    state = [grid, grid, grid.T, grid[::-1], np.broadcast_to(grid, (2, 2, 3)), np.array([None, "a"], object)]
    parts = [spaces.Box(-grid, grid, dtype=np.float64), spaces.Box(0, 1, (2,), bool), spaces.Box(-np.inf, 9, (), int)]
    parts += [spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 3], start=[1, 1]), spaces.MultiBinary([2, 2])]
    space = spaces.Dict([("z", spaces.Tuple(parts)), ("a", spaces.MultiBinary(3))])
    found = Checkpoint(checkpoint.write(tmp_path, {"arrays": state, "tied": [weights, weights]}, {"space": space}))
    assert same(found.state("arrays"), state) and all(torch.equal(own, weights) for own in found.state("tied"))
    assert found.object("space") == space and list(found.object("space")) == ["z", "a"]


def test_a_run_of_built_in_parts_holds_no_pickle_and_its_tensors_have_names(saved, no_pickles):
    assert sorted(path.suffix for path in saved.iterdir()) == [".json", ".json", ".safetensors"]
    assert f"state/learner_group/learner/modules/{MODULE}/pi.0.weight" in load_file(part(saved, "tensors"))
    with rl.Algorithm.from_checkpoint(saved) as algo:
        assert algo.train()["learners"][MODULE]["default_optimizer_learning_rate"] == pytest.approx(0.81e-3)


def test_the_users_code_is_read_only_with_trust_and_the_error_names_it(build, tmp_path, monkeypatch):
    config = small(Counter, rl_module_spec=rl.RLModuleSpec(Noisy))
    build(config).save(tmp_path / "own")
    build(small(Counter, lr_schedulers=lambda optimizer: ExponentialLR(optimizer, 0.5))).save(tmp_path / "built-in")
    assert isinstance(rl.load_policy(tmp_path / "own", trust=True).module, Noisy)
    monkeypatch.setattr(moved, "unpickle", lambda data: pytest.fail("A pickle was loaded."))
    with pytest.raises(NeedsTrust, match="test_modules:Noisy.*trust=True or --trust"):
        rl.load_policy(tmp_path / "own")
    with pytest.raises(NeedsTrust, match=r"helpers:Counter for config\.env"):
        rl.Algorithm.from_checkpoint(tmp_path / "built-in")
    build(config).restore(tmp_path / "own")
    assert rl.load_policy(tmp_path / "built-in").act([0.0]) in (0, 1)
    rl.Algorithm.from_checkpoint(tmp_path / "built-in", env=Counter, lr_schedulers=None).stop()


@pytest.mark.parametrize(
    "env",
    [
        "this:Env-v0",
        {"$class": "this:s"},
        {"$class": "rl.__main__:main"},
        {"$class": "rl.env.registry:make_env"},
        {"$class": "rl.core.learner.workers:partial"},
        {"$connector": ["rl.algorithms.ppo.ppo:PPOConfig", {}]},
        {"$partial": [{"$class": "builtins:print"}, [], {}]},
    ],
    ids=str,
)
def test_no_other_name_in_a_checkpoint_is_imported_or_called(saved, tmp_path, env):
    shutil.copytree(saved, tmp_path, dirs_exist_ok=True)
    document = json.loads(part(saved, "state").read_text())
    document["objects"]["config"]["env"] = env
    rewrite(tmp_path, document)
    with pytest.raises(ValueError, match="trust=True|neither a class of ours|no connector"):
        rl.Algorithm.from_checkpoint(tmp_path)
    assert "this" not in sys.modules and "rl.__main__" not in sys.modules


def test_a_registered_env_that_names_a_module_needs_trust(saved, tmp_path):
    shutil.copytree(saved, tmp_path, dirs_exist_ok=True)
    document = json.loads(part(saved, "state").read_text())
    document["objects"]["config"]["env"], document["objects"]["registered_env"] = "Unknown-v0", "this:Env-v0"
    rewrite(tmp_path, document)
    with pytest.raises(NeedsTrust, match="the module of this:Env-v0"):
        rl.Algorithm.from_checkpoint(tmp_path)
    assert "this" not in sys.modules


class Subclass(rl.DefaultRLModule):
    """No config names it."""


def test_a_mapping_that_the_config_cannot_rebuild_gives_a_warning_or_needs_trust(build, tmp_path):
    config = scripted(THREE_MOVES, policies={"main"})
    algo = build(config)
    algo.add_module("new", rl.RLModuleSpec(Subclass), new_agent_to_module_mapping_fn=lambda agent, episode: "new")
    algo.save(tmp_path)
    wary, trusting = build(config), build(config)
    with pytest.warns(UserWarning, match="<lambda> for mapping_fn.*trust=True"):
        wary.restore(tmp_path)
    trusting.restore(tmp_path, trust=True)
    assert same(wary.get_weights(), algo.get_weights())
    assert [list(own.evaluate()["env_runners"]["module_episode_returns_mean"]) for own in (wary, trusting)] == [
        ["main"],
        ["new"],
    ]


def test_a_checkpoint_that_does_not_fit_or_is_newer_is_refused_and_changes_nothing(build, saved, tmp_path):
    build(small(model_config={"fcnet_hiddens": [9]})).save(tmp_path / "do not fit")
    build(two_poles()).save(tmp_path / "has the modules")
    build(small(algo="APPO")).save(tmp_path / "APPO's, not PPO's")
    build(small()).learner_group.save_to_path(tmp_path / "is a LearnerGroup's")
    manifest = part(shutil.copytree(saved, tmp_path / "has format 4"), "checkpoint")
    manifest.write_text(manifest.read_text().replace('"format_version": 2', '"format_version": 4'))
    part(shutil.copytree(saved, tmp_path / "No such file"), "tensors").unlink()
    algo = build(small(seed=1))
    before = algo.get_state()
    for folder in [*tmp_path.iterdir(), tmp_path / "There is no checkpoint"]:
        with pytest.raises(ValueError) as refusal:
            algo.restore(folder)
        assert folder.name in str(refusal.value).replace(str(folder), "") and same(before, algo.get_state())


@pytest.fixture(scope="module")
def running(saved):
    with rl.Algorithm.from_checkpoint(saved) as algo:
        algo.train()
        yield algo


@settings(max_examples=150)
@given(st.sampled_from(["checkpoint", "state", "tensors"]), st.data())
def test_any_damage_is_refused_by_name_and_changes_nothing(saved, running, role, data):
    copy = shutil.copytree(saved, saved.parent / "damaged", dirs_exist_ok=True)
    whole, before = part(saved, role).read_bytes(), running.get_state()
    damaged = data.draw(damaged_bytes(whole).filter(lambda new: new.split() != whole.split() or role != "checkpoint"))
    part(copy, role).write_bytes(damaged)
    try:
        found = Checkpoint(copy)
    except ValueError:
        with pytest.raises(ValueError, match=f"The checkpoint at {copy} (is damaged|has format)"):
            running.restore(copy)
        assert same(before, running.get_state())
    else:  # The manifest's layout, or the spelling of a number in it.
        assert role == "checkpoint" and same(found.state(), Checkpoint(saved).state())


@settings(max_examples=150)
@given(st.data())
def test_nonsense_under_a_right_checksum_is_read_or_refused_by_name(saved, data):
    copy = shutil.copytree(saved, saved.parent / "rewritten", dirs_exist_ok=True)
    rewrite(copy, data.draw(damaged_json(json.loads(part(saved, "state").read_text()))))
    try:
        found = Checkpoint(copy)
        found.state(), found.object()
    except ValueError as error:
        assert str(copy) in str(error)


@pytest.mark.parametrize("before", ["nothing", "an empty folder", "a checkpoint"])
def test_a_kill_at_any_step_of_a_save_leaves_the_old_or_the_new_and_the_next_save_cleans_up(
    tmp_path, monkeypatch, before
):
    path, copies = tmp_path / "home" / "saved", []
    (path if before == "an empty folder" else path.parent).mkdir(parents=True)
    if before == "a checkpoint":
        checkpoint.write(path, torch.zeros(3), {"code": Counter})

    def after_a_copy(step):
        def copy_and_step(*args, **kwargs):
            copies.append(shutil.copytree(path.parent, tmp_path / str(len(copies))) / "saved")
            return step(*args, **kwargs)

        return copy_and_step

    with monkeypatch.context() as patch:
        for owner, name in [(durable, "sync"), (Path, "rename"), (Path, "replace"), (Path, "unlink")]:
            patch.setattr(owner, name, after_a_copy(getattr(owner, name)))
        checkpoint.write(path, torch.ones(3), {})
    found = []
    for copy in copies:
        try:
            found.append(Checkpoint(copy).state().sum().item())
        except ValueError as error:
            assert before != "a checkpoint" and "There is no checkpoint" in str(error)
            found.append(0)
        checkpoint.write(copy, torch.ones(1), {})
        assert len(list(copy.parent.rglob("*"))) == 4
    assert found == sorted(found) and set(found) == {0, 3}


@pytest.mark.parametrize("room", [10, 2000])
def test_a_full_disk_leaves_the_last_checkpoint_and_nothing_else(tmp_path, room):
    before = sorted(checkpoint.write(tmp_path / "saved", torch.zeros(3), {}).parent.rglob("*"))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for name in ("saved", "next"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            with pytest.raises(OSError, match="could not be written") as failure:
                checkpoint.write(tmp_path / name, torch.ones(1000), {})
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert failure.value.errno in (errno.EFBIG, None)
    assert sorted(tmp_path.rglob("*")) == before and Checkpoint(tmp_path / "saved").state().sum() == 0


def test_a_failed_save_loses_neither_the_last_checkpoint_nor_other_files(build, tmp_path):
    algo, lock = build(small()), threading.Lock()
    algo.save(tmp_path / "saved")
    algo.train()
    algo.learner_group.should_module_be_updated_fn = lambda key, batches: lock.locked()
    with pytest.raises(TypeError, match="module_filter, cannot be saved"):
        algo.save(tmp_path / "saved")
    with pytest.raises(ValueError, match="holds other files"):
        algo.save(tmp_path)
    algo.restore(tmp_path / "saved")
    assert algo.iteration == 0 and [path.name for path in tmp_path.iterdir()] == ["saved"]


@pytest.mark.parametrize(("best_by", "kept"), [("env_runners/score", [2, 5, 6]), ("min:env_runners/score", [4, 5, 6])])
def test_a_series_keeps_the_last_and_the_best_also_across_processes(build, tmp_path, best_by, kept):
    algo = build(small())
    for algo.iteration, score in enumerate([3, 9, np.nan, 1, 4, 5], 1):
        CheckpointSeries(tmp_path, keep=2, best_by=best_by).save(algo, {"env_runners": {"score": score}})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["best.json", *(f"checkpoint_{n:06}" for n in kept)]
    algo.restore(tmp_path / "best")
    assert algo.iteration == kept[0]
    with pytest.raises(ValueError, match="checkpoint_000006, which is later"):
        CheckpointSeries(tmp_path, keep=2).save(algo)


def test_a_checkpoint_from_runners_and_a_gpu_opens_with_neither(build, saved, tmp_path):
    shutil.copytree(saved, tmp_path, dirs_exist_ok=True)
    document = json.loads(part(saved, "state").read_text())
    document["objects"]["config"] |= {"num_env_runners": 2, "num_gpus_per_learner": 1}
    document["state"]["env_runner_group"]["runners"] = []
    rewrite(tmp_path, document)
    with rl.Algorithm.from_checkpoint(tmp_path, num_env_runners=0, num_gpus_per_learner=0) as algo:
        assert same(algo.get_weights()[MODULE], rl.load_policy(tmp_path).module.get_state())
        assert algo.train()["training_iteration"] == 2


def test_one_module_goes_into_another_algorithm_with_its_statistics(build, saved, no_pickles):
    other = build(two_poles(algo="APPO", env_to_module_connector=rl.MeanStdFilter()))
    before = other.get_weights()
    other.load_module(saved, into="b")
    assert same(other.get_weights(), {"a": before["a"], "b": rl.load_policy(saved).module.get_state()})
    assert other.iteration == 0 and other.env_runner.modules["b"].connectors[0].count > 0
    with pytest.raises(ValueError, match="into names 'default_policy'.*Modules: a, b"):
        other.load_module(saved)
