"""The old stack's envs, callbacks, settings, result keys and checkpoints, and Ray 1.x's names."""

import json
import pickle
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import rl
from rl import compat
from rl.compat.spellings import FOLDS

BOX = spaces.Box(0, 9, (1,))


class Walk(gym.Env):
    """Three steps that pay 5 each, with the interface from before Gymnasium."""

    observation_space, action_space, seeded = BOX, spaces.Discrete(2), False

    def __init__(self, config):
        self.info = config.get("info", {})

    def seed(self, seed):
        self.seeded = True

    def reset(self):
        self.t = 0
        return [0]

    def step(self, action):
        self.t += 1
        return [self.t % 9], 5.0, self.t == 3, {"t": self.t, **(self.info if self.t == 3 else {})}


class Walkers(compat.MultiAgentEnv):
    def __init__(self, config):
        self.num_agents, self.agents = 2, [Walk({}), Walk({})]

    def reset(self):
        return {index: agent.reset() for index, agent in enumerate(self.agents)}

    def step(self, actions):
        obs, rewards, dones, infos = (dict(enumerate(part)) for part in zip(*(a.step(0) for a in self.agents)))
        return obs, rewards, {"__all__": dones[0]}, infos


class Walks(compat.VectorEnv):
    def __init__(self, config):
        super().__init__(BOX, spaces.Discrete(2), num_envs=2)
        self.walks = [Walk(config), Walk(config)]

    def vector_reset(self):
        return [walk.reset() for walk in self.walks]

    def reset_at(self, index):
        return self.walks[index].reset()

    def vector_step(self, actions):
        return list(zip(*(walk.step(action) for walk, action in zip(self.walks, actions))))

    def get_sub_environments(self):
        return self.walks


@pytest.mark.parametrize("env", [Walk, Walks, f"{__name__}.Walk"])
@pytest.mark.parametrize("is_cut", [False, True])
def test_an_old_envs_done_terminates_unless_its_time_limit_says_otherwise(tiny, build, env, is_cut):
    algorithm = build(tiny(env, env_config={"info": {"TimeLimit.truncated": is_cut}}))
    batch = algorithm.env_runner_group.sample(12)["default_policy"]
    assert batch["obs"].ravel().tolist() == [0, 1, 2] * 4
    assert batch.terminated.tolist() == [not is_cut] * 4
    assert {type(env) for env in algorithm.workers.foreach_env(lambda env: env)[0]} == {Walk}


def test_an_old_multi_agent_env_may_leave_its_spaces_to_the_policies(tiny, build):
    policies = {"both": (None, BOX, spaces.Discrete(2), {})}
    result = build(tiny(Walkers, policies=policies, policy_mapping_fn=lambda agent: "both", horizon=2)).train()
    assert (result["episode_reward_mean"], result["policy_reward_mean"]) == (20, {"both": 10})
    assert result["learners"]["__all_modules__"]["num_env_steps_trained"] == 60


@pytest.mark.parametrize("env, agent", [(Walk, ()), (Walkers, (1,))])
def test_old_callbacks_get_their_keywords_and_their_metrics_reach_the_result(tiny, build, tmp_path, env, agent):
    class Old(compat.DefaultCallbacks):
        def on_episode_start(self, *, worker, base_env, policies, episode, env_index, **kwargs):
            assert base_env.get_sub_environments() == [worker.env] and type(worker.env) is env
            assert policies["default_policy"].action_space.n == 2
            episode.user_data["seen"] = set()
            super().on_episode_start(worker=worker, base_env=base_env, episode=episode)

        def on_episode_step(self, worker, episode):
            episode.user_data["seen"].add(episode.last_info_for(*agent)["t"])

        def on_episode_end(self, *, episode, **kwargs):
            episode.custom_metrics["sum"] = sum(episode.user_data["seen"]) + episode.length
            episode.hist_data["last"] = [episode.last_observation_for(*agent)[0]]

        def on_train_result(self, *, trainer, result, **kwargs):
            result["custom_metrics"]["iteration"] = trainer.iteration

    algorithm = build(tiny(env, observation_space=BOX, action_space=spaces.Discrete(2)).callbacks(Old))
    result = algorithm.train()
    assert result["custom_metrics"] == {"sum_mean": 9, "sum_min": 9, "sum_max": 9, "iteration": 1}
    assert result["hist_stats"]["last"] == result["env_runners"]["hist_stats"]["episode_lengths"] == [3] * 20
    assert algorithm.evaluate()["evaluation"]["custom_metrics"]["sum_max"] == 9
    algorithm.restore(algorithm.save(tmp_path))


