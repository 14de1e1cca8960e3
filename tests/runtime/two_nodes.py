"""The driver of test_cluster.py. It runs as root in a network namespace of its own, and makes a second one."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import ray

from tests.helpers import on_runners, same, small
from tests.processes import kill_tree

HEAD, NODE = "10.77.0.1", "10.77.0.2"  # The two ends of a veth pair, with no route to anywhere else.
RAY = [
    str(Path(sys.executable).with_name("ray")),
    "start",
    "--block",
    "--object-store-memory=200000000",
    "--disable-usage-stats",
]


def wait_until(condition, what):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(0.2)


def bytes_on_link():
    counters = psutil.net_io_counters(pernic=True)["head"]
    return counters.bytes_sent, counters.bytes_recv


def main(folder, exits):
    def start(*command):
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        exits.callback(kill_tree, process.pid)
        return process

    holder = start("unshare", "--net", "sleep", "600")
    wait_until(lambda: os.readlink(f"/proc/{holder.pid}/ns/net") != os.readlink("/proc/self/ns/net"), "the namespace")
    inside = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
    subprocess.run(f"ip link add head type veth peer name node netns {holder.pid}".split(), check=True)
    for prefix, link, address in ([], "head", HEAD), (inside, "node", NODE):
        for command in ("link set lo up", f"addr add {address}/24 dev {link}", f"link set {link} up"):
            subprocess.run([*prefix, "ip", *command.split()], check=True)

    # The head has room for the learner alone, so the runners must go to the other node.
    start(
        *RAY,
        "--head",
        f"--node-ip-address={HEAD}",
        "--port=6390",
        "--num-cpus=3",
        "--include-dashboard=false",
        f"--temp-dir={folder}",
    )
    wait_until(lambda: any(c.laddr.port == 6390 for c in psutil.net_connections()), "the head")
    node = start(*inside, *RAY, f"--address={HEAD}:6390", f"--node-ip-address={NODE}", "--num-cpus=1")
    os.environ["RAY_ADDRESS"] = f"{HEAD}:6390"

    wide = {"fcnet_hiddens": [256, 256]}
    config = small(
        algo="IMPALA", num_env_runners=2, num_learners=1, model_config=wide, train_batch_size_per_learner=2000
    )
    config.update_from_dict({"num_cpus_per_env_runner": 0.5, "num_cpus_per_learner": 3})
    with config.fault_tolerance(placement_timeout_s=90).build() as algo:

        def addresses():
            return algo.env_runner_group.foreach_env_runner(lambda runner: ray.util.get_node_ip_address())

        assert addresses() == [NODE, NODE]
        assert algo.learner_group.foreach_learner(lambda learner: ray.util.get_node_ip_address()) == [HEAD]
        before = bytes_on_link()
        for _ in range(4):
            algo.train()
        assert same(on_runners(algo), [algo.get_weights()] * 2)
        sent, received = (after - first for after, first in zip(bytes_on_link(), before))
        assert sent > 500_000 and received > 8000 * 40, (sent, received)

        algo.train()
        weights = algo.get_weights()
        kill_tree(node.pid)
        # As an autoscaler would, bring up other room.
        start(*RAY, f"--address={HEAD}:6390", f"--node-ip-address={HEAD}", "--num-cpus=1")
        for _ in range(6):
            result = algo.train()
        assert result["env_runners"]["num_env_runner_restarts"] >= 2 and addresses() == [HEAD, HEAD]
        assert result["learners"]["default_policy"]["num_module_steps_trained"] == 2000
        assert not same(weights, algo.get_weights()) and same(on_runners(algo), [algo.get_weights()] * 2)
    assert not ray.is_initialized() and any(c.laddr.port == 6390 for c in psutil.net_connections())
    print("training went on")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="rl") as folder, contextlib.ExitStack() as exits:
        main(folder, exits)
