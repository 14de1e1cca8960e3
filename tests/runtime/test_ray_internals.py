"""The private names of Ray's that we use. tests/runtime/test_on_ray.py checks what the embedded Ray listens on."""

import inspect
import os
import re
from pathlib import Path

import pytest
import ray
from ray import tune
from ray._private import ray_constants, services
from ray._private.node import Node
from ray.tune.impl import tuner_internal

import rl
from rl.runtime import ray_internals


def test_ray_still_reads_what_keeps_it_on_loopback_and_from_probing():
    assert ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR == "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
    assert "ray_constants.ENABLE_RAY_CLUSTER" in inspect.getsource(services)
    assert "self.start_api_server(" in inspect.getsource(Node.start_head_processes)
    assert '"_node_ip_address"' in inspect.getsource(ray.init)


def test_they_are_changed_only_while_ray_starts(monkeypatch):
    def read():
        return ray_constants.ENABLE_RAY_CLUSTER, Node.start_api_server, dict(os.environ)

    before, during = read(), []
    monkeypatch.setattr(ray, "init", lambda **options: during.extend(read()))
    ray_internals.init_on_loopback()
    assert during[0] is False and during[1] is not before[1] and during[2]["RAY_USAGE_STATS_ENABLED"] == "0"
    assert read() == before


@pytest.mark.parametrize(("owner", "name"), [(Node, "start_api_server"), (ray_constants, "ENABLE_RAY_CLUSTER")])
def test_without_one_of_them_ray_does_not_start(monkeypatch, owner, name):
    monkeypatch.setattr(ray, "init", lambda **options: pytest.fail("Ray was started."))
    monkeypatch.delattr(owner, name)
    with pytest.raises(AttributeError, match=name):
        ray_internals.init_on_loopback()


def test_tune_takes_our_configs_and_its_registry_can_be_read():
    assert rl.tune and isinstance(rl.PPOConfig(), tuner_internal._Config)
    tune.register_env("in the registry", dict)
    tune.register_trainable("in the registry", lambda config: None)
    assert ray_internals.tune_env_creator("in the registry") and ray_internals.tune_has_trainable("in the registry")
    assert ray_internals.tune_env_creator("absent") is None and not ray_internals.tune_has_trainable("absent")


def test_no_other_file_uses_one_or_imports_mock():
    pattern = re.compile(r"\b(ray|tune)(\.\w+)*\._[a-zA-Z]|from ray\S* import .*\b_[a-zA-Z]|(from|import) unittest")
    users = [file.name for file in Path(rl.__file__).parent.rglob("*.py") if pattern.search(file.read_text())]
    assert users == ["ray_internals.py"]
