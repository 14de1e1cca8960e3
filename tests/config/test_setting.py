"""The check of one value against its setting's type."""

from decimal import Decimal
from types import MappingProxyType
from typing import Annotated

import gymnasium as gym
import numpy as np
import pydantic
import pytest
import torch

import rl
from rl.algorithms.registry import ALGORITHMS
from rl.config import Section, Setting, section
from rl.config.setting import list_validator
from rl.config.wording import describe
from tests.processes import run_fresh


def check(algo, name, value):
    rl.AlgorithmConfig(algo).declared_settings()[name].check(name, value)


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_every_default_is_of_its_type_and_every_type_has_words(algo):
    """A run takes our own defaults on trust."""
    for name, declared in rl.AlgorithmConfig(algo).declared_settings().items():
        assert list_validator(declared.annotation).validate_python([declared.default]) == [declared.default], name
        assert declared.checked_later or describe(declared.annotation), name


@pytest.mark.parametrize(
    ("algo", "name", "value"),
    [
        ("PPO", "num_epochs", np.int32(3)),
        ("PPO", "gamma", np.float32(0.5)),
        ("PPO", "gamma", 1),
        ("PPO", "lr", ((0, np.float64(1)), (np.int64(9), 0))),
        ("PPO", "policies", frozenset("ab")),
        ("PPO", "env_config", MappingProxyType({"size": 3})),
        ("BC", "observation_space", gym.spaces.Dict(a=gym.spaces.Discrete(2))),
        ("DQN", "n_step", (np.int64(1), 3)),
        ("DQN", "replay_buffer_config", {"capacity": 1e5, "beta": [[0, 0.4], [9, 1]]}),
    ],
)
def test_a_value_is_accepted_and_kept_as_it_is(algo, name, value):
    config = rl.AlgorithmConfig(algo).update_from_dict({name: value})
    config.declared_settings()[name].check(name, config[name])
    assert repr(config[name]) == repr(value)


@pytest.mark.parametrize(
    ("algo", "name", "values", "wanted"),
    [
        ("PPO", "num_epochs", [10.0, "3", True, 0, None], "a whole number of at least 1."),
        ("PPO", "gamma", ["0.5", True, np.True_, torch.tensor(0.5), Decimal(1), np.nan], "a number from 0 to 1."),
        ("PPO", "explore", [1, "true", np.True_], "True or False."),
        ("PPO", "grad_clip", [0, -1], "a number above 0, or None."),
        ("PPO", "max_lag", ["atuo"], "a whole number of at least 0, or 'auto'. Did you mean 'auto'?"),
        ("PPO", "lr", [[], [[1, 1]], [[0, 1], [0, 2]], [[0, 1, 2]], [[0, -1]]], "with steps that rise from 0."),
        ("PPO", "policies", ["ab", [1]], "module ids, which are strings, or None."),
        ("DQN", "n_step", [(3, 1), (0, 1), [1]], "a range (low, high) of those."),
        ("DQN", "epsilon", [2, [[0, 2]]], "with steps that rise from 0."),
        ("DQN", "replay_buffer_config", [{"capcity": 9}, {"type": "uniform", "alpha": 1}], "alpha and beta."),
        ("GRPO", "model", ["", 3], "a string or a path, or a loaded transformers object, or None."),
    ],
)
def test_a_value_is_refused_and_not_converted(algo, name, values, wanted):
    for value in values:
        with pytest.raises(ValueError, match=rf"\({name}=...\) is .*, but must be ") as caught:
            check(algo, name, value)
        assert str(caught.value).endswith(wanted)


def test_a_type_without_words_of_ours_gets_pydantics():
    @section("training")
    class Own(Section):
        width: Setting[Annotated[int, pydantic.Field(multiple_of=8)]] = Setting(8, "A width.")

    Own.width.check("width", np.int64(16))
    with pytest.raises(ValueError, match=r"training\(width=...\) is 9, but is refused. .*multiple of 8"):
        Own.width.check("width", 9)


def test_a_search_space_goes_in_but_cannot_be_built():
    config = rl.PPOConfig().environment("CartPole-v1").training(lr={"grid_search": [0.1, 0.2]})
    with pytest.raises(ValueError, match="lr is a Tune search space"):
        config.build()


def test_a_config_that_changes_no_checked_setting_imports_no_pydantic():
    script = (
        "import sys, rl; rl.PPOConfig().environment('CartPole-v1').build().stop(); print('pydantic' in sys.modules)"
    )
    assert run_fresh("-c", script).split() == ["False"]
