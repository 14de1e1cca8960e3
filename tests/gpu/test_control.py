"""Learners, runners and simulators on a GPU."""

import gymnasium as gym
import pytest
import torch

import rl
from rl.core.learner.capture import program
from rl.core.learner.capture.cuda import CudaExecutor
from rl.data.device_array import DeviceArray
from rl.env import batched
from tests.algorithms import families
from tests.algorithms.test_alphazero import small as alphazero
from tests.core.learner.capture.helpers import learner_of, plain, train_alike
from tests.core.learner.capture.test_equal_to_eager import LSTM, steps_of
from tests.core.rl_module.test_spaces import AnySpaces
from tests.helpers import MODULE, all_finite, box, on_runners, same, small
from tests.processes import run_fresh

PIXELS = {"obs": gym.spaces.Box(0, 255, (8, 8, 3), "uint8"), "act": gym.spaces.Discrete(3)}
CONV = {"conv_filters": [[4, 3, 2]], "fcnet_hiddens": [8]}
OPEN_WITHOUT_A_GPU = """
import pathlib, sys, torch, rl
assert not torch.cuda.is_available()
for folder in pathlib.Path(sys.argv[1]).iterdir():
    rl.load_policy(folder, trust=True)
    with rl.Algorithm.from_checkpoint(folder, trust=True, num_gpus_per_learner=0, num_gpus_per_env_runner=0) as algo:
        print(folder.name, algo.train()["training_iteration"])
"""


def device_of(module):
    (kind,) = {parameter.device.type for parameter in module.parameters()}
    return kind


def test_every_algorithm_trains_and_its_checkpoint_goes_on_without_a_gpu(
    device, gpus, config_for, tmp_path, monkeypatch
):
    configs = {algo: config_for("CartPole-v1", algo) for algo in families.EVERY} | {"AlphaZero": alphazero()}
    for name, config in configs.items():
        config.learners(num_gpus_per_learner=gpus)
        with config.env_runners(num_gpus_per_env_runner=0 if name in families.OFFLINE else gpus).build() as algo:
            before = algo.get_weights()
            algo.train(), algo.train()
            assert all_finite(algo.get_weights()) and not same(before, algo.get_weights()), name
            assert device_of(learner_of(algo).module[MODULE]) == device, name
            algo.save(tmp_path / name)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    printed = run_fresh("-c", OPEN_WITHOUT_A_GPU, tmp_path)
    assert set(printed.splitlines()) >= {f"{name} 3" for name in configs}


@pytest.fixture
def cuda_executor(monkeypatch):
    """A GPU has it anyway. On the CPU it replays the operators, with oneDNN off as cuDNN is on a GPU."""
    monkeypatch.setattr(program, "executor_for", lambda device: CudaExecutor)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)


@pytest.mark.parametrize(
    ("algo", "model"), [*((algo, "mlp") for algo in families.EVERY), ("PPO", "lstm"), ("DQN", "lstm"), ("PPO", "conv")]
)
def test_a_cuda_graph_trains_as_the_eager_step_does(gpus, cuda_executor, both, config_for, algo, model):
    settings = steps_of("DQN" if algo in families.REPLAYING else algo) | {"num_gpus_per_learner": gpus}
    settings |= {"mlp": {}, "lstm": {"model_config": LSTM}, "conv": {"model_config": CONV, "env_config": PIXELS}}[model]
    train_alike(*both(config_for(AnySpaces if model == "conv" else "CartPole-v1", algo, **settings)))


def test_convolutions_and_a_memory_in_mixed_precision_have_nearly_the_same_loss(gpus, build):
    config = small(AnySpaces, env_config=PIXELS, model_config=LSTM | CONV, num_gpus_per_learner=gpus)
    exact, rough = (build(config.copy().update_from_dict({"mixed_precision": mixed})) for mixed in (False, True))
    expected, found = (algo.train()["learners"][MODULE]["total_loss"] for algo in (exact, rough))
    assert found == pytest.approx(expected, rel=0.05, abs=0.01) and all_finite(rough.get_weights())