def test_old_keys_answer_in_any_result_and_are_listed_in_an_old_scripts(tiny, build):
    new, old = (build(tiny(Walk).api_stack(enable_rl_module_and_learner=flag)).train() for flag in (True, False))
    for result in new, old:
        assert "timesteps_total" in result and "episode_reward_mean" in result["env_runners"] and "x" not in result
        stats = result["info"]["learner"]["default_policy"]["learner_stats"]
        assert (stats["cur_lr"], result["sampler_results"]["episode_reward_max"]) == (5e-5, 15)
        assert result.with_old_keys()["num_env_steps_trained"] == 60
    assert ("timesteps_total" in list(new), "timesteps_total" in list(old)) == (False, True)


def test_the_steps_trained_go_on_counting_after_a_restore(tiny, build, tmp_path):
    first, second = build(tiny()), build(tiny())
    first.train()
    second.restore(first.save(tmp_path))
    assert second.train()["learners"][compat.ALL_MODULES][compat.NUM_ENV_STEPS_TRAINED_LIFETIME] == 120


@pytest.mark.parametrize(
    "algo, given, expected",
    [
        (
            "DQN",
            {"exploration_config": {"initial_epsilon": 0.5, "warmup_timesteps": 5, "epsilon_timesteps": 10}},
            {"epsilon": [[0, 0.5], [5, 0.5], [15, 0.02]]},
        ),
        (
            "DQN",
            {"buffer_size": 99, "prioritized_replay": False, "learning_starts": 7},
            {
                "replay_buffer_config": {"type": "uniform", "capacity": 99},
                "num_steps_sampled_before_learning_starts": 7,
            },
        ),
        ("SAC", {"replay_buffer_config": {"learning_starts": 3}}, {"num_steps_sampled_before_learning_starts": 3}),
        ("SAC", {"optimization": {"entropy_learning_rate": 0.5}}, {"alpha_lr": 0.5, "critic_lr": 3e-4}),
        ("PPO", {"use_gae": False, "lambda": 0.9, "lr": None, "horizon": 5}, {"lambda_": 1, "lr": 1e-3}),
    ],
)
def test_old_settings_become_those_that_mean_the_same(algo, given, expected):
    config = getattr(compat, f"{algo}Config")().update_from_dict(given).to_core()
    config.validate()
    assert {name: config[name] for name in expected} == expected


def test_an_exploration_that_we_lack_is_refused():
    with pytest.raises(ValueError, match="Curiosity.*connector"):
        compat.PPOConfig().exploration(exploration_config={"type": "Curiosity"}).validate()


def test_sacs_two_networks_have_their_own_layers(tiny, build):
    config = tiny("Pendulum-v1", "SAC", policy_model_config={"fcnet_hiddens": [5]})
    config.q_model_config["fcnet_hiddens"] = [7, 6]
    algorithm = build(config)
    algorithm.train()
    module = algorithm.get_module()
    shapes = [[tuple(p.shape) for p in part.parameters() if p.ndim == 2] for part in (module.pi, module.qf)]
    assert shapes == [[(5, 3), (2, 5)], [(7, 4), (6, 7), (1, 6)]]


def test_observation_filter_keeps_statistics_that_a_loaded_policy_has(tiny, build, tmp_path):
    algorithm = build(tiny(Walk, observation_filter="MeanStdFilter"))
    algorithm.train()
    (statistics,) = rl.load_policy(algorithm.save(tmp_path)).module.connectors
    assert statistics.count >= 60 and 1 <= statistics.mean.item() <= 1.5


class Camera(gym.Env):
    action_space = spaces.Discrete(2)
    observation_space = spaces.Dict(rgb=spaces.Box(0, 255, (12, 12, 3), np.uint8), ammo=spaces.Box(0, 1, (2,)))

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, True, False, {}


@pytest.mark.parametrize("algo", ["PPO", "DQN", "SAC"])
def test_conv_filters_reach_an_image_in_a_dict(tiny, build, algo):
    algorithm = build(tiny(Camera, algo, model={"conv_filters": [[5, [4, 4], 4], [6, [3, 3], 1]]}))
    algorithm.train()
    shapes = {tuple(value.shape) for value in algorithm.get_weights()["default_policy"].values()}
    assert {shape for shape in shapes if len(shape) == 4} == {(5, 3, 4, 4), (6, 5, 3, 3)}
    assert algo == "SAC" or (8, 6 + 2) in shapes  # The old stack does not pad its last layer.


def test_what_the_first_release_saved_keeps_the_layers_that_it_built(tiny, build):
    config = tiny(Camera, "DQN", model={"conv_filters": [[5, [4, 4], 4]]}, hiddens=[7])
    saved = {name: value for name, value in config.to_dict().items() if name != FOLDS}
    plain, reopened = (build(own).get_weights() for own in (tiny(Camera, "DQN"), compat.DQNConfig.from_dict(saved)))
    torch.testing.assert_close(reopened, plain)


class Frames(Camera):
    observation_space = spaces.Dict(
        rgb=spaces.Box(0, 255, (4, 4, 1), np.uint8), frames=spaces.Box(0, 255, (2, 8, 8, 1), np.uint8)
    )


