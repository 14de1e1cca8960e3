from pathlib import Path

import gymnasium as gym
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium import spaces

import rl
from rl.cli.main import main
from rl.data import tree
from rl.export import export_onnx, exporters
from tests.algorithms.families import OFFLINE, small
from tests.helpers import record

IMAGE = spaces.Box(0, 255, (8, 8, 3), np.uint8)
VECTOR, FAR = spaces.Box(50, 150, (3,)), spaces.Box(300, 500, (2,))
NESTED = spaces.Dict(a=spaces.Discrete(3, start=1), b=spaces.Tuple([VECTOR, spaces.MultiDiscrete([2, 3])]))
MIXED = spaces.Dict(x=FAR, y=spaces.Tuple([spaces.MultiDiscrete([2, 3], start=[1, -1]), spaces.MultiBinary(2)]))
MASKED = spaces.Dict(observation=VECTOR, action_mask=spaces.MultiBinary(6))
LSTM = {"fcnet_hiddens": [8], "use_lstm": True, "lstm_cell_size": 4}


class Noise(gym.Env):
    """Random observations, rewards and masks, for five steps."""

    def __init__(self, config):
        self.observation_space, self.action_space, self.masks = config["obs"], config["act"], config.get("masks")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe()

    def step(self, action):
        assert self.action_space.contains(action) and (not self.masks or self.mask[action])
        self.t += 1
        obs, info = self.observe()
        return obs, self.np_random.normal(), self.t == 5, False, info

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        obs, self.mask = self.observation_space.sample(), self.np_random.permutation([1, 1, 0, 0, 0, 0]).astype("i1")
        if self.masks == "obs":
            obs["action_mask"] = self.mask
        return obs, {"action_mask": self.mask > 0} if self.masks == "info" else {}


def trained(build, algo, options, connectors=None, **settings):
    """With large random weights, so that each input matters."""
    config = small(Noise, algo, env_config=options, env_to_module_connector=connectors, **settings)
    algorithm, generator = build(config), torch.Generator().manual_seed(0)
    algorithm.train()
    (weights,) = algorithm.get_weights().values()
    for name in [name for name in weights if name.startswith(("pi.", "af.")) and name.endswith("weight")]:
        weights[name] = torch.randn(weights[name].shape, generator=generator) * 0.3
    algorithm.set_weights({rl.DEFAULT_MODULE_ID: weights})
    return algorithm


CASES = {
    "scaled": ("PPO", {"obs": VECTOR, "act": FAR}, [rl.MeanStdFilter(), rl.RewardScaling()], {}),
    "nested": (
        "APPO",
        {"obs": NESTED, "act": MIXED},
        [rl.FlattenObservations(), rl.MeanStdFilter(), rl.PrevActionsPrevRewards(2, 2)],
        {"model_config": LSTM},
    ),
    "frames": (
        "IMPALA",
        {"obs": IMAGE, "act": spaces.Discrete(4, start=-2)},
        [rl.FrameStacking(3), rl.PrevActionsPrevRewards(1, 0)],
        {},
    ),
    "masked": ("PPO", {"obs": MASKED, "act": spaces.Discrete(6), "masks": "obs"}, [rl.MeanStdFilter()], {}),
    "dqn": (
        "DQN",
        {"obs": VECTOR, "act": spaces.Discrete(6), "masks": "info"},
        [rl.MeanStdFilter(), rl.FrameStacking(2)],
        {"model_config": LSTM},
    ),
    "sac, discrete": ("SAC", {"obs": MASKED, "act": spaces.Discrete(6), "masks": "obs"}, None, {}),
    **{
        name: (name, {"obs": VECTOR, "act": FAR}, [rl.MeanStdFilter()], {})
        for name in ("IMPALA", "SAC", "TD3", *OFFLINE)
    },
    "rainbow": ("DQN", {"obs": VECTOR, "act": spaces.Discrete(6)}, None, {"num_atoms": 5, "noisy": True}),
    "iql, discrete": ("IQL", {"obs": VECTOR, "act": spaces.Discrete(6)}, [rl.MeanStdFilter()], {}),
    "sac, standardised": ("SAC", {"obs": VECTOR, "act": FAR}, None, {"standardize_observations": True}),
}


