"""Old spellings, settings without effect, and refusals."""

import warnings

import pytest
import torch

import rl
from rl import compat
from rl.compat import PPOConfig


def said(action):
    with warnings.catch_warnings(record=True, action="always") as caught:
        action()
        action()
    assert {warning.filename for warning in caught} <= {__file__}
    return [str(warning.message) for warning in caught]


def test_every_name_can_be_imported():
    assert [name for name in compat.__all__ if getattr(compat, name) is None] == []


@pytest.mark.parametrize(
    "method, given, name, value",
    [
        ("rollouts", {"num_env_runners": 3}, "num_env_runners", 3),
        ("env_runners", {"num_rollout_workers": 3}, "num_env_runners", 3),
        ("env_runners", {"num_envs_per_worker": 3}, "num_envs_per_env_runner", 3),
        ("training", {"sgd_minibatch_size": 3}, "minibatch_size", 3),
        ("training", {"num_sgd_iter": 3}, "num_epochs", 3),
        ("training", {"train_batch_size": 300}, "train_batch_size_per_learner", 300),
        ("training", {"lr_schedule": [[0, 1], [9, 0]]}, "lr", [[0, 1], [9, 0]]),
        (
            "training",
            {"model": {"post_fcnet_hiddens": [3]}},
            "model_config",
            {"vf_share_layers": False, "head_fcnet_hiddens": [3]},
        ),
        ("resources", {"num_gpus": 1}, "num_gpus_per_learner", 1),
        ("framework", {"framework": "torch"}, "lr", 5e-5),
        ("api_stack", {"enable_rl_module_and_learner": False}, "lr", 5e-5),
        ("debugging", {"log_level": "INFO"}, "lr", 5e-5),
    ],
)
def test_an_old_or_idle_setting_is_taken_with_one_warning_at_the_users_line(method, given, name, value):
    config = PPOConfig()
    assert len(said(lambda: getattr(config, method)(**given))) == 1
    assert config.to_core()[name] == value


def test_the_total_batch_is_shared_among_learners_until_one_per_learner_is_set():
    config = PPOConfig().learners(num_learners=4)
    assert config.train_batch_size_per_learner == 1000
    assert config.training(train_batch_size_per_learner=10).total_train_batch_size == 40


@pytest.mark.parametrize("algo", compat.names.ALGORITHMS)
def test_a_config_survives_a_dict_without_a_word(algo):
    config = getattr(compat, f"{algo}Config")().multi_agent(policies={"a"})
    config.rl_module(
        rl_module_spec=compat.MultiRLModuleSpec({"a": compat.RLModuleSpec(model_config=compat.DefaultModelConfig())})
    )
    assert said(lambda: type(config).from_dict(config.to_dict()).validate()) == []
    assert type(config).from_dict(config.to_dict()) == config


def test_a_misspelt_keyword_is_an_error_and_a_misspelt_key_a_warning():
    with pytest.raises(ValueError, match="Did you mean 'gamma'"):
        PPOConfig().training(gama=0.9)
    (warning,) = said(lambda: PPOConfig().update_from_dict({"gama": 0.9}))
    assert "Did you mean 'gamma'" in warning


def test_dict_settings_add_up_and_evaluation_explores_unless_told_not_to():
    config = PPOConfig().environment(env_config={"a": 1}).environment(env_config={"b": 2})
    evaluation = config.evaluation(evaluation_config={"env_config": {"b": 3}}).to_core().evaluation_config
    assert (evaluation["env_config"], evaluation["explore"]) == ({"a": 1, "b": 3}, True)
    assert compat.DQNConfig().to_core().evaluation_config["explore"] is False


def test_any_default_model_config_shares_ppos_trunk(tiny, build):
    assert build(tiny()).get_module().vf_encoder is not None
    assert build(tiny(model_config=compat.DefaultModelConfig(fcnet_hiddens=[8]))).get_module().vf_encoder is None


