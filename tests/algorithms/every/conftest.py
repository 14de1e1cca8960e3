"""The faults that RL libraries tend to have, for each algorithm that they could concern."""

import pytest

from tests.algorithms import families


@pytest.fixture
def config_for(tmp_path_factory):
    """Like `small`. An offline algorithm gets recordings of the env."""
    return lambda env, algo, **settings: families.config_for(tmp_path_factory.mktemp("episodes"), env, algo, **settings)
