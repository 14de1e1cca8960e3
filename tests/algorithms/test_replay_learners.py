"""The public off-policy base, and the options that are built on it."""

import ast
import inspect

import gymnasium as gym
import numpy as np
import pytest
import torch

import rl
from rl.data.tensors import to_torch
from tests.algorithms.families import LEVER, OFF_POLICY, small, suited
from tests.algorithms.test_off_policy import Recall, learner_of
from tests.helpers import MODULE, Counter, box, random_batch, same
from tools import public_api

each = pytest.mark.parametrize("algo", OFF_POLICY)


def watched(config, **methods):
    """The batches that reach the loss in one iteration, with these methods in the learner."""
    seen, base = [], config.default_learner_class

    def loss(self, **arguments):
        seen.append(arguments["batch"])
        return base.compute_loss_for_module(self, **arguments)

    learner = type("Watching", (base,), {"compute_loss_for_module": loss, **methods})
    with config.training(learner_class=learner).build() as algo:
        algo.train()
    assert seen
    return seen


def test_td3_imports_only_what_is_public():
    from rl.algorithms.td3 import td3

    imports = [node for node in ast.parse(inspect.getsource(td3)).body if isinstance(node, ast.ImportFrom)]
    names = [alias.name for node in imports if node.module.startswith("rl.") for alias in node.names]
    public = {name for module in public_api.MODULES for name in public_api.names_of(module)}
    assert names and set(names) <= public


@each
def test_prepare_batch_changes_what_is_stored_and_prepare_draw_what_is_trained_on(algo):
    def on_arrival(self, *, batch, **_):
        return {"rewards": batch["rewards"] + 1, "double": 2 * batch["obs"][:, 0]}

    def on_draw(self, *, batch, **_):
        return {"rewards": batch["rewards"] + batch["double"]}

    config = small(suited(Counter, algo), algo, n_step=1, rollout_fragment_length=2)
    for batch in watched(config, prepare_batch=on_arrival, prepare_draw=on_draw):
        assert same(batch["rewards"], 2 + 2 * batch["obs"][:, 0]) and batch["obs"].any()


def test_a_replay_of_the_users_is_filled_and_drawn_from():
    class Oldest(rl.Replay):
        def draw(self, count, rng, beta=0.0):
            return np.zeros(count, int), None

    batches = watched(small(Counter, "DQN"), make_replay=lambda self, module_id, config: Oldest(100))
    assert not any(batch["obs"].any() for batch in batches)


@pytest.mark.parametrize("name", ["minibatches", "num_minibatches", "standardized_columns"])
def test_a_hook_that_a_replay_has_no_use_for_is_refused(name):
    learner = type("Own", (rl.DQNLearner,), {name: ["rewards"] if name.endswith("columns") else lambda *_: 1})
    with pytest.raises(TypeError, match=name):
        small(algo="DQN", learner_class=learner).build()


@pytest.mark.parametrize("length", [1, 2, 5])
def test_n_step_returns_are_whole_when_one_update_holds_several_fragments_of_an_episode(length):
    config = small(Counter, "DQN", env_config={"length": 100}, rollout_fragment_length=length, n_step=4, gamma=1.0)
    for batch in watched(config.training(env_steps_per_update=60)):
        assert same(batch["rewards"], (30 - batch["obs"][:, 0]).clamp(max=4))


def test_burn_in_trains_only_on_later_steps_unless_the_sequence_starts_an_episode():
    model = {"use_lstm": True, "fcnet_hiddens": [8], "max_seq_len": 2}
    config = small(Counter, "DQN", env_config={"length": 8}, model_config=model, burn_in_len=3, n_step=1)
    found = {
        (int(obs[0, 0]), tuple(obs[mask, 0].int().tolist()))
        for batch in watched(config)
        for obs, mask in zip(batch["obs"], batch["loss_mask"])
    }
    later = {(start, tuple(range(min(start + 3, 7), min(start + 5, 8)))) for start in range(1, 8)}
    assert found == {(0, (0, 1, 2, 3, 4))} | later


def test_rainbow_with_burn_in_learns_to_remember(build):
    model = {"use_lstm": True, "fcnet_hiddens": [8], "lstm_cell_size": 8, "max_seq_len": 2}
    rainbow = {"num_atoms": 5, "v_min": 0, "v_max": 1, "noisy": True, "epsilon": 0, "burn_in_len": 1}
    pace = {"lr": 0.03, "tau": 0.3, "train_batch_size_per_learner": 32, "training_intensity": 8}
    config = small(Recall, "DQN", model_config=model, evaluation_duration=20, **rainbow, **pace)
    trained = build(config.training(replay_buffer_config={"type": "prioritized"}))
    for _ in range(6):
        trained.train()
    assert trained.evaluate()["env_runners"]["episode_return_mean"] == 1


