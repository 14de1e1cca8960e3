"""When `compile="auto"` compiles. It depends on no timing, so that a seeded run takes the same path everywhere."""

from rl.core.rl_module.rl_module import RLModule, multiply_adds

# A module takes this many gradient steps in torch first, so that a short run compiles nothing.
EAGER_STEPS = 300
# With more multiply-adds than this in a minibatch's forward pass, torch's kernels are as fast as XLA's.
MOST_WORK = 1e12


def pays(module: RLModule, rows: int) -> bool:
    """Whether a compiled step on minibatches of `rows` is quicker than torch's."""
    is_convolutional = any(parameter.ndim > 2 for parameter in module.parameters())
    return not is_convolutional and multiply_adds(module) * rows <= MOST_WORK
