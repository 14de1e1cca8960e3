import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from torch import distributions as td
from torch import nn

import rl
from rl.core.rl_module.action_heads import head_for
from rl.core.rl_module.rl_module import with_time_axis
from rl.data.tensors import to_numpy, to_torch
from rl.data.tree import tree_map
from rl.env.spaces import stacker
from tests.core.rl_module.test_spaces import ACTIONS
from tests.helpers import ALGORITHMS, MODULE, box, same, small


@given(st.integers(0, 1000), st.sampled_from([2, 7, 40]), st.sampled_from([(5,), (3, 4)]))
def test_distributions_agree_with_torchs(seed, size, rows):
    torch.manual_seed(seed)

    def normal(logits):
        return td.Independent(td.Normal(logits[..., :size], logits[..., size:].exp()), 1)

    for ours, theirs in (
        (rl.Categorical, lambda logits: td.Categorical(logits=logits)),
        (rl.DiagGaussian, normal),
    ):
        p, q = torch.randn(2, *rows, 2 * size, dtype=torch.float64)
        action = ours(q).sample()
        torch.testing.assert_close(ours(p).logp(action), theirs(p).log_prob(action))
        torch.testing.assert_close(ours(p).entropy(), theirs(p).entropy())
        torch.testing.assert_close(ours(p).kl(ours(q)), td.kl_divergence(theirs(p), theirs(q)))
        torch.testing.assert_close(ours(p).mode(), theirs(p).mode)


@pytest.mark.parametrize("name", ACTIONS)
def test_numpy_draws_come_from_the_torch_distribution(name):
    head, rng = head_for(ACTIONS[name]), np.random.default_rng(0)
    logits = rng.normal(size=(1, head.size)).astype("f4").repeat(20_000, 0)
    distribution = head.from_logits(torch.from_numpy(logits))
    surprise = -distribution.logp(to_torch(head.draw(logits, rng)))
    assert surprise.mean().item() == pytest.approx(distribution.entropy()[0].item(), abs=0.05)
    assert same(head.draw(logits, None), to_numpy(distribution.mode()))


@given(
    st.sampled_from(list(ACTIONS)),
    st.sampled_from(list(ACTIONS)),
    st.booleans(),
    st.booleans(),
    st.sampled_from(["tanh", "relu", "linear"]),
)
def test_fast_inference_equals_the_plain_forward_pass(obs, act, lstm, free, activation):
    model = {
        "use_lstm": lstm,
        "free_log_std": free,
        "fcnet_activation": activation,
        "head_fcnet_hiddens": [5] * free,
    }
    module = rl.RLModuleSpec(None, ACTIONS[obs], ACTIONS[act], model).build()
    fast, rng = module.numpy_forward(), np.random.default_rng(0)
    module.set_state({name: rng.normal(0, 0.1, value.shape) for name, value in module.state_dict().items()})
    ACTIONS[obs].seed(0)
    inputs = {"obs": stacker(ACTIONS[obs])([ACTIONS[obs].sample() for _ in range(3)])}
    if lstm:
        inputs["state_in"] = tree_map(lambda h: rng.normal(size=(3, len(h))).astype("f4"), module.get_initial_state())
    if not module.action_head.log_stds:
        inputs["action_mask"] = rng.random((3, module.action_head.size)) < 0.7
    plain = to_numpy(module.forward_exploration(to_torch(with_time_axis(inputs) if lstm else inputs)))
    for key, value in fast(inputs).items():
        tree_map(
            lambda a, b: np.testing.assert_allclose(a, b.reshape(a.shape), rtol=1e-4, atol=1e-4),
            value,
            plain[key],
        )


PREFER_ONE = torch.tensor([-50.0, 50.0])


def overriding(method):
    def forward(self, batch, **kwargs):
        output = getattr(rl.DefaultRLModule, method)(self, batch, **kwargs)
        return {**output, "action_dist_inputs": output["action_dist_inputs"] + PREFER_ONE}

    return type("Overriding", (rl.DefaultRLModule,), {method: forward})


