"""From a job to the app of one of the two servers."""

import asyncio
from contextlib import ExitStack

from fastapi import FastAPI

from rl.algorithms.common.llm.saved import SavedWeights, require_same_model
from rl.algorithms.grpo.assembly import make_pool
from rl.checkpoint.checkpoint import Checkpoint
from rl.llm.generation.generator import EmbeddedGenerator
from rl.llm.packs.settings import with_packs
from rl.llm.remote.shared_folder import SharedFolder
from rl.llm.rollout.conversation import Limits
from rl.llm.server.inference import Inference
from rl.llm.server.task_routes import TaskRoutes
from rl.llm.tasks.task import load_tasks
from rl.run.step_folders import PREFIX, STATE, StepFolders
from rl.runtime import LocalRuntime
from rl.services.job import Job, without_ray_generators


def inference_app(job: Job, exits: ExitStack) -> tuple[FastAPI, str]:
    """The app, and what it serves in words. It starts from the latest version or checkpoint in the job's folder."""
    planned = job.grpo()
    gpus = planned.num_gpus_per_env_runner if planned.num_env_runners else planned.num_gpus_per_learner
    config = without_ray_generators(planned).env_runners(generators=None).learners(num_gpus_per_learner=gpus)
    chat, folder = config.make_chat(), SharedFolder(config.save_path) if config.save_path else None
    (generator,) = make_pool(config, LocalRuntime(), chat, False, exits)
    assert isinstance(generator, EmbeddedGenerator)
    inference = Inference(
        generator=generator,
        chat=chat,
        blueprint=config.blueprint(),
        folder=folder,
        settings=job.server,
        max_total_len=chat.longest(config.max_total_len),
    )
    published, saved = (folder.versions()[-1], StepFolders(folder.root).latest()) if folder else (0, None)
    if saved:
        require_same_model(Checkpoint(saved / STATE), config.module_options(), config.save_path)
    if saved and (step := int(saved.name.removeprefix(PREFIX))) > published:  # A run in one process publishes none.
        asyncio.run(generator.load(SavedWeights(saved / STATE), step))
        inference.version = step
    else:
        asyncio.run(inference.load(published))
    return inference.app(), f"{inference.name}, version {inference.version},"


def task_app(job: Job) -> tuple[FastAPI, str]:
    config = job.config
    if not (tasks := load_tasks(with_packs(vars(config).get("tasks", [])))):
        raise ValueError("There are no tasks to serve. Set environment.tasks.")
    limits = Limits(max_turns=config.max_turns, env_timeout_s=config.env_timeout_s)
    routes = TaskRoutes(tasks, limits, job.server, job.encoder())
    return routes.app(), ", ".join(routes.tasks)