def test_torchs_compiler_trains_as_the_eager_step_does(gpus, build):
    torch.compiler.reset()
    config, backend = plain(num_gpus_per_learner=gpus), "inductor" if gpus else "eager"
    eager = build(config.copy())
    compiled = build(config.framework(torch_compile_learner=True, torch_compile_learner_dynamo_backend=backend))
    eager.train(), compiled.train()
    torch.testing.assert_close(compiled.get_weights(), eager.get_weights(), atol=1e-4, rtol=0)


class Drift(gym.Env):
    """Three copies that live on a device, draw from its generator, and end together."""

    metadata = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
    num_envs, single_observation_space, single_action_space = 3, box(2), gym.spaces.Box(-1, 1, (2,))

    def __init__(self, device):
        self.device = device

    def reset(self, seed=None, options=None):
        self.t, self.obs = 0, torch.randn(3, 2, device=self.device)
        return self.obs, {}

    def step(self, actions):
        assert actions.device.type == self.device
        self.t, self.obs = self.t + 1, self.obs + actions
        over, rewards, info = torch.full((3,), self.t == 5, device=self.device), -self.obs.norm(dim=1), {}
        if self.t == 5:
            info = {"final_observation": self.obs, "_final_observation": over}
            self.reset()
        return self.obs, rewards, torch.zeros_like(over), over, info


@pytest.fixture
def drifting(device, gpus, monkeypatch):
    if not gpus:
        monkeypatch.setattr(batched, "stays_on_device", lambda tensor: True)
        monkeypatch.setattr(rl.DefaultRLModule, "numpy_forward", lambda module: None)
    there = {"env_config": {"device": device}, "num_gpus_per_learner": gpus, "num_gpus_per_env_runner": gpus}
    return lambda algo, **settings: small(Drift, algo, **there, **settings)


@pytest.mark.parametrize("algo", ["PPO", "IMPALA", "SAC"])
def test_a_simulators_tensors_stay_on_its_device_and_train_as_copies_do(device, drifting, build, monkeypatch, algo):
    there = build(drifting(algo))
    there.train()
    obs = there.env_runner_group.sample(6)[MODULE]["obs"]
    assert isinstance(obs, DeviceArray) and obs.tensor.device.type == device
    monkeypatch.setattr(batched, "stays_on_device", lambda tensor: False)
    copied = build(drifting(algo))
    copied.train()
    torch.testing.assert_close(there.get_weights(), copied.get_weights(), atol=1e-5, rtol=0)


def test_a_seeded_run_repeats_and_leaves_the_devices_generator_alone(device, gpus, drifting, build):
    state, observed = torch.cuda.get_rng_state if gpus else torch.get_rng_state, []
    for _ in range(2):
        torch.rand(1, device=device)
        before, algo = state(), build(drifting("PPO"))
        observed.append(algo.train()["env_runners"]["episode_return_mean"])
        assert torch.equal(state(), before)
    assert observed[0] == pytest.approx(observed[1])


@pytest.mark.ray
def test_a_runner_and_a_learner_on_ray_share_a_gpu(device, gpus, build):
    shares = {"num_gpus_per_learner": gpus / 2, "num_gpus_per_env_runner": gpus / 2}
    algo = build(small(num_env_runners=1, num_learners=1, **shares))
    algo.train(), algo.env_runner_group.sample(2)
    assert same(on_runners(algo)[-1], algo.get_weights())
    kinds = algo.env_runner_group.foreach_env_runner(lambda own: next(own.modules[MODULE].parameters()).device.type)
    kinds += algo.learner_group.foreach_learner(lambda own: own.device.type)
    assert kinds[-2:] == [device, device]


@pytest.mark.ray
def test_two_learners_train_as_one_does(two_devices, build):
    one = build(small())
    two = build(small(num_learners=2, train_batch_size_per_learner=32, num_gpus_per_learner=int(two_devices == "cuda")))
    one.train(), two.train()
    torch.testing.assert_close(two.get_weights(), one.get_weights(), atol=1e-4, rtol=0)
