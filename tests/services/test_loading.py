from pathlib import Path

import pytest

import rl
from rl.services.job import read_job

ROOT = Path(__file__).parent.parent.parent


@pytest.mark.parametrize("file", ["configs/debug/train.toml", "tests/services/agentrl.yaml"])
def test_load_config_gives_the_config_that_the_commands_run(file):
    config, own = rl.load_config(ROOT / file), read_job(str(ROOT / file)).config
    assert isinstance(config, rl.GRPOConfig) and config.max_steps
    assert {**config.to_dict(), "tasks": None} == {**own.to_dict(), "tasks": None}
