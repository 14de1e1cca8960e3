"""What the default modules make of images and tokens, and an encoder of the user's."""

import json
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import rl
from rl.export import exporters
from tests.helpers import MODULE, ONLINE, Counter, box, small

FIXTURES = Path(__file__).parents[2] / "fixtures/images"


def pixels(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def observing(space, actions=Counter.action_space):
    class Observing(Counter):
        observation_space, action_space = space, actions

        def observe(self):
            return self.observation_space.sample()

    return Observing


def layers(algo, kind):
    return [layer for layer in algo.get_module().modules() if isinstance(layer, kind)]


@pytest.fixture(params=[pytest.param("captured", marks=pytest.mark.large), "traced"])
def export(request, monkeypatch, tmp_path):
    """By one exporter alone. It raises unless the file acts as the policy does."""
    monkeypatch.setattr(exporters, "traced" if request.param == "captured" else "captured", None)
    return lambda algo: rl.export_onnx(rl.load_policy(algo.save(tmp_path / "saved")), tmp_path / "policy.onnx")


CAMERA = spaces.Dict(camera=pixels(16, 16, 3), place=spaces.Box(90, 110, (2,)), kind=spaces.Discrete(2))
STACK = partial(gym.wrappers.FrameStackObservation, stack_size=2)


@pytest.mark.parametrize(
    ("space", "wrappers", "connectors", "channels"),
    [
        (pixels(16, 16, 3), [STACK], [], 6),
        (pixels(3, 16, 16), [STACK], [], 6),
        (pixels(16, 16, 1), [STACK], [rl.FrameStacking(2)], 4),
        (CAMERA, [STACK], [], 6),
        (CAMERA, [], [rl.FrameStacking(2)], 6),
        (spaces.Tuple([CAMERA, box(1)]), [], [rl.PrevActionsPrevRewards(), rl.FrameStacking(3)], 9),
        (pixels(10, 20, 3), [], [rl.FrameStacking(4)], 12),
        (pixels(12, 12), [], [rl.MeanStdFilter()], 1),
        (pixels(12, 12), [], [rl.MeanStdFilter(), rl.FrameStacking(2)], 2),
        (spaces.Dict(camera=pixels(8, 8, 3), place=box(2)), [], [rl.MeanStdFilter(keys=["place", "camera"])], 3),
    ],
)
def test_an_image_stays_an_image_up_to_the_exported_file(build, export, space, wrappers, connectors, channels):
    algo = build(small(observing(space), wrappers=wrappers, env_to_module_connector=connectors))
    algo.train()
    assert layers(algo, nn.Conv2d)[0].in_channels == channels
    export(algo)


def test_a_stack_of_images_equals_their_channels_side_by_side():
    stack, joined = (rl.RLModuleSpec(None, pixels(*s), spaces.Discrete(2)).build() for s in ((2, 9, 12, 3), (6, 9, 12)))
    joined.set_state(stack.get_state())
    frames = torch.randint(256, (5, 2, 9, 12, 3), dtype=torch.uint8)
    side_by_side = torch.cat([frames[:, 0], frames[:, 1]], -1).permute(0, 3, 1, 2)
    assert torch.allclose(stack.encoder(frames), joined.encoder(side_by_side))


def test_large_planes_that_are_flattened_are_pointed_out():
    with pytest.warns(UserWarning, match="not taken for an image"):
        rl.RLModuleSpec(None, box(64, 64), spaces.Discrete(2)).build()


OLD = {
    "stack": spaces.Dict(frames=pixels(2, 8, 8, 1), word=spaces.Discrete(1100)),
    "dict": spaces.Dict(camera=pixels(8, 8, 1), place=spaces.Box(0, 1, (2,))),
}


@pytest.mark.parametrize("name", OLD)
def test_the_first_releases_flat_networks_for_such_observations_still_open(tmp_path, name):
    saved = json.loads((FIXTURES / name / "outputs.json").read_text())
    with rl.Algorithm.from_checkpoint(FIXTURES / name, env=observing(OLD[name], spaces.Box(-1, 1, (1,)))) as algo:
        for policy in map(rl.load_policy, (FIXTURES / name, algo.save(tmp_path))):
            assert np.allclose(policy.act(saved["obs"]), saved["action"], rtol=1e-4)
        algo.train()


@pytest.mark.parametrize("name", OLD)
def test_a_script_of_the_first_release_restores_them_and_then_what_it_saves_itself(build, tmp_path, name):
    saved, path = json.loads((FIXTURES / name / "outputs.json").read_text()), FIXTURES / name
    model = {"fcnet_hiddens": [2], "fcnet_activation": "linear", "vf_share_layers": True}
    config = small(observing(OLD[name], spaces.Box(-1, 1, (1,))), model_config=model)
    config.env_runners(env_to_module_connector=rl.FrameStacking(2) if name == "dict" else None)
    for start in "first", "second":
        (algo := build(config)).restore(path)
        path = algo.save(tmp_path / start)
        assert np.allclose(rl.load_policy(path).act(saved["obs"]), saved["action"], rtol=1e-4)
        algo.train()


class Small(nn.Module):
    def __init__(self, space):
        super().__init__()
        self.layer = nn.Linear(space["place"].shape[0], 5)

    def forward(self, obs):
        assert obs["camera"].dtype == torch.uint8 and obs["camera"].ndim == 4
        return self.layer(obs["place"] / 100)


@pytest.mark.parametrize("algo", ONLINE)
@pytest.mark.parametrize("lstm", [False, True])
def test_every_default_module_trains_an_encoder_of_the_users(build, algo, lstm):
    trained = build(small(observing(CAMERA), algo, model_config={"encoder": Small, "use_lstm": lstm}))
    before = layers(trained, Small)[0].layer.weight.clone()
    trained.train()
    (encoder,) = layers(trained, Small)
    assert not torch.equal(before, encoder.layer.weight) and not layers(trained, nn.Conv2d)


def test_an_instance_is_copied_with_its_weights_and_serves_a_centralised_critic(build, tmp_path):
    given, env = Small(CAMERA), rl.make_multi_agent(observing(CAMERA))
    algo = build(small(env, model_config={"encoder": given, "centralized_critic": True}))
    assert [torch.equal(own.layer.weight, given.layer.weight) for own in layers(algo, Small)] == [True, True]
    algo.train()
    assert not any(torch.equal(own.layer.weight, given.layer.weight) for own in layers(algo, Small))
    assert rl.load_policy(algo.save(tmp_path), trust=True).act(CAMERA.sample()) in (0, 1)


@pytest.mark.parametrize("algo", ["PPO", "SAC"])
def test_the_critic_has_its_own_sizes(build, algo):
    module = build(small(algo=algo, model_config={"fcnet_hiddens": [5], "vf_fcnet_hiddens": [7, 6]})).get_module()
    actor, critic = (module.encoder, module.vf_encoder) if algo == "PPO" else (module.pi[:-1], module.qf_twin[:-1])
    sizes = [[own.out_features for own in part.modules() if isinstance(own, nn.Linear)] for part in (actor, critic)]
    assert sizes == [[5], [7, 6]]


@pytest.mark.parametrize("algo", ["PPO", "DQN"])
def test_a_residual_cnn_has_five_convolutions_a_stage_and_trains_them_all(build, algo):
    trained = build(small(observing(pixels(9, 14, 3)), algo, model_config={"residual_channels": [4, 6]}))
    before = [layer.weight.clone() for layer in layers(trained, nn.Conv2d)]
    trained.train()
    assert [len(weight) for weight in before] == [4] * 5 + [6] * 5
    assert not any(torch.equal(weight, layer.weight) for weight, layer in zip(before, layers(trained, nn.Conv2d)))


@pytest.mark.parametrize(
    ("space", "options", "table"),
    [
        (spaces.MultiDiscrete([5000] * 3), {}, (5000, 16)),
        (spaces.Discrete(2000, start=-5), {"use_lstm": True}, (2000, 16)),
        (spaces.Box(1, 50, (2, 3), np.int32), {"token_embedding_size": 4}, (50, 4)),
    ],
)
def test_tokens_get_an_embedding(build, export, space, options, table):
    algo = build(small(observing(space), model_config=options))
    algo.train()
    assert layers(algo, nn.Embedding)[0].weight.shape == table
    export(algo)


def test_only_the_chosen_keys_of_a_dict_are_normalised(build):
    algo = build(small(observing(CAMERA), env_to_module_connector=rl.MeanStdFilter(keys=["place"])))
    algo.train()
    obs = algo.env_runner_group.sample(200)[MODULE]["obs"]
    assert obs["camera"].dtype == np.uint8 and abs(obs["place"].mean()) < 0.4 and 0.7 < obs["place"].std() < 1.3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_config": {"encoder": "resnet"}}, "an nn.Module"),
        ({"model_config": {"encoder": nn.Linear(9, 2)}}, "fails on two observations"),
        ({"model_config": {"encoder": nn.Flatten(0)}}, r"\[rows, features\]"),
        ({"model_config": {"encoder": nn.Flatten(), "conv_filters": [[2, 2, 2]]}}, "conv_filters"),
        ({"model_config": {"residual_channels": [4]}}, "holds no image"),
        ({"model_config": {"token_embedding_size": 4}}, "holds no integers"),
        ({"model_config": {"vf_fcnet_hiddens": [4], "vf_share_layers": True}}, "vf_share_layers"),
        ({"model_config": {"vf_fcnet_hiddens": [4]}, "algo": "DQN"}, "one network"),
        ({"env_to_module_connector": rl.MeanStdFilter(keys=["place"])}, "no Box in"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        small(**settings).build()


@pytest.mark.parametrize("algo", ONLINE)
def test_layer_norms_follow_the_hidden_layers_and_are_trained(build, algo):
    built = build(small(algo=algo, model_config={"fcnet_hiddens": [8, 6], "fcnet_use_layernorm": True}))
    built.train()
    norms = [layer for layer in built.get_module().modules() if isinstance(layer, nn.LayerNorm)]
    assert norms and [len(norm.weight) for norm in norms] == [8, 6] * (len(norms) // 2)
    assert all((norm.weight != 1).any() for norm in norms)
