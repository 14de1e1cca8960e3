import pickle

import gymnasium as gym
import numpy as np
import pytest

import rl
from rl.algorithms.setting import number, training
from tests.helpers import EVERY, MODULE, Counter, small, two_poles


def test_the_plain_config_is_ppo_and_a_name_chooses_another():
    assert type(rl.AlgorithmConfig()) is rl.PPOConfig and rl.AlgorithmConfig().algo_class is rl.PPO
    assert type(rl.AlgorithmConfig(algo_class="appo")) is rl.APPOConfig
    with pytest.raises(ValueError, match="Did you mean 'PPO'"):
        rl.AlgorithmConfig("PP0")


def test_every_public_name_imports_and_is_documented():
    for name in set(rl.__all__) - {"DEFAULT_MODULE_ID"}:
        assert getattr(rl, name).__doc__, name


@pytest.mark.parametrize("algo", [*EVERY, "GRPO", "SFT", "DPO"])
def test_a_config_turned_into_a_dict_and_back_is_equal(algo):
    specs = rl.MultiRLModuleSpec({"a": rl.RLModuleSpec(model_config=rl.DefaultModelConfig(use_lstm=True))})
    sizes = {"train_batch_size_per_learner": 1001, "minibatch_size": 77, "rollout_fragment_length": 13}
    wanted = {**sizes, "prompts_per_batch": 9, "num_learners": 3, "env": "CartPole-v1", "rl_module_spec": specs}
    config = rl.AlgorithmConfig(algo)
    settings = {name: value for name, value in wanted.items() if name in config.declared_settings()}
    config.update_from_dict(settings)
    for back in rl.AlgorithmConfig.from_dict(config.to_dict()), pickle.loads(pickle.dumps(config)):
        assert back == config and type(back) is type(config) and len(settings) >= 2
        assert {name: back[name] for name in settings} == settings
    assert config.copy().debugging(seed=5) != config


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.training(lamda_=0.9), "Did you mean 'lambda_'"),
        (lambda c: c.training(num_env_runners=1), r"Use env_runners\(num_env_runners"),
        (lambda c: setattr(c, "gama", 0.9), "Did you mean 'gamma'"),
        (lambda c: c.update_from_dict({"sead": 1}), "Did you mean 'seed'"),
        (lambda c: c.callbacks(on_episode_ended=print), "Did you mean 'on_episode_end'"),
        (lambda c: c.training(gamma=1.5).build(), "gamma.*from 0 to 1"),
        (lambda c: c.training(lr="fast").build(), "lr=.*is 'fast'"),
        (lambda c: c.training(lr=float("nan")).build(), "lr=.*is nan"),
        (lambda c: c.training(lr=[[5, 0.1], [1, 0.2]]).build(), "steps that rise from 0"),
        (lambda c: c.training(num_epochs=2.5).build(), "whole number"),
        (lambda c: c.training(minibatch_size=65).build(), "more than train_batch_size_per_learner"),
        (lambda c: c.env_runners(batch_mode="complete").build(), "Did you mean 'complete_episodes'"),
        (lambda c: c.environment("CartPol-v1").build(), "Did you mean 'CartPole-v1'"),
        (lambda c: c.environment(gym.make("CartPole-v1")).build(), "must make its own copies"),
        (lambda c: c.environment(env_config={"gravity": 1}).build(), "does not take env_config"),
        (lambda c: c.multi_agent(policies={"a", "b"}).build(), "needs a multi-agent env"),
        (
            lambda c: c.multi_agent(algorithm_config_overrides_per_module={"x": {"lr": 1}}).build(),
            "names 'x'",
        ),
        (
            lambda c: c.multi_agent(algorithm_config_overrides_per_module={MODULE: {"seed": 1}}).build(),
            "cannot set 'seed'",
        ),
        (lambda c: c.evaluation(evaluation_config={"lr": 1}).build(), "cannot set 'lr'"),
        (lambda c: c.evaluation(evaluation_parallel_to_training=True).build(), "needs another process"),
        (
            lambda c: c.callbacks(type("Typo", (rl.Callbacks,), {"on_episode_edn": print})).build(),
            "never calls",
        ),
        (lambda c: setattr(c.build().config, "lr", 0.1), "would change nothing"),
    ],
)
def test_a_mistake_names_the_setting_and_the_cure(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        change(small())


class Sized(Counter):
    def __init__(self, length=3):
        super().__init__({"length": length})


@pytest.mark.parametrize("env", [Counter, Sized, lambda config: Counter(config), "counter", "Sized-v0"])
def test_an_env_is_a_class_a_factory_or_a_name(build, env):
    rl.register_env("counter", Counter)
    if "Sized-v0" not in gym.registry:
        gym.register("Sized-v0", Sized)
    assert build(small(env, env_config={"length": 4})).train()["env_runners"]["episode_len_mean"] == 4


def test_numpy_integers_mean_what_pythons_do(build):
    model = {"fcnet_hiddens": [np.int64(5)]}
    algo = build(small(rollout_fragment_length=np.int64(50), max_lag=np.int64(1), model_config=model))
    result = algo.train()["env_runners"]
    assert (result["num_env_steps_sampled"], result["num_fragments"]["in_flight"]) == (100, 1)


def test_overrides_reach_their_module_alone(build):
    overrides = {"b": rl.PPOConfig.overrides(lr=0.5, model_config={"fcnet_hiddens": [3]})}
    algo = build(two_poles(algorithm_config_overrides_per_module=overrides))
    rates = {key: own["default_optimizer_learning_rate"] for key, own in algo.train()["learners"].items()}
    assert rates == {"a": algo.config.lr, "b": 0.5}
    assert [algo.get_module(key).encoder.size for key in "ab"] == [8, 3]


def test_a_new_algorithm_is_a_config_a_loss_and_a_step(build):
    class Learner(rl.Learner):
        def compute_loss_for_module(self, *, module_id, config, batch, fwd_out):
            return (fwd_out["action_dist_inputs"] - config.goal).square().mean()

    class Config(rl.AlgorithmConfig):
        default_learner_class = Learner
        goal = training(1.0, number(), "What every logit should be.")

    class Twice(rl.Algorithm):
        config_class = Config

        def training_step(self):
            for _ in range(2):
                self.learner_group.update(self.env_runner_group.sample(10))
            self.metrics.log_value(("learners", "rounds"), 2, reduce="lifetime_sum")

    algo = build(rl.AlgorithmConfig(Twice).environment(Counter).training(goal=3.0, lr=0.0))
    algo.train()
    result = algo.train()
    assert result["num_env_steps_sampled_lifetime"] == 40 and result["learners"]["rounds"] == 4
    assert result["learners"][MODULE]["total_loss"] == pytest.approx(9, abs=0.2)
