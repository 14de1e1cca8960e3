import os
import shutil
import subprocess
import sys

import pytest


@pytest.mark.large
@pytest.mark.timeout(420)
def test_training_goes_on_when_the_node_with_its_runners_is_killed():
    if missing := [tool for tool in ("unshare", "nsenter", "ip") if not shutil.which(tool)]:
        pytest.skip(f"Making two network namespaces needs {', '.join(missing)}.")
    # In its own process namespace too, so that every Ray process ends with it.
    isolated = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if subprocess.run([*isolated, "ip", "link", "add", "type", "veth"], capture_output=True).returncode:
        pytest.skip("Making network namespaces and a link between them needs root.")
    environment = os.environ | {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
        "RAY_health_check_period_ms": "1000",
        "RAY_AUTH_MODE": "disabled",
        "PYTHONPATH": os.getcwd(),
    }
    command = [*isolated, sys.executable, "-m", "tests.runtime.two_nodes"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0 and "training went on" in done.stdout, done.stderr[-6000:]
