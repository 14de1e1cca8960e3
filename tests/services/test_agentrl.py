"""AgentRL's protocol: our client against our server, and its trainer's YAML."""

import asyncio
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
import torch
from fastapi import FastAPI
from starlette.responses import JSONResponse

from rl.cli.main import main
from rl.llm import Step, Task, TextEnv, call_tools
from rl.llm.remote import remote_task
from rl.llm.remote.settings import ServerSettings
from rl.llm.remote.shared_folder import wait_until
from rl.llm.rollout.conversation import Limits
from rl.llm.server.task_routes import TaskRoutes
from rl.llm.tasks.task import load_tasks
from rl.services.job import read_job
from rl.services.launch import services_for
from tests.services.helpers import hosted, play_remotely

YAML = str(Path(__file__).with_name("agentrl.yaml"))
CALL = {"id": "1", "type": "function", "function": {"name": "double", "arguments": '{"number": 4}'}}


def double(number: int) -> int:
    """Twice the number."""
    return 2 * number


class Count(TextEnv):
    """Pays 0.25 for each tool call, and 0.5 for an answer. Its row may ask for another end."""

    closed = 0

    async def reset(self, task):
        self.row = task
        return [{"role": "user", "content": task}], [double]

    async def step(self, message):
        if results := await call_tools(message, [double]):
            return Step(results, 0.25, False, {"calls": 1})
        if self.row == "raise":
            raise KeyError("the env's own error")
        return Step([], 0.5, True, completed=self.row != "give up")

    async def close(self):
        Count.closed += 1


@contextmanager
def task_server(**settings):
    Count.closed = 0
    tasks = load_tasks(Task("count", ["go", "give up", "raise"], validation=["go"], env=Count))
    with hosted(TaskRoutes(tasks, Limits(max_turns=3), ServerSettings(**settings)).app()) as url:
        yield f"{url}/api"


def sessions(url):
    return httpx.get(url.replace("/api", "/health")).json()["sessions"]


def test_a_remote_episode_ends_as_the_local_one_would():
    with task_server() as url:
        won, given_up, broken = (play_remotely(url, "count", index, [CALL, CALL, "8"]) for index in range(3))
        at_their_limit = play_remotely(url, "count", 0, [CALL] * 4)
        at_our_limit = play_remotely(url, "count", 0, [CALL], max_turns=1)
        assert sessions(url) == 0
    assert (won.status, won.reward, won.turns, won.metrics) == ("completed", 1.0, 3, {"calls": 1.0})
    assert [message["content"] for message in won.messages] == ["go", "", "8", "", "8", "8"]
    for rollout, turns in [(given_up, 3), (at_their_limit, 3), (at_our_limit, 1)]:
        assert (rollout.status, rollout.reward, rollout.turns) == ("incomplete", -0.2, turns)
    assert broken.failed and "task error" in broken.error and "the env's own error" in broken.error
    assert Count.closed == 5


def test_the_server_refuses_what_it_cannot_do_and_drops_idle_sessions():
    start, said = {"name": "count", "index": 0}, {"messages": [{"role": "assistant", "content": None}]}
    with task_server(max_queue=1) as url, httpx.Client(base_url=url) as client:
        assert client.get("get_indices", params={"name": "count-validation"}).json() == [0]
        assert "Did you mean 'count'" in client.get("get_indices", params={"name": "cuont"}).text
        for body, status in [({**start, "index": 3}, 404), ({**start, "index": -1}, 404), ({"name": 1}, 400)]:
            assert client.post("start_sample", json=body).status_code == status
        started = client.post("start_sample", json=start)
        session = {"session_id": started.headers["session_id"]}
        assert started.json()["tools"][0]["function"]["name"] == "double"
        assert client.post("start_sample", json=start).status_code == 429
        for headers, body in [({}, said), ({"session_id": "9" * 5000}, said), (session, {"messages": []})]:
            assert client.post("interact", json=body, headers=headers).status_code == 400
        assert client.post("interact", json=said, headers=session).json()["status"] == "completed"
        assert client.post("cancel", headers=session).status_code == 400
    with task_server(idle_timeout_s=0.01) as url:
        assert httpx.post(f"{url}/start_sample", json=start).is_success
        wait_until(lambda: Count.closed == 1 and not sessions(url), "the session to end", "the test", 60, "")


def test_every_reply_has_a_dict_of_metrics_which_agentrls_trainer_merges():
    with task_server() as url, httpx.Client(base_url=url) as client:
        replies = [client.post("start_sample", json={"name": "count", "index": 0})]
        session = {"session_id": replies[0].headers["session_id"]}
        for calls in [CALL], []:  # Its trainer sends the list even when it is empty.
            said = {"messages": [{"role": "assistant", "content": "", "tool_calls": calls}]}
            replies.append(client.post("interact", json=said, headers=session))
    assert [reply.json()["metrics"] for reply in replies] == [{}, {}, {"calls": 1}]


