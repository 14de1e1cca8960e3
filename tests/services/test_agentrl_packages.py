"""Our server under AgentRL's own client, and our client on a task of its own worker."""

import itertools
import json
import os
import subprocess
from pathlib import Path

import httpx
import pytest
from fastapi import FastAPI
from starlette.responses import JSONResponse

from rl.llm.remote import remote_task
from rl.llm.remote.settings import ServerSettings
from rl.llm.remote.shared_folder import wait_until
from rl.llm.server.hosting import listen
from rl.llm.tasks.task import load_tasks
from rl.services.server import task_app
from tests.services.helpers import hosted, inference_server, job_of, play_remotely
from tests.services.test_agentrl import task_server

PYTHON = os.environ.get("AGENTRL_PYTHON")
pytestmark = pytest.mark.skipif(
    not PYTHON,
    reason="agentrl-eval needs an older openai than ours. Install it and agentrl-worker into a venv of their own, "
    "and set AGENTRL_PYTHON to its python.",
)
PEEK = {"id": "1", "type": "function", "function": {"name": "peek", "arguments": "{}"}}


def run_agentrl_eval(folder, *arguments):
    command = [PYTHON, "-m", "agentrl.eval", "--no-interactive", "--output", folder, *arguments]
    subprocess.run(command, cwd=folder, check=True, timeout=240)
    return [json.loads(line) for line in next(folder.rglob("results.jsonl")).read_text().splitlines()]


def test_agentrl_eval_gets_each_outcome(tmp_path):
    with task_server() as url:
        results = run_agentrl_eval(tmp_path, "--client", "dummy", "--controller", url, "count")
    outcomes = sorted((result["status"], result["metric_reward"]) for result in results)
    assert outcomes == [("completed", 0.5), ("task error", 0.0), ("task limit reached", 0.5)]


def test_agentrl_eval_plays_our_model_on_our_task(tmp_path):
    with hosted(task_app(job_of("train"))[0]) as tasks, inference_server() as model:
        ours = ["--controller", f"{tasks}/api", "--base-url", f"{model}/v1", "--api-key", "unused"]
        options = ["--chat-completions", "--max-output-tokens", "1024", "--indices-range", "0-1"]
        results = run_agentrl_eval(tmp_path, *ours, *options, "letters-validation")
    assert [(result["model"], result["status"]) for result in results] == [("tiny", "completed")] * 2


def controller(workers):
    """In place of AgentRL's, which is not on PyPI: it numbers the sessions, and passes each call to the one worker."""
    app, numbers = FastAPI(), itertools.count(1)

    async def answer(request):
        route, body = request.path_params["route"], await request.json() if request.method == "POST" else None
        if route == "receive_heartbeat":
            return JSONResponse(workers.append(body))
        if route == "get_indices":
            return JSONResponse(workers[-1]["indices"])
        number = int(request.headers.get("session_id") or next(numbers))
        async with httpx.AsyncClient(transport=httpx.AsyncHTTPTransport(retries=5), timeout=60) as client:
            reply = await client.post(f"{workers[-1]['address']}/{route}", json={**body, "session_id": number})
        return JSONResponse(reply.json().get("env_out", reply.json()), reply.status_code, {"session_id": str(number)})

    app.add_route("/api/{route}", answer, ["GET", "POST"])
    return app


def test_our_client_plays_a_task_of_agentrl_worker():
    workers, script = [], Path(__file__).with_name("agentrl_worker_task.py")
    with listen(ServerSettings(port=0)) as free:
        port = free.getsockname()[1]
    with hosted(controller(workers)) as root, subprocess.Popen([PYTHON, script, f"{root}/api", str(port)]) as worker:
        try:
            url = f"{root}/api"
            wait_until(lambda: workers or worker.poll() is not None, "the worker", "the test", 200, "")
            assert [row["index"] for row in load_tasks(remote_task("guess", url))[0].rows] == [7, "seven"]
            cut_short = play_remotely(url, "guess", 7, [PEEK], max_turns=1)  # Unless cancelled, it blocks the rest.
            won = play_remotely(url, "guess", "seven", [PEEK, PEEK, "seven"])
            wrong, limited, crashed = (play_remotely(url, "guess", 7, said) for said in (["8"], [PEEK] * 3, ["crash"]))
        finally:
            worker.terminate()
    assert (won.status, won.reward, won.metrics) == ("completed", 1.0, {"peeks": 2, "score": 1})
    assert [message["role"] for message in won.messages] == ["user", *["assistant", "tool"] * 2, "assistant"]
    assert (wrong.status, wrong.reward) == ("completed", 0.0) and "task error" in crashed.error
    assert [(r.status, r.reward) for r in (cut_short, limited)] == [("incomplete", -0.2)] * 2
