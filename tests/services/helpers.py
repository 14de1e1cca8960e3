"""Jobs from the debug configs, and servers in a thread of this process."""

import asyncio
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from rl.llm.remote import remote_task
from rl.llm.remote.settings import ServerSettings
from rl.llm.rollout.conversation import Limits, converse
from rl.llm.server.hosting import listen, serving
from rl.llm.tasks.task import load_tasks
from rl.run.results import RESULTS, read_results
from rl.services.job import read_job
from rl.services.server import inference_app

ROOT = Path(__file__).parents[2]
DEBUG = ROOT / "configs/debug"
SMALL = ["group_size=4", "prompts_per_batch=2", "max_new_tokens=4", "console=false", "seed=0"]


def job_of(name, *overrides):
    return read_job(str(DEBUG / f"{name}.toml"), overrides)


def results(folder):
    return [result for result, _ in read_results(Path(folder) / RESULTS)]


def hosted(app, port=0):
    return serving(app, listen(ServerSettings(port=port)))


@contextmanager
def inference_server(*overrides, port=0):
    with ExitStack() as exits:
        yield exits.enter_context(hosted(inference_app(job_of("serve", *overrides), exits)[0], port))


def play_remotely(url, name, index, replies, **limits):
    """An episode of a remote task. Each of `replies` is a text or a tool call."""

    async def speak(rollout, tools):
        reply, rollout.turns = replies[rollout.turns], rollout.turns + 1
        said = {"content": reply} if isinstance(reply, str) else {"content": "", "tool_calls": [reply]}
        return {"role": "assistant", **said}, None

    (task,) = load_tasks(replace(remote_task(name, url), data=[{"name": name, "index": index}]))
    return asyncio.run(converse(task, task.rows[0], speak, Limits(incomplete_punishment=-0.2, **limits), 0))
