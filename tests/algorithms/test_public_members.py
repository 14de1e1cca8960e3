"""Every public attribute and method of `Algorithm` works on every algorithm, or refuses with a reason."""

import pytest

import rl
from tests.helpers import EVERY, MODULE, OFFLINE, record, same, small
from tests.llm.test_grpo import fixture_config

ATTRIBUTES = ["config", "env_runner_group", "learner_group", "metrics", "iteration", "time_total_s", "league"]
# In an order in which each can follow the one before.
CALLS = {
    "train": lambda algo, folder: algo.train()["training_iteration"] == 1,
    "get_module": lambda algo, folder: isinstance(algo.get_module(), rl.RLModule),
    "get_weights": lambda algo, folder: list(algo.get_weights()) == [MODULE],
    "set_weights": lambda algo, folder: algo.set_weights(algo.get_weights()) is None,
    "get_state": lambda algo, folder: algo.get_state()["iteration"] == 1,
    "set_state": lambda algo, folder: algo.set_state(algo.get_state()) is None,
    "save": lambda algo, folder: algo.save(folder) == str(folder),
    "save_to_path": lambda algo, folder: algo.save_to_path(folder) == str(folder),
    "restore": lambda algo, folder: algo.restore(folder) is None,
    "restore_from_path": lambda algo, folder: algo.restore_from_path(folder) is None,
    "load_module": lambda algo, folder: algo.load_module(folder) is None,
    "from_checkpoint": lambda algo, folder: reopens(algo, folder),
    "set_policy_mapping_fn": lambda algo, folder: algo.set_policy_mapping_fn(lambda agent, episode: MODULE) is None,
    "add_module": lambda algo, folder: algo.add_module("other"),
    "remove_module": lambda algo, folder: algo.remove_module(MODULE),
    "evaluate": lambda algo, folder: isinstance(algo.evaluate(), dict),
    "training_step": lambda algo, folder: algo.training_step() is None,
    "fit": lambda algo, folder: len(algo.fit({"iterations": 2}, folder.parent / "run", progress=False)) == 1,
    "stop": lambda algo, folder: algo.stop() is None,
}
READ = {"config_class", "env_runner", "eval_env_runner_group"}
HOOKS = {"setup", "make_env_runner_group", "end_iteration"}  # Building and training call these.


def reopens(algo, folder):
    with type(algo).from_checkpoint(folder, trust=True) as again:
        return type(again) is type(algo) and same(again.get_weights(), algo.get_weights())


def test_none_is_left_out():
    assert {name for name in dir(rl.Algorithm) if name[0] != "_"} == {*CALLS, *READ, *HOOKS}


@pytest.mark.parametrize("name", [*EVERY, "GRPO", "SFT", "DPO"])
def test_each_works_or_refuses_with_a_reason(build, tmp_path, name):
    config = small(algo=name, evaluation_duration=2) if name in EVERY else fixture_config(name)
    if name in OFFLINE:
        config.offline_data(input_=record(small(), tmp_path / "episodes"))
    algo = build(config)
    assert [member for member in (*ATTRIBUTES, *READ) if not hasattr(algo, member)] == []
    assert (algo.env_runner is None) == (name not in EVERY)
    refusals = {"add_module": "needs a multi-agent env", "remove_module": "the only module"}
    refusals |= {"evaluate": "no rewards"} if name in ("SFT", "DPO") else {}
    for member, call in CALLS.items():
        if member in refusals:
            with pytest.raises(ValueError, match=refusals[member]):
                call(algo, tmp_path / "saved")
        else:
            assert call(algo, tmp_path / "saved"), member
