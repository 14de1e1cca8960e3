"""Hints for Stable-Baselines3's names."""

import re
from pathlib import Path

import pytest

import rl
from rl import foreign_names


@pytest.mark.parametrize(
    "algo, name, cure",
    [
        ("PPO", "learning_rate", "training(lr=...)"),
        ("SAC", "learning_rate", "actor_lr"),
        ("PPO", "use_sde", "no state-dependent exploration"),
        ("PPO", "batch_size", "minibatch_size"),
        ("DQN", "batch_size", "train_batch_size_per_learner"),
        ("PPO", "n_envs", "env_runners(num_envs_per_env_runner=...)"),
        ("IMPALA", "normalize_advantage", "Only PPO"),
    ],
)
def test_a_name_of_sb3s_gets_its_own_cure_and_no_look_alike(algo, name, cure):
    with pytest.raises(ValueError, match=re.escape(cure)) as raised:
        rl.AlgorithmConfig(algo).training(**{name: 1})
    assert "Did you mean" not in str(raised.value)


def test_an_option_of_the_model_gets_it_too():
    with pytest.raises(ValueError, match="no state-dependent exploration"):
        rl.PPOConfig().environment("Pendulum-v1").rl_module(model_config={"use_sde": True}).build()


def test_each_hint_names_settings_that_exist_and_the_page_has_each_name():
    page = (Path(__file__).parents[1] / "docs/from-sb3.md").read_text()
    assert [name for name in foreign_names.NAMES if f"`{name}`" not in page] == []
    for algo in "PPO", "DQN", "SAC":
        sections = {name: own.section for name, own in rl.AlgorithmConfig(algo).declared_settings().items()}
        for name in foreign_names.NAMES - ({"buffer_size", "gradient_steps"} if algo == "PPO" else set()):
            for section, setting in re.findall(r"Set (\w+)\((\w+)=", foreign_names.hint_for(name, sections)):
                assert sections.get(setting) == section or (setting == "epsilon" and algo != "DQN")