class Hooked(rl.DefaultRLModule):
    def setup(self):
        super().setup()
        self.pi[0].register_forward_hook(lambda layer, inputs, output: output + PREFER_ONE)


class OwnLayer(rl.DefaultRLModule):
    class Shifted(nn.Linear):
        def forward(self, x):
            return super().forward(x) + PREFER_ONE

    def setup(self):
        super().setup()
        self.pi = nn.Sequential(self.Shifted(8, 2))


class OwnDistribution(rl.DefaultRLModule):
    class AlwaysOne(rl.Categorical):
        def sample(self):
            return torch.ones(len(self.logits), dtype=torch.int64)

    action_dist_cls = AlwaysOne


@pytest.mark.parametrize(
    "module_class",
    [
        *map(overriding, ["_forward", "_forward_exploration", "forward_exploration"]),
        Hooked,
        OwnLayer,
        OwnDistribution,
    ],
)
def test_the_fast_path_never_skips_an_override(build, module_class):
    algo = build(small(rl_module_spec=rl.RLModuleSpec(module_class)))
    assert (algo.env_runner_group.sample(40)[MODULE]["actions"] == 1).all()
    assert MODULE in algo.train()["learners"]


class Noisy(rl.RLModule):
    def setup(self):
        self.body = nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.Dropout(0.5), nn.Linear(16, 3))

    def _forward(self, batch, **kwargs):
        return {"action_dist_inputs": self.body(batch["obs"])[:, :2]}

    def compute_values(self, batch, embeddings=None):
        return self.body(batch["obs"])[:, 2]


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_dropout_and_batch_norm_act_only_in_training(build, tmp_path, algo):
    trained = build(small(algo=algo, rl_module_spec=rl.RLModuleSpec(Noisy)))
    trained.train()
    weights = trained.get_weights()[MODULE]
    assert weights["body.1.num_batches_tracked"] > 0
    trained.env_runner_group.sample(20)
    policy = rl.load_policy(trained.save(tmp_path), trust=True)
    assert len({policy.act(np.zeros(4)) for _ in range(100)}) == 1
    assert same(policy.module.get_state(), weights) and same(trained.env_runner.module.get_state(), weights)


class Heuristic(rl.RLModule):
    def _forward(self, batch, **kwargs):
        return {"actions": (batch["obs"][:, 2] + batch["obs"][:, 3] > 0).long()}


def test_a_heuristic_module_plays_and_is_not_trained(build):
    result = build(
        small(rl_module_spec=rl.RLModuleSpec(Heuristic), evaluation_interval=1, evaluation_duration=1)
    ).train()
    assert result["learners"] == {} and result["evaluation"]["env_runners"]["episode_return_mean"] > 200


def test_a_sequence_module_needs_no_state(build):
    shapes = []

    class Sequential(rl.DefaultRLModule):
        def is_sequence(self):
            return True

        def _forward_train(self, batch, **kwargs):
            shapes.append((batch["obs"].shape[1:], batch["loss_mask"].sum().item(), "state_in" in batch))
            padding = batch["infos"][~batch["loss_mask"].numpy()]
            assert len(padding) and all(info == {} for info in padding)
            return self._forward(batch)

    build(small(rl_module_spec=rl.RLModuleSpec(Sequential, model_config={"max_seq_len": 5}), record_infos=True)).train()
    assert shapes == [((5, 4), 64, False)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fcnet_hidden": [8]}, "Did you mean 'fcnet_hiddens'"),
        ({"fcnet_hiddens": 8}, "a list of layer sizes"),
        ({"fcnet_activation": "rellu"}, "one of tanh, relu"),
        ({"conv_filters": [[8, 3, 1]]}, "no Box of 2 or 3 axes"),
        ({"lstm_cell_size": 8}, "use_lstm"),
    ],
)
def test_a_wrong_model_option_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        rl.RLModuleSpec(None, box(4), spaces.Discrete(2), options).build()
