"""What the compiled step asks of torch and JAX, and what it leaves of the process as it was."""

import importlib
import subprocess
import sys
from operator import attrgetter

import pytest
import torch

from rl.core.learner.capture.recorder import Recorder

COMPILE_THEN_FORK = """
import os, sys, warnings

import rl

config = rl.PPOConfig().environment("CartPole-v1").training(train_batch_size_per_learner=64, minibatch_size=16)
config.rl_module(model_config={"fcnet_hiddens": [8]}).env_runners(num_envs_per_env_runner=2).debugging(seed=0)
with config.copy().framework(compile=False).build() as algo:
    algo.train()
assert "jax" not in sys.modules
environment = dict(os.environ)

import jax
from jax._src import xla_bridge

settings = dict(jax.config.values)
warnings.simplefilter("error")
for mode in "sync", "async":
    with config.copy().framework(compile=True).env_runners(gym_env_vectorize_mode=mode).build() as algo:
        assert algo.train()["learners"]["default_policy"]["compiled"] is True
assert dict(os.environ) == environment, os.environ.items() ^ environment.items()
assert dict(jax.config.values) == settings
assert not xla_bridge.backends_are_initialized()
assert jax.numpy.ones(1).dtype == "float32"
"""

PRIVATE_NAMES = {
    "torch._decomp": ["decomposition_table"],
    "torch.utils._python_dispatch": ["_disable_current_modes", "TorchDispatchMode._should_skip_dynamo"],
    "torch": ["_C.TensorBase.data", "_fused_adam_", "_foreach_add_", "_foreach_copy_", "ops.aten.add_.Tensor._schema"],
    "torch.nn.modules.module": [
        f"_global_{kind}_hooks" for kind in ("forward", "forward_pre", "backward", "backward_pre")
    ],
    "torch.optim.optimizer": ["_global_optimizer_pre_hooks", "_global_optimizer_post_hooks"],
    "jaxlib.xla_client": ["make_cpu_client"],
}


def test_compiling_prints_nothing_changes_no_global_setting_and_leaves_forks_working():
    done = subprocess.run([sys.executable, "-c", COMPILE_THEN_FORK], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_the_private_names_that_the_capture_uses_exist():
    layer = torch.nn.Linear(1, 1)
    owners = [(importlib.import_module(module), names) for module, names in PRIVATE_NAMES.items()]
    owners += [
        (layer, ["_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"]),
        (layer, ["_parameters", "_buffers", "_modules"]),
        (layer.weight, ["_backward_hooks", "_post_accumulate_grad_hooks"]),
        (torch.optim.SGD(layer.parameters()), ["_optimizer_step_pre_hooks", "_optimizer_step_post_hooks"]),
    ]
    assert [name for owner, names in owners for name in names if not has(owner, name)] == []


def has(owner, path):
    try:
        attrgetter(path)(owner)
    except AttributeError:
        return False
    return True


@pytest.mark.parametrize("device, inside", [("cuda", False), ("cpu", True)])
def test_cudnn_is_off_while_a_gpus_step_is_recorded(device, inside):
    with Recorder(torch.device(device), lambda name: True).recording():
        assert torch.backends.cudnn.enabled is inside
    assert torch.backends.cudnn.enabled
