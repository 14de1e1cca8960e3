"""`make test-gpu` runs this folder. Each test has a twin on the CPU, which checks the test's own code."""

import pytest
import torch

from tests.core.learner.capture.conftest import both, config_for

__all__ = ["both", "config_for"]
CPU = pytest.param("cpu", marks=pytest.mark.large)


@pytest.fixture(params=[CPU, pytest.param("cuda", marks=pytest.mark.gpus(1))])
def device(request, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)  # Its rounding is beyond the tests' tolerance.
    return request.param


@pytest.fixture
def gpus(device):
    """What to give a setting that counts GPUs."""
    return int(device == "cuda")


@pytest.fixture(params=[CPU, pytest.param("cuda", marks=pytest.mark.gpus(2))])
def two_devices(request):
    return request.param