def test_the_old_result_keys_and_calls_still_answer(tiny, build):
    algo = build(tiny())
    result = algo.train()
    assert len(said(lambda: result["episode_reward_mean"])) == 1
    assert result["episode_reward_mean"] == result["env_runners"]["episode_return_mean"] > 0
    assert (result.get("timesteps_total"), result.get("nothing")) == (60, None)
    assert result.pop("config")["num_sgd_iter"] == 1
    obs = torch.tensor([0.1, 0.2, 0.0, -0.3])
    logits = algo.get_module().forward_inference({"obs": obs[None]})["action_dist_inputs"]
    assert algo.compute_single_action(obs.numpy(), explore=False) == logits.argmax()


def test_policy_specs_give_spaces_and_overrides(tiny, build):
    policies = {"a": compat.PolicySpec(config={"lr": 0.25}), "b": (None, None, None, {})}
    config = tiny(compat.make_multi_agent("CartPole-v1"), env_config={"num_agents": 2}, policies=policies)
    learners = build(config.multi_agent(policy_mapping_fn=lambda agent, episode, worker: "ab"[agent])).train()[
        "learners"
    ]
    assert [learners[key]["default_optimizer_learning_rate"] for key in "ab"] == [0.25, 5e-5]


class Old(compat.TFModelV2):
    pass


class OwnCatalog(compat.PPOCatalog):
    pass


class OwnPolicy(compat.Policy):
    pass


@pytest.mark.parametrize(
    "use, replacement",
    [
        (lambda: PPOConfig().framework("tf2"), "PyTorch"),
        (Old, "Old, a TFModelV2.*TorchRLModule"),
        (lambda: PPOConfig().rl_module(rl_module_spec=compat.RLModuleSpec(catalog_class=OwnCatalog)).build(), "setup"),
        (lambda: PPOConfig().multi_agent(policies={"a": compat.PolicySpec(OwnPolicy)}).build(), "RLModule"),
        (compat.DreamerV3Config, "PPO, APPO"),
        (lambda: compat.get_algorithm_class("DreamerV3"), "PPO, APPO"),
        (lambda: compat.CQLConfig().training(lagrangian=True), "lagrangian=True.*Drop it"),
        (lambda: PPOConfig().evaluation(evaluation_duration="auto"), "episodes or timesteps"),
        (lambda: PPOConfig().build_env_to_module_connector(), "load_policy"),
    ],
)
def test_what_we_lack_is_refused_when_used_with_its_replacement(use, replacement):
    with pytest.raises(ValueError, match=replacement):
        use()


@pytest.mark.parametrize("algo, env", [("APPO", "Pendulum-v1"), ("DQN", "CartPole-v1"), ("SAC", "Pendulum-v1")])
def test_checkpoints_are_ours_and_open_by_rllibs_paths(tiny, build, tmp_path, algo, env):
    first = build(tiny(env, algo))
    assert first.train()["learners"]["default_policy"]["num_module_steps_trained"] > 0
    saved, weights = first.save(tmp_path), first.get_weights()["default_policy"]
    with compat.Algorithm.from_checkpoint(saved.checkpoint) as second:
        assert (second.config, second.training_iteration) == (first.config, 1)
    module = compat.RLModule.from_checkpoint(tmp_path / "learner_group/learner/rl_module/default_policy")
    torch.testing.assert_close(module.get_state(), weights)
    torch.testing.assert_close(rl.load_policy(tmp_path).module.get_state(), weights)


@pytest.mark.parametrize("algo", ["BC", "MARWIL", "CQL", "IQL"])
def test_offline_algorithms_train_on_a_recording(tiny, build, tmp_path, algo):
    with tiny(output=str(tmp_path), batch_mode="complete_episodes").build() as recorder:
        recorder.train()
    result = build(tiny(algo=algo, input_=str(tmp_path), evaluation_interval=1, evaluation_duration=2)).train()
    assert result["evaluation"]["env_runners"]["num_episodes"] == 2
    assert result["learners"]["default_policy"]["num_module_steps_trained"] >= 60


def test_dqn_may_be_distributional_and_noisy_and_ignores_the_bounds_if_it_is_not(tiny, build):
    algo = build(tiny(algo="DQN", num_atoms=5, v_min=100, v_max=104, noisy=True))
    assert 100 <= algo.train()["learners"]["default_policy"]["qf_mean"] <= 104
    assert algo.get_module().noise_size
    tiny(algo="DQN", v_min=100, sigma0=0.1).validate()
