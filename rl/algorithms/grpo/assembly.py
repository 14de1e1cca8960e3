"""From a `GRPOConfig` to the generators and the rollout loop."""

import logging
import os
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from rl.algorithms.grpo.config import GRPOConfig, TextSelfPlay
from rl.algorithms.grpo.league import TextLeague
from rl.algorithms.grpo.placement import generator_resources
from rl.llm.chat.template import Chat
from rl.llm.generation.engine import Engine
from rl.llm.generation.generator import EmbeddedGenerator, Generator
from rl.llm.generation.router import GeneratorRouter
from rl.llm.model.pretrained import ModelSource, load_tokenizer
from rl.llm.packs.settings import with_packs
from rl.llm.rollout.collector import Batching
from rl.llm.rollout.conversation import Limits
from rl.llm.rollout.filters import make_filters
from rl.llm.rollout.group_sampler import Plan, Sampling
from rl.llm.rollout.runner import ConversationRunner, RunnerConfig
from rl.llm.tasks.task import load_tasks
from rl.runtime import LocalRuntime, Resources, Runtime
from rl.training.assembly import share_of

logger = logging.getLogger(__name__)


def make_runner(config: GRPOConfig, remote: Runtime, **batching: Any) -> ConversationRunner:
    """`config` is a planned one. `batching` overrides fields of `Batching`. The runner still needs its weights."""
    tasks, chat = load_tasks(with_packs(config.tasks), needs_reward=not config.teacher), config.make_chat()
    if not tasks:
        raise ValueError("There is nothing to train on. Set environment(tasks=[rl.llm.Task(...)]).")
    if (config.evaluation_interval or config.evaluation_before_training) and not any(t.validation_rows for t in tasks):
        raise ValueError("Validation is asked for, but no task has rows for it. Give one Task(..., validation=...).")
    if unread := chat.why_calls_are_unread:
        if any(task.task.tools for task in tasks):
            raise ValueError(unread)
        if any(task.task.env or task.task.agent for task in tasks):  # Only its episodes will tell whether it has tools.
            logger.warning("%s", unread)
    if config.teacher:
        _require_same_tokens(os.fspath(config.teacher), chat)
    filters = {**({"zero_advantage": "monitor"} if config.teacher else {}), **config.filters}
    games = [task.name for task in tasks if task.task.game]
    config.refuse_idle(not games, "a task has a game", *TextSelfPlay.__annotations__)
    runner_config = RunnerConfig(
        limits=share_of(config, Limits, max_total_len=chat.longest(config.max_total_len)),
        batching=share_of(config, Batching, **batching),
        sampling=share_of(config, Sampling, held=False),
        validation=validation_sampling(config),
        validation_prompts=config.evaluation_duration,
        filters=make_filters(filters, chat.vocabulary, config.max_new_tokens),
        sample_timeout_s=config.sample_timeout_s,
        seed=config.seed,
    )
    with ExitStack() as on_failure:
        fresh, stale = (make_pool(config, remote, chat, is_stale, on_failure) for is_stale in (False, True))
        plans, exits, league = dict[str, Plan](), on_failure.enter_context(ExitStack()), None
        if agents := [task.name for task in tasks if task.task.agent]:
            from rl.llm.agents.episode import Agents  # It imports openai and the server.

            plans |= dict.fromkeys(agents, exits.enter_context(closing(Agents(chat, runner_config.limits))).plan)
        if games:
            league = TextLeague(config, tasks, chat, runner_config.limits, partial(_frozen_generator, config, chat))
            plans |= dict.fromkeys(games, exits.enter_context(closing(league)).plan)
        # An agent may make any number of calls at once, so nobody can tell when all have come.
        lockstep = config.max_lag == 0 and config.seed is not None and not (config.generators or agents)
        router = GeneratorRouter(fresh, stale, config.stale_step, lockstep, config.env_timeout_s / 2)
        runner = ConversationRunner(chat, tasks, router, runner_config, plans)
        runner.league, runner.exits = league, exits
        on_failure.pop_all()
    return runner


def validation_sampling(config: GRPOConfig) -> Sampling:
    """As training's but for the `evaluation_` settings, and on the fresh pool at the version that it holds."""
    names = ("group_size", "concurrency", "temperature", "top_p")
    own = {name: config[f"evaluation_{name}"] for name in names if config[f"evaluation_{name}"] is not None}
    return share_of(config, Sampling, **own, rollout_stale_ratio=0.0, held=True)


def _require_same_tokens(teacher: str, chat: Chat) -> None:
    if load_tokenizer(ModelSource(teacher, setting="teacher")).get_vocab() != chat.tokenizer.get_vocab():
        raise ValueError(
            f"teacher={teacher!r} has other tokens than the model, so their distributions cannot be compared. "
            "Choose a teacher with the same tokenizer."
        )


def _frozen_generator(config: GRPOConfig, chat: Chat) -> Generator:
    """It is in this process, and uses a GPU only if the learner is here too and has one."""
    device = "cuda" if config.num_gpus_per_learner and not config.num_learners else "cpu"
    engine = partial(Engine, config.blueprint(), chat.end_ids, device, config.kv_cache_tokens)
    return EmbeddedGenerator(LocalRuntime(), Resources("frozen generator", 1, 0), engine, config.sample_timeout_s)


def make_pool(config: GRPOConfig, remote: Runtime, chat: Chat, stale: bool, exits: ExitStack) -> list[Generator]:
    """One pool's generators. `exits` gets their `close`."""
    runtime, blueprint = remote if config.num_env_runners else LocalRuntime(), config.blueprint()
    gpus = config.num_gpus_per_env_runner if config.num_env_runners else config.num_gpus_per_learner
    engine = partial(Engine, blueprint, chat.end_ids, "cuda" if gpus else "cpu", config.kv_cache_tokens)
    given = (config.stale_generators if stale else config.generators) or []
    makers = [partial(make, blueprint) for make in (given if isinstance(given, list | tuple) else [given])]
    makers += [
        partial(EmbeddedGenerator, runtime, resources, engine, config.sample_timeout_s)
        for resources in generator_resources(config, stale)
    ]
    pool: list[Generator] = []
    for make in makers:
        pool.append(make())
        exits.callback(pool[-1].close)
    return pool