@pytest.mark.parametrize("case", CASES)
def test_evaluation_the_loaded_policy_a_batch_and_onnxruntime_act_the_same(build, tmp_path, monkeypatch, case):
    if torch.__version__ >= "2.13":  # Since then, no built-in module needs the deprecated exporter.
        monkeypatch.setattr(exporters, "traced", None)
    algo, options, connectors, settings = CASES[case]
    episodes = []
    evaluation = {"callback_functions": {"on_episode_end": lambda episode, **_: episodes.append(episode)}}
    if algo in OFFLINE:
        settings = {"input_": record(small(Noise, env_config=options), tmp_path / "episodes")}
    algorithm = trained(
        build, algo, options, connectors, evaluation_config=evaluation, evaluation_duration=3, **settings
    )
    algorithm.evaluate()
    assert main(["export", algorithm.save(tmp_path / "saved"), str(tmp_path / "policy.onnx")]) == 0
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    inputs = {item.name: item.shape for item in session.get_inputs()}
    state = np.zeros((3, inputs.get("state", [0, 0])[1]), np.float32)
    together, *alone = (rl.load_policy(tmp_path / "saved") for _ in range(4))
    seen = set()
    for t in range(5):
        obs, rewards = [e.observations[t] for e in episodes], np.float32([e.rewards[t - 1] for e in episodes])
        masks = np.array([e.infos[t]["action_mask"] for e in episodes]) if options.get("masks") == "info" else None
        feed = dict(tree.leaves({"obs": tree.stack(obs), "reward": rewards, "action_mask": masks, "state": state}))
        outputs = session.run(None, {name: feed[name] for name in inputs})
        exported = dict(zip([item.name for item in session.get_outputs()], outputs))
        state = exported.get("next_state", state)
        singly = [
            policy.act(obs[i], reward=rewards[i], action_mask=None if masks is None else masks[i])
            for i, policy in enumerate(alone)
        ]
        batched = together.act(tree.stack(obs) if t % 2 else obs, reward=rewards, action_mask=masks)
        played = dict(tree.leaves({"actions": tree.stack([episode.actions[t] for episode in episodes])}))
        for others in exported, *(dict(tree.leaves({"actions": a})) for a in (tree.stack(singly), batched)):
            for name, expected in played.items():
                np.testing.assert_allclose(others[name], expected, rtol=1e-5)
        seen |= {repr(action) for action in singly}
    assert len(seen) > 1


@pytest.mark.parametrize("name", ["BC", "MARWIL"])
def test_an_offline_policy_exports(tmp_path, name):
    policy = rl.load_policy(Path(__file__).parents[1] / "fixtures" / "checkpoints" / name)
    export_onnx(policy, tmp_path / "policy.onnx")
    obs = np.random.default_rng(0).standard_normal((50, 4), np.float32)
    (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(["actions"], {"obs": obs})
    assert actions.tolist() == policy.act(obs).tolist() and len(set(actions)) == 2


class InNumPy(rl.Connector):
    def transform(self, obs, step):
        return np.sin(np.asarray(obs))


class AlsoInTorch(InNumPy):
    def transform_tensors(self, obs, step):
        return obs.sin()


def test_a_connector_that_cannot_be_traced_is_refused_until_it_has_a_torch_twin(build, tmp_path):
    def policy(connector):
        path = trained(build, "PPO", {"obs": VECTOR, "act": FAR}, connector).save(tmp_path / "saved")
        return rl.load_policy(path, trust=True)

    with pytest.raises(ValueError, match="transform_tensors"):
        export_onnx(policy(InNumPy()), tmp_path / "policy.onnx")
    assert not (tmp_path / "policy.onnx").exists()
    assert export_onnx(policy(AlsoInTorch()), tmp_path / "policy.onnx")["outputs"]["actions"] == "float [batch, 2]"


class Asserting(rl.DefaultRLModule):
    def _forward(self, batch, **kwargs):
        assert batch["obs"].isfinite().all()
        return super()._forward(batch, **kwargs)


@pytest.mark.parametrize("module", [rl.DefaultRLModule, Asserting])
def test_either_exporter_quietly_writes_a_file_for_old_runtimes_without_our_paths(build, tmp_path, capfd, module):
    algorithm = trained(build, "PPO", {"obs": VECTOR, "act": FAR}, rl_module_spec=rl.RLModuleSpec(module))
    policy, path = rl.load_policy(algorithm.save(tmp_path / "saved"), trust=True), tmp_path / "policy.onnx"
    capfd.readouterr()
    assert export_onnx(policy, path)["outputs"]["actions"] == "float [batch, 2]"
    assert capfd.readouterr() == ("", "") and onnx.load(path).ir_version == 8 and b".py" not in path.read_bytes()
    obs = np.float32([[60, 100, 140]])
    (actions,) = onnxruntime.InferenceSession(path).run(["actions"], {"obs": obs})
    np.testing.assert_allclose(actions, policy.act(obs), rtol=1e-5)


def test_a_batch_forgets_only_the_rows_that_are_reset(build, tmp_path):
    algorithm = trained(build, "PPO", {"obs": spaces.Box(-1, 1, (3,)), "act": FAR}, model_config=LSTM)
    policy, obs = rl.load_policy(algorithm.save(tmp_path)), np.ones((2, 3))
    first = policy.act(obs)
    policy.reset([False, True])
    second = policy.act(obs)
    assert (second[1] == first[1]).all() and (second[0] != first[0]).all()
    for bad, words in [(obs[0], "Call reset"), ([1, 2], "neither an observation"), (obs * np.nan, "NaN")]:
        with pytest.raises(ValueError, match=words):
            policy.act(bad)
