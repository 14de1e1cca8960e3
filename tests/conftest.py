import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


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
