"""Shared fixtures, and the order and grouping that keep two test processes evenly busy."""

import gc
import os
import warnings
from contextlib import ExitStack

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")

# The groups that take longest. They start first, so that the run ends on short ones.
LONGEST = ["test_examples", "ray", "test_processes", "test_docs", "rllib", "migrated"]
_shared_ray = ExitStack()


def group_of(item):
    """One process runs all of a group, so its fixtures are made once. A file is a group unless a mark says more."""
    if mark := item.get_closest_marker("xdist_group"):
        return mark.args[0]
    return "ray" if item.get_closest_marker("ray") else item.path.stem


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    gc.disable()  # What the imports make stays to the end, and collections would walk it again and again.
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    ranks = {group: rank for rank, group in enumerate(LONGEST)}
    items.sort(key=lambda item: ranks.get(group_of(item), len(ranks)))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group_of(item)))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if mark := item.get_closest_marker("gpus"):
        import torch

        if (found := torch.cuda.device_count()) < mark.args[0]:
            pytest.skip(f"There are {found} CUDA devices, and it needs {mark.args[0]}.")
    if item.get_closest_marker("ray"):
        from rl.runtime import ray_session

        with warnings.catch_warnings(action="ignore"):
            ray_session.connect(os.cpu_count() + 6)
        _shared_ray.callback(ray_session.disconnect)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(nextitem):
    try:
        return (yield)
    finally:
        if not (nextitem and nextitem.get_closest_marker("ray")):
            _shared_ray.close()


@pytest.fixture
def build():
    """`config.build()`, stopped when the test ends."""
    built = []

    def make(config):
        built.append(config.build())
        return built[-1]

    yield make
    for algo in built:
        algo.stop()
