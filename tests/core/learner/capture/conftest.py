import copy

import pytest

from rl.core.learner.capture import automatic
from tests.algorithms.every.conftest import config_for

__all__ = ["config_for"]


def copy_with(config, mode):
    """Spaces in an env's config have random state, which two runs must not share."""
    return config.copy().framework(compile=mode).environment(env_config=copy.deepcopy(config.env_config))


@pytest.fixture
def both(build):
    """A config's algorithm with the eager step, and with the compiled one."""
    return lambda config: [build(copy_with(config, mode)) for mode in (False, True)]


@pytest.fixture
def at_once(monkeypatch):
    """`compile="auto"` takes no eager steps first."""
    monkeypatch.setattr(automatic, "EAGER_STEPS", 0)
