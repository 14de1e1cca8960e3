"""The faults that RL libraries tend to have, for each algorithm that they could concern."""

import pytest

from tests.helpers import OFFLINE, record, small

OF_THE_ENV = ("env_config", "policies", "policy_mapping_fn", "num_envs_per_env_runner")


@pytest.fixture
def config_for(tmp_path_factory):
    """Like `small`. BC and MARWIL get recordings of the env."""

    def make(env, algo, **settings):
        if algo in OFFLINE:
            player = small(env, **{name: settings[name] for name in OF_THE_ENV if name in settings})
            settings["input_"] = str(record(player, tmp_path_factory.mktemp("episodes")))
        return small(env, algo, **settings)

    return make