class WithArguments(compat.DQN):
    def __init__(self, config, note):
        super().__init__(config)
        self.note = note


@pytest.mark.parametrize("make", [compat.DQN, partial(WithArguments, note="mine")])
def test_a_script_of_the_first_release_restores_the_layers_that_it_built_then(tiny, tmp_path, make):
    path = Path(__file__).parents[1] / "fixtures/old_stack"
    saved = json.loads((path / "outputs.json").read_text())
    config = tiny(Frames, "DQN", model={"conv_filters": [[5, [2, 2], 2]]}, hiddens=[7])
    obs = {key: torch.tensor(value, dtype=torch.uint8) for key, value in saved["obs"].items()}

    def check(module):
        torch.testing.assert_close(module.compute_q_values({"obs": obs})["qf_preds"], torch.tensor(saved["values"]))

    with compat.DQN.from_checkpoint(path, env=Frames) as algorithm:
        check(algorithm.get_module())
    for start in "first", "second":
        with make(config) as algorithm:
            algorithm.restore(path)
            check(algorithm.get_module())
            path = algorithm.save(tmp_path / start)
            assert algorithm.train()["training_iteration"] == 1


def test_a_checkpoint_is_found_as_rllibs_scripts_look_for_it_and_spares_other_files(tiny, build, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    algorithm = build(tiny())
    for _ in range(2):
        algorithm.train()
        algorithm.save_checkpoint(tmp_path)
    (marker,) = tmp_path.glob("**/rllib_checkpoint.json")
    with compat.Algorithm.from_checkpoint(marker.parent) as reopened:
        assert (reopened.iteration, (tmp_path / "notes.txt").read_text()) == (2, "mine")
    assert [path.name for path in (tmp_path / "learner_group/learner/rl_module").iterdir()] == ["default_policy"]


def test_a_checkpoint_of_rllibs_is_never_saved_over(tiny, build, tmp_path):
    (tmp_path / "rllib_checkpoint.json").write_text("theirs")
    with pytest.raises(ValueError, match="would be lost"):
        build(tiny()).save(tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["theirs"]


@pytest.mark.parametrize("name", ["PPO", "APPO", "Impala", "DQN", "SAC"])
def test_each_default_config_is_a_dict_that_its_trainer_takes(name):
    given = getattr(compat, f"{name.upper()}_DEFAULT_CONFIG")
    assert type(given) is dict and given["model"]["fcnet_hiddens"] == [256, 256]
    getattr(compat, f"{name}Trainer").get_default_config().update_from_dict(given).validate()


def test_a_trainer_keeps_each_checkpoint_and_restores_from_its_file(tmp_path):
    config = compat.PPO_DEFAULT_CONFIG | {"num_workers": 0, "train_batch_size": 128, "num_sgd_iter": 1}
    with compat.PPOTrainer(config, env=Walk) as trainer:
        for _ in range(2):
            assert trainer.train()["episode_reward_mean"] == 15
            trainer.save(tmp_path)
        trainer.restore(next(tmp_path.glob("*/checkpoint-1")))
        assert trainer.iteration == 1 and trainer.compute_action([0]) in (0, 1)


def test_a_runner_takes_one_modules_weights(tiny, build):
    env = compat.make_multi_agent("CartPole-v1")
    config = tiny(env, env_config={"num_agents": 2}, policies={"a", "b"}, policy_mapping_fn=lambda i, _: "ab"[i])
    algorithm = build(config)
    state = algorithm.learner_group.get_state(components="learner/rl_module/a")["learner"]["rl_module"]
    assert state.keys() == {"a"}
    algorithm.env_runner_group.foreach_env_runner(lambda runner: runner.set_state({"rl_module": {"b": state["a"]}}))
    torch.testing.assert_close(algorithm.env_runner.module["b"].get_state(), state["a"])


def test_atari_is_preprocessed_as_rllib_would(tiny, build):
    gym.register_envs(pytest.importorskip("ale_py"))
    env = compat.wrap_atari_for_new_api_stack(gym.make("ALE/Breakout-v5", frameskip=1), framestack=4)
    obs, info = env.reset(seed=0)
    assert env.observation_space.contains(obs) and obs.shape == (64, 64, 4)
    while not env.step(0)[2]:
        pass
    assert env.reset()[1]["lives"] == info["lives"] - 1
    algorithm = build(tiny("ALE/Breakout-v5", env_config={"frameskip": 1}).rollouts())
    assert algorithm.env_runner_group.sample(4)["default_policy"]["obs"].shape == (4, 84, 84, 4)


def test_a_model_config_that_an_older_rllib_pickled_gets_the_newer_options():
    old = compat.DefaultModelConfig(fcnet_hiddens=[3])
    del old.fusionnet_hiddens
    assert pickle.loads(pickle.dumps(old)) == compat.DefaultModelConfig(fcnet_hiddens=[3])
