"""Places a four-GPU plan on a Ray that only says it has them. It runs in a process of its own, with its own Ray."""

import os
from collections import Counter
from types import SimpleNamespace

import ray

from rl.runtime import runtime_for
from tests.llm.helpers import grpo

ray.init(num_cpus=4, num_gpus=4, include_dashboard=False, _node_ip_address="127.0.0.1")
plan = grpo(num_gpus=4, rollout_ratio=0.75, rollout_stale_ratio=0.25).remote_workers()
assert Counter(worker.role for worker in plan) == {"learner": 1, "generator": 2, "stale generator": 1}
runtime = runtime_for(plan, 60)
workers = [runtime.spawn(SimpleNamespace, resources) for resources in plan]
seen = [worker.call(lambda _: os.environ["CUDA_VISIBLE_DEVICES"]).result(120, "a worker") for worker in workers]
assert sorted(seen) == ["0", "1", "2", "3"], seen
try:
    runtime_for(grpo(num_gpus=6).remote_workers(), 0.2)
except ValueError as error:
    assert "3 × generator with 1 CPU and 1 GPU" in str(error), error
else:
    raise AssertionError("Six GPUs were placed on four.")
runtime.close()
