"""The commands in this process. The orchestrator and the trainer take turns, each until it would have to wait."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import torch
from safetensors.torch import load_file

from rl.cli.main import main
from rl.llm.remote import http
from rl.llm.remote.shared_folder import SharedFolder
from rl.services.launch import services_for
from rl.services.orchestrator import orchestrate
from rl.services.supervisor import split_devices
from tests.llm.server.test_server import Says, saying
from tests.services.helpers import DEBUG, SMALL, inference_server, job_of, results

TRAIN = str(DEBUG / "train.toml")
NO_VALIDATION = ["evaluation_interval=null", "evaluation_before_training=false"]
IMPATIENT = ["trainer_timeout_s=0.01", "batch_timeout_s=0.01"]


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RANK", raising=False)


def command(name, *overrides, file=TRAIN):
    return main([*name.split(), file, "--set", *SMALL, *IMPATIENT, *overrides])


def same_weights(one, other):
    first, second = (load_file(f"{folder}/model.safetensors") for folder in (one, other))
    return all(torch.equal(first[name], second[name]) for name in first)


def test_restarts_at_every_step_end_in_the_embedded_runs_weights():
    """The trainer saves every third step, so it also repeats steps whose weights it has published."""
    shared = ["max_steps=4", "max_lag=0", "save_interval=3", "evaluation_interval=2", "evaluation_group_size=1"]
    assert command("train --embedded", *shared, "save_path=one") == 0
    exits = [command(name, *shared, "save_path=three") for _ in range(4) for name in ("orchestrate", "learn")]
    assert exits == [2] * 7 + [0] and command("orchestrate", *shared, "save_path=three") == 0
    assert same_weights("one/global_step_4", "three/global_step_4")
    for own, embedded in [("three", "one"), ("three/orchestrator", "one")]:
        rewards = [[result["env_runners"]["episode_return_mean"] for result in results(f)] for f in (own, embedded)]
        assert rewards[0] == rewards[1] and len(rewards[0]) == 4
    validations = [
        [(r["training_iteration"], r["evaluation"]["env_runners"]["episode_return_mean"]) for r in results(folder)]
        for folder in ("three/orchestrator/validation", "one/validation")
    ]
    assert validations[0] == validations[1] and len(validations[0]) == 3
    assert SharedFolder("three").steps() == [4]


def test_an_embedded_run_goes_on_as_services():
    shared = ["max_lag=0", *NO_VALIDATION]
    assert command("train --embedded", *shared, "max_steps=2", "save_path=whole") == 0
    assert command("train --embedded", *shared, "max_steps=1") == 0
    assert [command(name, *shared, "max_steps=2") for name in ("learn", "orchestrate", "learn")] == [2, 2, 0]
    assert same_weights("whole/global_step_2", "runs/debug-train/global_step_2")


def test_generated_batches_leave_a_real_run_alone():
    assert command("train --embedded", "max_steps=1", *NO_VALIDATION) == 0
    assert command("learn", "max_steps=2", "generated_batches=true") == 0
    assert [len(results(f"runs/debug-train/{folder}")) for folder in (".", "generated")] == [1, 2]
    assert SharedFolder("runs/debug-train").versions() == [0]


@pytest.mark.parametrize("lag", [0, 2])
def test_the_orchestrator_pauses_at_max_lag_and_gives_up(lag, capsys, caplog):
    assert command("orchestrate", f"max_lag={lag}", *NO_VALIDATION) == 2
    assert SharedFolder("runs/debug-train").steps() == list(range(1, lag + 2))
    assert "Waiting for the trainer to publish version 1" in caplog.text
    error = capsys.readouterr().err
    assert "orchestrator.trainer_timeout_s=0.01" in error and "wait_for_trainer=false" in error


def test_without_a_trainer_it_writes_every_batch_and_a_later_trainer_checks_them(capsys):
    alone, folder = ["max_steps=11", *NO_VALIDATION], SharedFolder("runs/debug-train")
    assert command("orchestrate", "wait_for_trainer=false", *alone) == 0
    assert folder.steps() == list(range(1, 12))
    assert command("learn", *alone, "temperature=0.5") == 2 and "same env_runners.temp" in capsys.readouterr().err
    folder.batch_path(2).write_bytes(folder.batch_path(2).read_bytes()[:-9])
    assert command("learn", *alone) == 2 and "step_2.safetensors is damaged" in capsys.readouterr().err
    folder.batch_path(1).unlink()
    assert command("learn", *alone) == 2 and "only later ones are left" in capsys.readouterr().err
    shutil.rmtree(folder.batches)
    assert command("orchestrate", *alone) == 2 and "delete batches/ and weights/" in capsys.readouterr().err


def test_servers_sample_what_the_trainer_computes_and_the_stale_one_lags():
    pools = ["rollout_stale_ratio=0.5", "stale_step=100", "save_path=run", "temperature=0.7", *NO_VALIDATION]
    with inference_server("save_path=run") as fresh, inference_server("save_path=run") as stale:
        pools += [f'servers=["{fresh}/v1"]', f'stale_servers=["{stale}"]', "max_steps=2", "keep_batches=true"]
        assert [command(name, *pools) for name in ("orchestrate", "learn")] == [2, 0]
        assert results("run")[0]["learners"]["default_policy"]["mismatch_kl"] < 1e-8
        assert 0 < results("run")[0]["env_runners"]["stale_turn_rate"] < 1

        def publish_once_it_runs():
            while SharedFolder("run").steps()[-1] < 3 and not ended.wait(0.01):
                pass
            SharedFolder("run").publish(SharedFolder("run").weights(2, None), 3)

        ended, trainer = threading.Event(), threading.Thread(target=publish_once_it_runs)
        trainer.start()
        try:
            assert command("orchestrate", *pools, "max_steps=3", "trainer_timeout_s=120") == 0
        finally:
            ended.set()
        assert [httpx.get(f"{url}/health").json()["version"] for url in (fresh, stale)] == [3, 2]


def test_the_orchestrator_waits_for_a_server_that_comes_back(monkeypatch):
    with inference_server() as url:
        port = httpx.URL(url).port
    overrides = [*SMALL, *NO_VALIDATION, f'servers=["{url}"]', "max_steps=2", "wait_for_trainer=false"]
    with pytest.raises(ConnectionError, match="orchestrator.server_timeout_s=0.01"):
        orchestrate(job_of("train", *overrides, "server_timeout_s=0.01"))
    with ExitStack() as exits, ThreadPoolExecutor(1) as thread:
        pauses = []

        def start_the_server(low, high):  # In place of the first pause between attempts.
            pauses.append(pauses or thread.submit(exits.enter_context, inference_server(port=port)).result())
            return 0

        monkeypatch.setattr(http.random, "uniform", start_the_server)
        assert orchestrate(job_of("train", *overrides)) == 2 and pauses


def test_eval_gives_the_same_scores_here_and_through_a_url(capsys):
    def scores(*more):
        assert main(["eval", TRAIN, "-k", "2", "--json", *more, "--set", "evaluation_temperature=0"]) == 0
        return json.loads(capsys.readouterr().out)

    with inference_server() as url:
        here, there = scores(), scores("--url", f"{url}/v1")
        assert main(["eval", TRAIN, "--url", url]) == 2 and "ends in /v1" in capsys.readouterr().err
        assert main(["eval", TRAIN, "--url", f"{url}/v1", "--model", "other"]) == 2
    assert here == there and here["num_episodes"] == 8 and list(here["overall"]["pass_at"]) == ["1", "2"]


def test_eval_through_a_url_plays_tools_until_the_servers_context_is_full(capsys):
    call = '<tool_call>{"name": "double", "arguments": {"number": 4}}</tool_call>'
    task = {"name": "count", "data": ["go"], "env": "tests.services.test_agentrl:Count"}
    Path("count.json").write_text(json.dumps({"environment": {"tasks": [task], "max_turns": 99}}))
    with saying(Says(call)) as url:
        assert main(["eval", "count.json", "--url", f"{url}/v1", "--json", "--set", "max_new_tokens=400"]) == 0
    scores = json.loads(capsys.readouterr().out)["tasks"]["count"]
    assert 1 < scores["turns_mean"] < 99 and scores["reward_mean"] == 0.25 * scores["turns_mean"]
    assert (scores["truncated_rate"], scores["failed_rate"]) == (1, 0)


@pytest.mark.parametrize(
    "arguments, says",
    [
        (["serve"], "Give a config file"),
        (["serve", TRAIN, "--set", "server.prot=1"], "Did you mean 'port'"),
        (["serve", TRAIN, "--set", "sever.port=1"], "Did you mean 'server'"),
        (["serve", TRAIN, "--set", "port=70000"], "server.port is 70000"),
        (["serve", TRAIN, "--set", "trainer.lr=1"], "Put it under training"),
        (["serve", "--tasks", "--set", "port=0"], "no tasks to serve"),
        (["orchestrate", TRAIN, "--set", "servers=[localhost]"], "no server's URL"),
        (["orchestrate", TRAIN, "--set", "wait_for_trainer=false", "max_steps=null"], "Set training.max_steps"),
        (["orchestrate", str(DEBUG / "learn.toml")], "Set checkpointing.save_path"),
        (["learn", str(DEBUG / "serve.toml")], "trainer.generated_batches=true"),
        (["learn", TRAIN, "--set", "batch_timeout_s=0.01"], "trainer.batch_timeout_s=0.01"),
        (["train", TRAIN, "--stop-seconds", "3"], "--stop-seconds needs one process"),
        (["train", TRAIN, "--set", "stop.steps=3"], "Use training.max_steps"),
        (["train", "CartPole-v1", "--embedded"], "--embedded needs"),
        (["eval", TRAIN, "--episodes", "3"], "--episodes is for checkpoints"),
        (["eval", "some-run", "--url", "http://127.0.0.1"], "--url needs"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_a_mistake_gets_its_cure(arguments, says, capsys):
    assert main(arguments) == 2 and says in capsys.readouterr().err


def test_the_trainer_shares_the_one_gpu_with_a_server_if_it_fits(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    half = "num_env_runners=1", "num_gpus_per_env_runner=0.5"
    services = services_for(job_of("train", *half, "num_gpus_per_learner=0.5"), TRAIN, [])
    assert [service.environment["CUDA_VISIBLE_DEVICES"] for service in services] == ["3", "", "3"]
    with pytest.raises(ValueError, match="too few GPUs for the trainer"):
        services_for(job_of("train", *half, "num_gpus_per_learner=1"), TRAIN, [])


def test_gpus_are_split_between_servers_and_ranks(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7,6,5,4,3,2,1,0")
    services = services_for(job_of("train", "num_gpus=8", "rollout_stale_ratio=0.25"), TRAIN, [])
    assert {service.name: service.environment["CUDA_VISIBLE_DEVICES"] for service in services} == {
        **{"server 1": "7", "server 2": "6", "server 3": "5", "stale server": "4"},
        **{"orchestrator": "", "trainer": "3,2,1,0"},
    }
    assert "--nproc-per-node=4" in services[-1].command
    assert split_devices([0.4] * 3, "abc") == (["a", "a", "b"], "c")
