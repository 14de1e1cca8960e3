"""Scoring a model on a job's tasks, here or behind an OpenAI-compatible URL."""

import asyncio
from dataclasses import replace
from pathlib import Path
from typing import Any

from rl.algorithms.grpo import GRPOConfig
from rl.algorithms.grpo.assembly import make_runner, validation_sampling
from rl.llm.packs.settings import with_packs
from rl.llm.remote.chat_api import ChatAPI
from rl.llm.remote.http import Http
from rl.llm.rollout.conversation import Limits
from rl.llm.rollout.runner import Validation
from rl.llm.rollout.stats import summarize
from rl.llm.tasks.task import LoadedTask, load_tasks
from rl.run.step_folders import StepFolders
from rl.runtime import LocalRuntime
from rl.services.job import Job, without_ray_generators
from rl.training.assembly import share_of


def evaluate(job: Job, url: str | None, model: str | None) -> tuple[str, Validation]:
    """The model's name, and how it did on the validation rows. If no task has any, it plays the training rows."""
    if not (isinstance(job.config, GRPOConfig) and (tasks := load_tasks(with_packs(job.config.tasks)))):
        raise ValueError("There are no tasks to evaluate on. Set environment.tasks, with algo GRPO.")
    held_out = any(task.validation_rows for task in tasks)
    rows = [
        (task, (task.validation_rows if held_out else task.rows)[: job.config.evaluation_duration]) for task in tasks
    ]
    rows = [(task, own) for task, own in rows if own]
    name, validation = asyncio.run(_behind(url, job, model, rows)) if url else _here(job, model, rows)
    if all(rollout.failed for rollout in validation.rollouts):
        raise ValueError(f"Every episode failed. The last: {validation.rollouts[-1].error}")
    return name, validation


def _here(job: Job, model: str | None, rows: list[tuple[LoadedTask, list[Any]]]) -> tuple[str, Validation]:
    if model:
        latest = StepFolders(model).latest() if Path(model).expanduser().is_dir() else None
        job.config.model = latest or model
    planned = job.grpo()
    gpus = max(planned.num_gpus_per_env_runner, planned.num_gpus_per_learner)
    tasks = [replace(task.task, data=None, validation=own) for task, own in rows]
    alone = {"tasks": tasks, "generators": None, "stale_generators": None, "rollout_stale_ratio": 0.0}
    config = without_ray_generators(planned).update_from_dict(alone | {"num_gpus_per_learner": gpus})
    runner = make_runner(config, LocalRuntime())
    try:
        return str(config.model), runner.wait(runner.start_validation(), "the episodes")
    finally:
        runner.stop()


async def _behind(
    url: str, job: Job, model: str | None, rows: list[tuple[LoadedTask, list[Any]]]
) -> tuple[str, Validation]:
    config = job.config
    patience_s = job.orchestrator.server_timeout_s if "server_timeout_s" in job.orchestrator.model_fields_set else 30
    http = Http(url, job.server.api_key_env, config.sample_timeout_s, patience_s, "orchestrator.server_timeout_s")
    api = ChatAPI(
        http,
        share_of(config, Limits),
        validation_sampling(config),
        job.encoder(),
        config.stop_strings,
        config.chat_template_kwargs,
    )
    try:
        name = model or await api.first_model()
        groups = await api.play_all(name, [(task, row) for task, own in rows for row in own], config.seed)
    finally:
        await http.aclose()
    metrics = summarize(groups, {task.name: task.task.pass_reward for task, _ in rows})
    return name, Validation({"env_runners": metrics}, [rollout for group in groups for rollout in group])
