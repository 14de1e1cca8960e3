"""`TorchModelV2`, and the policies that `get_policy()` gives."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import rl
from rl import compat
from rl.compat.old_stack import models

OBS = np.array([0.1, 0.2, 0.0, -0.3], np.float32)


@pytest.fixture(autouse=True)
def catalog():
    yield
    models.REGISTERED.clear()


class Linear(compat.TorchModelV2, nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name, bias=True):
        compat.TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        nn.Module.__init__(self)
        self.model, self.critic = nn.Linear(obs_space.shape[0], num_outputs, bias), nn.Linear(obs_space.shape[0], 1)

    def forward(self, input_dict, state, seq_lens):
        self.seen = input_dict["obs_flat"]
        return self.model(self.seen), state

    def value_function(self):
        return self.critic(self.seen)[:, 0]


class Cue(gym.Env):
    """It pays for the action that the cue names. The third is never legal."""

    action_space = spaces.Discrete(3)
    observation_space = spaces.Dict(action_mask=spaces.Box(0, 1, (3,)), cue=spaces.Discrete(2))

    def __init__(self, config=None):
        pass

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = {"action_mask": np.array([1, 1, 0], np.float32), "cue": int(self.np_random.integers(2))}
        return self.obs, {}

    def step(self, action):
        assert action != 2
        return self.obs, float(action == self.obs["cue"]), True, False, {}


class Masking(compat.DQNTorchModel):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        assert obs_space.shape == (5,) and obs_space.original_space == Cue.observation_space
        self.inner = compat.FullyConnectedNetwork(spaces.Box(0, 1, (2,)), action_space, 3, model_config, name)

    def forward(self, input_dict, state, seq_lens):
        logits, _ = self.inner({"obs": input_dict["obs"]["cue"]})
        return logits + input_dict["obs"]["action_mask"].log().clamp(min=compat.FLOAT_MIN), state

    def value_function(self):
        return self.inner.value_function()


@pytest.mark.parametrize("algo, settings", [("PPO", {"num_epochs": 5}), ("DQN", {"hiddens": [], "dueling": False})])
def test_a_registered_model_gets_one_hot_parts_masks_and_learns(tiny, build, algo, settings):
    compat.ModelCatalog.register_custom_model("masking", Masking)
    model = {"custom_model": "masking", "fcnet_hiddens": [8]}
    algorithm = build(tiny(Cue, algo, model=model, lr=0.02, **settings))
    for _ in range(4):
        algorithm.train()
    cues = [{"action_mask": np.array([1, 1, 0]), "cue": cue} for cue in (0, 1)]
    assert [algorithm.compute_single_action(obs, explore=False) for obs in cues] == [0, 1]
    flat = compat.get_preprocessor(Cue.observation_space)(Cue.observation_space).transform(cues[1])
    action, _, outputs = algorithm.get_policy().compute_single_action(flat, explore=False)
    assert action == outputs["action_dist_inputs"].argmax() == 1


def test_dqn_puts_its_heads_on_a_models_features(tiny, build):
    algorithm = build(tiny(algo="DQN", model={"custom_model": Linear, "fcnet_hiddens": [6]}, hiddens=[5]))
    assert algorithm.train()["learners"]["default_policy"]["num_module_steps_trained"]
    shapes = {value.shape for value in algorithm.get_policy().get_weights().values()}
    assert {(6, 4), (5, 6), (2, 5), (1, 5)} <= shapes


def test_a_custom_loss_is_what_is_minimised(tiny, build):
    class Pulled(Linear):
        def custom_loss(self, policy_loss, loss_inputs):
            return [0 * loss + (self.model.bias - 100).square().sum() for loss in policy_loss]

        def metrics(self):
            return {"answer": 42}

    algorithm = build(tiny(model={"custom_model": Pulled}, lr=0.1))
    before = algorithm.get_policy().get_weights()
    assert algorithm.train()["learners"]["default_policy"]["model"] == {"answer": 42}
    after = algorithm.get_policy().get_weights()
    np.testing.assert_allclose(after["model.bias"] - before["model.bias"], 0.2, atol=1e-3)  # Two of Adam's steps.
    np.testing.assert_array_equal(after["model.weight"], before["model.weight"])


class Recurrent(compat.RecurrentNetwork, nn.Module):
    def __init__(self, *args):
        nn.Module.__init__(self)
        super().__init__(*args)
        self.gru, self.head = nn.GRU(4, 5, batch_first=True), nn.Linear(5, 3)

    def get_initial_state(self):
        return [torch.zeros(5)]

    def forward_rnn(self, inputs, state, seq_lens):
        features, last = self.gru(inputs, state[0][None])
        self.outputs = self.head(features)
        return self.outputs[..., :2], [last[0]]

    def value_function(self):
        return self.outputs[..., 2].reshape(-1)


def test_a_recurrent_model_trains_on_the_sequences_that_it_acted_on(tiny, build):
    algorithm = build(tiny(model={"custom_model": Recurrent, "max_seq_len": 7}, lr=1e-12))
    assert abs(algorithm.train()["learners"]["default_policy"]["mean_kl_loss"]) < 1e-6
    policy = algorithm.get_policy()
    _, state, _ = algorithm.compute_single_action(OBS, policy.get_initial_state())
    _, state, _ = algorithm.compute_single_action(OBS, [state[0].copy()])
    expected = policy.model.gru(torch.tensor(np.stack([OBS, OBS]))[None])[1][0, 0]
    np.testing.assert_allclose(state[0], expected.detach(), atol=1e-6)


def test_weights_go_in_and_out_under_the_models_own_names(tiny, build):
    algorithm = build(tiny(model={"custom_model": Linear, "custom_model_config": {"bias": False}}, lr=1e-12))
    policy = algorithm.get_policy()
    ones = {name: np.ones_like(value) for name, value in policy.get_weights().items()}
    assert ones.keys() == policy.model.state_dict().keys() == {"model.weight", "critic.weight", "critic.bias"}
    algorithm.set_weights({"default_policy": ones})
    assert policy.compute_single_action(OBS)[2]["vf_preds"] == pytest.approx(OBS.sum() + 1)
    assert algorithm.get_policy("nobody") is None


@pytest.mark.parametrize("model", [{}, {"custom_model": Linear}])
def test_what_is_loaded_into_a_policys_model_is_trained_on(tiny, build, model):
    algorithm = build(tiny(model=model, lr=1e-12))
    own = algorithm.get_policy().model
    own.load_state_dict({name: torch.full_like(value, 0.5) for name, value in own.state_dict().items()})
    algorithm.train()
    for value in algorithm.learner_group.get_weights()["default_policy"].values():
        torch.testing.assert_close(value, torch.full_like(value, 0.5))


def test_a_policy_gives_its_own_action_and_the_algorithm_the_envs(tiny, build):
    algorithm = build(tiny("Pendulum-v1"))
    policy = algorithm.get_policy()
    own = policy.compute_single_action(OBS[:3], explore=False)[0]
    for_env = algorithm.compute_single_action(OBS[:3], explore=False)
    np.testing.assert_allclose([2 * own, compat.unsquash_action(own, policy.action_space)], [for_env] * 2, atol=1e-6)
    np.testing.assert_allclose(policy.compute_actions(np.stack([OBS[:3]] * 2), explore=False)[0], [own] * 2)


@pytest.mark.parametrize("model", [{}, {"custom_model": Linear}])
def test_exports_and_checkpoints_give_the_policys_logits(tiny, build, tmp_path, model):
    onnxruntime = pytest.importorskip("onnxruntime")
    algorithm = build(tiny(model=model))
    logits = algorithm.get_policy().compute_single_action(OBS)[2]["action_dist_inputs"]
    algorithm.export_policy_model(tmp_path, onnx=17)
    algorithm.export_policy_model(tmp_path)
    algorithm.get_policy().export_checkpoint(tmp_path / "policy")
    algorithm.save(tmp_path / "all")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    found = [
        session.run(["output"], {"obs": np.stack([OBS] * 3), "state_ins": np.zeros(1)})[0][2],
        torch.load(tmp_path / "model.pt", weights_only=False)({"obs": torch.tensor(OBS[None])})[0][0].detach(),
    ]
    loaded = [compat.Policy.from_checkpoint(tmp_path / path) for path in ("policy", "all/policies/default_policy")]
    for policy in *loaded, compat.Policy.from_checkpoint(tmp_path / "all")["default_policy"]:
        found.append(policy.compute_single_action(OBS)[2]["action_dist_inputs"])
    np.testing.assert_allclose(np.stack(found), [logits] * 5, atol=1e-5)
    assert rl.load_policy(tmp_path / "policy", trust=True).act(OBS) == logits.argmax()


def test_policies_are_added_copied_and_may_be_random(tiny, build):
    env = compat.make_multi_agent("CartPole-v1")
    policies = {"main": (compat.PPOTorchPolicy, None, None, {}), "random": compat.PolicySpec(compat.RandomPolicy)}
    config = tiny(env, env_config={"num_agents": 2}, policies=policies)
    algorithm = build(config.multi_agent(policy_mapping_fn=lambda agent: ["main", "random"][agent]))
    assert algorithm.train()["info"]["learner"].keys() == {"main"}
    main = algorithm.get_policy("main")
    copy = algorithm.add_policy("copy", type(main), policy_state=main.get_state())
    np.testing.assert_equal(copy.get_weights(), main.get_weights())


@pytest.mark.parametrize(
    "algo, model, cure",
    [
        ("PPO", {"custom_model": "lineal"}, "Did you mean 'linear'"),
        ("PPO", {"custom_model": type("Keras", (compat.TFModelV2,), {})}, "Only PyTorch"),
        ("PPO", {"custom_model": "linear", "use_lstm": True}, "RecurrentNetwork"),
        ("SAC", {"custom_model": "linear"}, "rl.SACModule"),
    ],
)
def test_a_model_that_cannot_run_is_refused_with_the_cure(tiny, algo, model, cure):
    compat.ModelCatalog.register_custom_model("linear", Linear)
    with pytest.raises(ValueError, match=cure):
        tiny(algo=algo, model=model).build()