def test_noisy_heads_vary_sampled_actions_and_not_greedy_ones(build, tmp_path):
    trained = build(small(algo="DQN", noisy=True, epsilon=0, sigma0=5.0))
    before = trained.get_weights()[MODULE]["af.0.weight_sigma"]
    trained.train()
    assert not same(before, trained.get_weights()[MODULE]["af.0.weight_sigma"])
    policy = rl.load_policy(trained.save(tmp_path), seed=0)
    assert [len(set(policy.act(np.ones((50, 4)), explore=explore))) for explore in (False, True)] == [1, 2]


@pytest.mark.parametrize(("algo", "settings"), [("DQN", {"num_atoms": 5}), ("TD3", {}), ("SAC", {"num_atoms": 5})])
def test_the_numpy_pass_equals_torchs(build, algo, settings):
    trained = build(small(suited("CartPole-v1", algo), algo, **settings))
    trained.train()
    module, batch = trained.get_module(), trained.env_runner_group.sample(8)[MODULE]
    logits = module.forward_exploration(to_torch(batch.columns))["action_dist_inputs"]
    assert module.numpy_forward()
    np.testing.assert_allclose(logits, batch["action_dist_inputs"], atol=1e-5)


@pytest.mark.parametrize("algo", ["TD3", "SAC"])
def test_the_policy_steps_once_in_policy_delay_steps(algo):
    config = small(None, algo, policy_delay=3, training_intensity=64)
    group = config.build_learner_group(spaces={MODULE: (box(4), LEVER)})
    for rows in 4, 3:
        group.update({MODULE: random_batch(rows)})
    steps = {name: own["state"][0]["step"] for name, own in group.get_state()["learner"]["optimizers"][MODULE].items()}
    assert steps == {"qf": 7, "qf_twin": 7, "policy": 3} | ({"alpha": 3} if algo == "SAC" else {})


def test_td3s_noise_follows_its_schedule_on_the_runners(build):
    algo = build(small("Pendulum-v1", "TD3", exploration_noise=[[0, 1.0], [64, 0.2]]))
    algo.train()
    batch = algo.env_runner_group.sample(1000)[MODULE]
    assert (batch["actions"] - batch["action_dist_inputs"][:, :1]).std() == pytest.approx(0.2, abs=0.02)


def test_returns_are_scaled_by_the_largest_so_far():
    config = small(Counter, "SAC", scale_returns_to=3.5, gamma=0.5, rollout_fragment_length=1)
    assert {reward for batch in watched(config) for reward in batch["rewards"].tolist()} == {3.5 / 1.75}


def test_observations_are_standardised_by_all_that_were_stored(build):
    algo = build(small(Counter, "SAC", standardize_observations=True, env_steps_per_update=60))
    algo.train(), algo.train()
    features, _ = algo.get_module().features({"obs": torch.tensor([[0.0], [1.0], [2.0]])})
    np.testing.assert_allclose(features[:, 0], [-(1.5**0.5), 0, 1.5**0.5], atol=1e-5)


class Secret(rl.MultiAgentEnv):
    """Both agents are paid what only `b` has seen."""

    possible_agents, observation_space, action_space = ["a", "b"], box(1), gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.secret = 1 - vars(self).get("secret", 0)
        return {"a": np.float32([0]), "b": np.float32([self.secret])}, {}

    def step(self, actions):
        return {}, dict.fromkeys("ab", float(self.secret)), {"__all__": True}, {}, {}


@pytest.mark.parametrize("algo", ["SAC", "TD3"])
@pytest.mark.parametrize("centralized", [False, True])
def test_only_a_centralised_critic_knows_what_another_agent_saw(build, tmp_path, algo, centralized):
    model = {"fcnet_hiddens": [16], "centralized_critic": centralized}
    config = small(Secret, algo, model_config=model, policies=["a", "b"], policies_to_train=["a"], critic_lr=0.02)
    trained = build(config.training(training_intensity=60))
    assert (trained.train()["learners"]["a"]["td_error_mean"] < 0.2) == centralized
    assert Secret.action_space.contains(rl.load_policy(trained.save(tmp_path), "a").act([0.0]))
    assert len(learner_of(trained).replays["a"]) == 64


@pytest.mark.parametrize(
    ("algo", "settings", "message"),
    [
        ("TD3", {}, "TD3 needs a Box"),
        ("DQN", {"v_max": 5}, "v_max has no effect without num_atoms"),
        ("SAC", {"num_atoms": 5, "v_min": 20}, "must be below v_max"),
        ("DQN", {"num_atoms": 5, "td_error_loss_fn": "huber"}, "td_error_loss_fn has no effect"),
        ("DQN", {"sigma0": 0.1}, "without noisy=True"),
        ("DQN", {"burn_in_len": 2}, "has none. Set use_lstm"),
        ("SAC", {"standardize_observations": True, "model_config": {"use_lstm": True}}, "for flat observations"),
    ],
)
def test_an_option_that_could_not_work_is_refused(algo, settings, message):
    with pytest.raises(ValueError, match=message):
        small(algo=algo, **settings).build()
