"""A taskset of the package verifiers, played by its own harness."""

import random
from itertools import islice
from typing import Any

from rl.llm.packs.common import check_sizes, held_out, package, task_options
from rl.llm.tasks.task import Task

VERIFIERS = "verifiers>=0.4"
# verifiers sends the variable of this name as its key. By default it would send the user's key for Prime's cloud.
NO_KEY = "RL_EPISODE_NEEDS_NO_KEY"


def verifiers(taskset: Any, *, size: int = 10_000, validation_size: int = 0, **options: Any) -> Task:
    """The first `size` tasks of an installed taskset, given by its id or as a dict with `id` and its settings.

    Other keywords are verifiers' settings of an env, such as `agent={"runtime": {"type": "docker"}}`. The default
    agent is the taskset's own harness, or else verifiers' plain chat loop, and runs on this machine.
    """
    vf, loaders = package("verifiers.v1", VERIFIERS), package("verifiers.v1.utils.loaders", VERIFIERS)
    check_sizes(size=size, validation_size=validation_size)
    taskset = {"id": taskset} if isinstance(taskset, str) else dict(taskset)
    own = task_options(options, taskset.get("id", ""))
    config = _env_config(loaders, {"taskset": taskset, **options})
    tasks = list(islice(loaders.load_environment(config).taskset, size + validation_size))
    rows = [task.data.model_dump(mode="json", exclude_none=True) for task in tasks]
    random.Random(0).shuffle(rows)  # Data sets are often sorted by difficulty.

    async def play(row: dict[str, Any], client: Any) -> dict[str, float]:
        env = loaders.load_environment(config)  # It keeps its servers, and those belong to this episode's event loop.
        endpoint = vf.EvalClientConfig(base_url=str(client.base_url), api_key_var=NO_KEY)
        async with env.serving():
            episode = await env.run_episode(tasks[row["idx"]], vf.ModelContext("policy", endpoint))
        traces = [trace for trace in episode.traces if trace.agent.config.client.base_url == endpoint.base_url]
        if not (episode.ok and traces):
            errors = [*episode.errors, *(error for trace in episode.traces for error in trace.errors)]
            raise RuntimeError("; ".join(f"{e.type}: {e.message}" for e in errors) or "No agent used the model.")
        scores = {name: reward.score for trace in traces for name, reward in trace.rewards.items() if reward}
        metrics = {name: value for trace in traces for name, value in trace.metrics.items() if value is not None}
        return {**metrics, **scores, "reward": sum(trace.reward for trace in traces) / len(traces)}

    return Task(**own, **held_out(rows, validation_size), agent=play)


def _env_config(loaders: Any, settings: dict[str, Any]) -> Any:
    """verifiers' own default is a shell in a paid sandbox, which nobody should get without asking for it."""
    try:
        config = loaders.resolve_env_config(settings)
    except ModuleNotFoundError as error:
        raise ValueError(f"verifiers cannot load {settings['taskset']}: {error}") from None
    roles = {name: agent for name, agent in config if hasattr(agent, "harness") and hasattr(agent, "runtime")}
    if len(players := [name for name, agent in roles.items() if agent.client is None]) > 1:
        raise ValueError(
            f"The agents {players} would all be the model that is trained, with one reward. "
            "Give all but one a `model` and a `client` of their own."
        )
    for name, agent in roles.items():
        given = dict(settings.get(name) or {})
        harness = agent.harness.id if agent.harness else loaders.default_harness_id(config.taskset.id)
        if harness == "bash" and not agent.harness and "runtime" not in given:
            harness, given["harness"] = "null", {"id": "null"}
        if "runtime" not in given and loaders.harness_class(harness).EXECUTES_CODE:
            raise ValueError(
                f"The harness {harness!r} runs the model's commands. Say where, "
                f"as in {name}={{'runtime': {{'type': 'docker'}}}}."
            )
        settings = {**settings, name: {"runtime": {"type": "subprocess"}, **given}}
    return loaders.resolve_env_config(settings)
