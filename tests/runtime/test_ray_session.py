"""Who starts and stops Ray. Each case needs a process of its own."""

import pytest

from tests.processes import run_forked

RUN = """
import os, psutil, ray
from tests.helpers import small
{before}
with small(num_env_runners=1).build() as algo:
    assert algo.train()["num_env_steps_sampled_lifetime"] == 64
    started = [p for p in psutil.Process().children(recursive=True)]
alive = [p for p in psutil.wait_procs(started, {patience})[1] if p.status() != psutil.STATUS_ZOMBIE]
print(ray.is_initialized(), bool(alive))
"""


def test_ray_starts_by_itself_and_no_process_outlives_the_algorithm():
    assert run_forked("-c", RUN.format(before="", patience=20)).split()[-2:] == ["False", "False"]


@pytest.mark.large
def test_the_users_own_ray_is_left_running():
    before = "ray.init(num_cpus=2, include_dashboard=False)"
    assert run_forked("-c", RUN.format(before=before, patience=0)).split()[-2:] == ["True", "True"]
