"""When `compile="auto"` compiles. It depends on no timing, so that a seeded run takes the same path everywhere."""

from torch import Tensor

from rl.core.rl_module.rl_module import RLModule, multiply_adds

# A module takes this many gradient steps in torch first, so that a short run compiles nothing.
EAGER_STEPS = 300
# With more multiply-adds than this in a minibatch's forward pass, torch's kernels are as fast as XLA's.
MOST_WORK = 5e8
# With more parameters than this, copying them into and out of a compiled step costs more than it saves.
MOST_PARAMETERS = 1_000_000


def pays(module: RLModule, rows: int) -> bool:
    """Whether a compiled step on minibatches of `rows` is quicker than torch's."""
    parameters = list(module.parameters())
    if any(parameter.ndim > 2 for parameter in parameters):  # Torch's convolutions are several times as fast.
        return False
    return sum(map(Tensor.numel, parameters)) <= MOST_PARAMETERS and multiply_adds(module) * rows <= MOST_WORK
