"""The processes that `rl train` starts for a job: its servers, its orchestrator and its trainer."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack

import torch

from rl.algorithms.grpo import GRPOConfig
from rl.algorithms.grpo.placement import generator_resources
from rl.llm.server.hosting import listen, url_of
from rl.runtime.threads import available_cores
from rl.services import orchestrator
from rl.services.job import Job
from rl.services.supervisor import Service, split_devices


def services_for(job: Job, file: str, overrides: Sequence[str]) -> list[Service]:
    """Each generator that the config asks for becomes a server, and each learner a rank under torchrun."""
    config, python = job.grpo(), [sys.executable, "-m", "rl"]
    orchestrator.checked_config(job)
    if job.trainer.generated_batches:
        raise ValueError(
            "With trainer.generated_batches=true, the rollouts would go unused. Drop it, or use `rl learn`."
        )
    fresh, stale = (
        [] if job.orchestrator.servers else generator_resources(config, is_stale) for is_stale in (False, True)
    )
    workers, ranks = [*fresh, *stale], max(config.num_learners, 1)
    with ExitStack() as taken:  # All at once, so that they differ.
        ports = [job.server.port and job.server.port + number for number in range(len(workers))]
        listeners = [taken.enter_context(listen(job.server.model_copy(update={"port": port}))) for port in ports]
        urls, ports = list(map(url_of, listeners)), [listener.getsockname()[1] for listener in listeners]
    threads = max(1, available_cores() // (len(workers) + ranks))
    environments = [
        {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(threads))} for _ in range(len(workers) + 2)
    ]
    if workers and config.num_gpus_per_env_runner:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(torch.cuda.device_count())))
        devices, rest = split_devices(
            [config.num_gpus_per_env_runner] * len(workers), visible.replace(",", " ").split()
        )
        if config.num_gpus_per_learner and not rest:  # It may fit beside the last servers.
            rest = devices[-1] if ranks == 1 and _room_beside(devices, config) else ""
        if config.num_gpus_per_learner and len(rest.replace(",", " ").split()) < ranks:
            raise ValueError(
                f"The servers leave too few GPUs for the trainer's {ranks} with num_gpus_per_learner="
                f"{config.num_gpus_per_learner:g}. Lower that or num_gpus_per_env_runner, or ask for fewer of either."
            )
        for environment, own in zip(environments, [*devices, "", rest]):
            environment["CUDA_VISIBLE_DEVICES"] = own

    if config.num_gpus:  # Each process sees only its own GPUs, and must not count and split those again.
        overrides = [
            *overrides,
            f"resources.num_gpus={config.num_gpus}",
            f"resources.rollout_ratio={config.rollout_ratio}",
        ]

    def arguments(command: str, *more: str) -> list[str]:
        return [command, os.path.abspath(os.path.expanduser(file)), *(f"--set={text}" for text in (*overrides, *more))]

    names = [f"server {number + 1}" if len(fresh) > 1 else "server" for number in range(len(fresh))]
    names += [f"stale server {number + 1}" if len(stale) > 1 else "stale server" for number in range(len(stale))]
    servers = [
        Service(name, python + arguments("serve", f"server.port={port}"), environment, ends=False)
        for name, port, environment in zip(names, ports, environments)
    ]
    pools = {"servers": urls[: len(fresh)], "stale_servers": urls[len(fresh) :]}
    found = [f"orchestrator.{name}={json.dumps(pool)}" for name, pool in pools.items() if pool]
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--local-addr=127.0.0.1"]
    return [
        *servers,
        Service("orchestrator", python + arguments("orchestrate", *found), environments[-2]),
        Service("trainer", (torchrun + python[1:] if ranks > 1 else python) + arguments("learn"), environments[-1]),
    ]


def _room_beside(devices: Sequence[str], config: GRPOConfig) -> bool:
    """Whether a learner's share fits on the last server's GPU."""
    taken = devices.count(devices[-1]) * config.num_gpus_per_env_runner
    return bool(taken + config.num_gpus_per_learner <= 1 + 1e-9)
