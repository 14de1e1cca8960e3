import platform

import pytest

from tests.processes import run_fresh

SCRIPT = """
import os, resource, sys
import numpy as np
from rl.runtime.heap import keep_freed_memory

os.environ["RL_KEEP_FREED_MEMORY"] = sys.argv[1]
keep_freed_memory()
for step in range(22):
    if step == 2:
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    activations = [np.ones((2048, 64), np.float32) for _ in range(8)]
    del activations
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="It is about glibc's allocator.")
def test_a_minibatch_reuses_the_pages_of_the_last_unless_that_is_turned_off():
    plain, kept = (int(run_fresh("-c", SCRIPT, mode)) for mode in ("0", ""))
    assert kept < plain / 20
