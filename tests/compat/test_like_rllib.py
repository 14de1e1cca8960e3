"""Our names, defaults and layers against the installed RLlib's."""

import inspect
from importlib import import_module

import gymnasium as gym
import numpy as np
import pyspiel
import pytest
import torch

from rl import compat
from rl.compat import names, spellings

pytestmark = pytest.mark.xdist_group("rllib")  # Importing it once is slow enough.
# Values that are objects of RLlib's own, and the GPU that only its old IMPALA asks for.
NOT_COMPARABLE = {"algo_class", "callbacks_class", "learner_class", "policies", "policy_mapping_fn", "rl_module_spec"}
NOT_COMPARABLE |= {"model", "num_gpus", "model_config", "input_"}
# The old stack's dicts, which are empty here until a script fills them.
NOT_COMPARABLE |= {"exploration_config", "optimization_config", "policy_model_config", "q_model_config"}


def theirs(algo):
    return getattr(import_module(f"ray.rllib.algorithms.{algo.lower()}"), f"{algo}Config")()


@pytest.mark.parametrize("algo", names.ALGORITHMS)
def test_the_defaults_are_rllibs(algo):
    ours, other = getattr(compat, f"{algo}Config")(), theirs(algo)
    known = {*vars(other), "train_batch_size_per_learner", "total_train_batch_size"} - NOT_COMPARABLE
    deprecated = {name for name, value in vars(other).items() if value == -1}
    shared = [name for name in known - deprecated - {*spellings.RENAMED} if name[0] != "_" and hasattr(ours, name)]
    if algo == "CQL":  # RLlib's has a buffer that it never uses.
        shared.remove("replay_buffer_config")
    assert len(shared) > 50
    assert {name: getattr(ours, name) for name in shared} == {name: getattr(other, name) for name in shared}
    assert ours.model_config.get("vf_share_layers") == other.model_config.get("vf_share_layers")


@pytest.mark.parametrize("algo", names.ALGORITHMS)
def test_each_keyword_of_rllibs_is_taken_or_refused_with_advice(algo):
    ours, other, unknown = getattr(compat, f"{algo}Config")(), theirs(algo), set()
    for method in [
        "environment",
        "env_runners",
        "learners",
        "training",
        "multi_agent",
        "reporting",
        "debugging",
        "rl_module",
    ]:
        for owner in [base for base in type(other).__mro__ if method in vars(base)]:
            for name, parameter in inspect.signature(getattr(owner, method)).parameters.items():
                is_current = type(parameter.default).__name__ == "_NotProvided" or "NotProvided" in repr(
                    parameter.default
                )
                if is_current and not ours._knows(name):
                    unknown.add(name)
    assert unknown == set()


def test_the_model_config_and_the_constants_are_rllibs():
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    assert vars(compat.DefaultModelConfig()) == vars(DefaultModelConfig())
    homes = "core core.learner.learner core.models.base core.rl_module.apis utils.metrics utils.torch_utils utils.numpy"
    homes += " algorithms.ppo.ppo algorithms.dqn.dqn_learner env.multi_agent_env"
    found = {name: value for home in homes.split() for name, value in vars(import_module(f"ray.rllib.{home}")).items()}
    ours = {name: value for name, value in names.CONSTANTS.items() if name.isupper()}
    assert ours == {name: found.get(name) for name in ours}
    for own, other in (compat.Columns, found["Columns"]), (compat.SampleBatch, found["SampleBatch"]):
        shared = [name for name in dir(own) if name.isupper() and hasattr(other, name)]
        assert [getattr(own, name) for name in shared] == [getattr(other, name) for name in shared]


@pytest.mark.parametrize(
    "settings",
    [{}, {"num_envs_per_env_runner": 8}, {"n_step": 3, "num_env_runners": 2}, {"training_intensity": 100}],
)
def test_the_replay_ratio_is_rllibs(settings):
    from ray.rllib.algorithms.dqn.dqn import calculate_rr_weights

    other = theirs("DQN").update_from_dict(settings)
    rounds, updates = calculate_rr_weights(other)
    steps = rounds * other.get_rollout_fragment_length() * other.num_envs_per_env_runner * max(1, other.num_env_runners)
    ours = compat.DQNConfig().update_from_dict(settings).to_core()
    assert ours.training_intensity == pytest.approx(updates * other.total_train_batch_size / steps)


@pytest.mark.parametrize(
    "name, bound", [("Categorical", {}), ("DiagGaussian", {}), ("MultiCategorical", {"input_lens": [1, 3]})]
)
def test_the_distributions_are_rllibs(name, bound):
    classes = [
        getattr(home, f"Torch{name}")
        for home in (compat, import_module("ray.rllib.core.distribution.torch.torch_distribution"))
    ]
    logits, others = torch.randn(2, 5, 4, generator=torch.Generator().manual_seed(0))
    actions, outcomes = classes[0].from_logits(others, **bound).sample(), []
    for own in classes:
        first, second = own.from_logits(logits, **bound), own.from_logits(others, **bound)
        outcomes.append([first.logp(actions), first.entropy(), first.kl(second), first.to_deterministic().sample()])
    torch.testing.assert_close(*outcomes)


def test_open_spiel_shows_and_pays_what_rllibs_does():
    from ray.rllib.env.wrappers.open_spiel import OpenSpielEnv

    games = [kind(pyspiel.load_game("connect_four")) for kind in (compat.OpenSpielEnv, OpenSpielEnv)]
    np.testing.assert_equal(*[game.reset() for game in games])
    for turn in range(7):
        np.testing.assert_equal(*[game.step({turn % 2: turn % 2}) for game in games])
    games[0].reset()
    assert [games[0].step({turn % 2: 0})[1][turn % 2] for turn in range(7)] == [0] * 6 + [-0.1]


def test_flattening_follows_rllibs_order():
    from ray.rllib.utils.numpy import flatten_inputs_to_1d_tensor

    space = gym.spaces.Dict([("z", gym.spaces.Discrete(3)), ("a", gym.spaces.Box(0, 9, (2,)))])
    obs, connector = {"z": np.array([2]), "a": np.float32([[4, 5]])}, compat.FlattenObservations()
    connector.setup(space, space)
    np.testing.assert_equal(connector.transform(obs, None), flatten_inputs_to_1d_tensor(obs, dict(space)))