def test_a_start_is_retried_and_an_interact_never_is():
    app, calls = FastAPI(), []

    def answer(request):
        calls.append(route := request.path_params["route"])
        if route == "start_sample" and len(calls) > 2:
            return JSONResponse({"messages": [{"role": "user", "content": "Hi"}]}, headers={"session_id": "7"})
        assert route == "start_sample" or request.headers["session_id"] == "7"
        return JSONResponse(None, {"start_sample": 400, "interact": 503, "cancel": 200}[route])

    app.add_route("/api/{route}", answer, ["POST"])
    with hosted(app) as url:
        assert "503" in play_remotely(f"{url}/api", "any", 0, ["Hello"]).error
    assert calls == ["start_sample"] * 3 + ["interact", "cancel"]


def test_a_wrong_name_or_url_is_found_when_the_run_is_built():
    async def within_a_running_loop(task):
        return load_tasks(task)[0].validation_rows

    with task_server() as url:
        task = remote_task("count", url, validation="count-validation")
        assert asyncio.run(within_a_running_loop(task)) == [{"name": "count-validation", "index": 0}]
        for name, where in [("other", url), ("count", url.removesuffix("/api"))]:
            with pytest.raises(ValueError, match="ends in /api"):
                load_tasks(remote_task(name, where))
    with pytest.raises(ConnectionError, match="patience_s=0.01"):
        load_tasks(remote_task("count", url, patience_s=0.01))


@pytest.fixture
def gpus(monkeypatch):
    def have(count):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)

    have(0)
    return have


def test_the_yaml_runs_as_it_is_and_unused_keys_are_named(gpus, tmp_path, monkeypatch, caplog, capsys):
    monkeypatch.chdir(tmp_path)
    with task_server() as url:
        assert main(["train", YAML, "--set", f"task.base_url={url}", "seed=0"]) == 0
    assert [path.name for path in tmp_path.glob("checkpoints/project/run/global_step_*")] == ["global_step_2"]
    assert capsys.readouterr().out.count("validation at step") == 2
    named = {message.split(": ")[1].partition("=")[0] for message in caplog.messages if "is not used" in message}
    assert named == {"val.batch_size", "rollout_ratio", "rollout.tp_size", "actor.fsdp_size", "ref.torch_dtype"}


def test_a_service_that_sees_only_its_own_gpus_keeps_the_split(gpus, monkeypatch):
    gpus(8)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2,3,4,5,6,7")
    trainer = services_for(read_job(YAML), YAML, [])[-1]
    gpus(4)
    overrides = [text.removeprefix("--set=") for text in trainer.command if text.startswith("--set=")]
    assert "--nproc-per-node=4" in trainer.command and read_job(YAML, overrides).grpo().num_learners == 4


def test_the_gpus_of_a_ray_cluster_are_counted(gpus, monkeypatch):
    monkeypatch.setattr("ray.is_initialized", lambda: True)
    monkeypatch.setattr("ray.cluster_resources", lambda: {"GPU": 16.0})
    assert read_job(YAML).config.num_gpus == 16


def test_the_yamls_values_reach_their_settings(gpus, caplog):
    gpus(8)
    config = read_job(YAML, ["actor.optim.lr=3e-6", "max_lag=2", "loss.temperature=1", "loss.new_idea=1"]).grpo()
    expected = {
        **{"lr": 3e-6, "max_lag": 2, "bucket_bytes": 2 * 10**9, "kl_coeff": 1e-4, "clip_ratio_high": 0.28},
        **{"temperature": 0.8, "evaluation_temperature": 0.6, "max_new_tokens": 4, "top_k": None, "stale_step": 25},
        "dtype": "bfloat16",
        **{"prompts_per_batch": 2, "group_size": 4, "evaluation_group_size": 2, "incomplete_punishment": -0.2},
        **{"num_learners": 4, "num_env_runners": 3, "num_stale_env_runners": 1, "task_adv_norm": True},
    }
    assert {name: config[name] for name in expected} == expected
    assert "loss.temperature=1 is not used" in caplog.text and "loss.new_idea=1 is not used" in caplog.text
    assert read_job(YAML, ["loss.use_kl_loss=false"]).config.kl_coeff == 0 and "kl_loss_coef" in caplog.text


def test_keys_that_the_yaml_leaves_out_have_agentrls_defaults(gpus, caplog):
    left_out = ["loss.clip_ratio_low=null", "actor.optim.weight_decay=null"]
    config = read_job(YAML, [*left_out, "loss.clip_ratio=0.1", "rollout.dtype=bfloat16"]).config
    assert (config.clip_ratio_low, config.clip_ratio_high, config.weight_decay) == (0.1, 0.28, 0.01)
    assert "loss.clip_ratio" not in caplog.text and "rollout.dtype" not in caplog.text
