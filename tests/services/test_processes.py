"""The services as processes of their own: the set-up page as written, kills, and torchrun."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import pytest
import torch
from safetensors.torch import load_file

from rl.cli.main import main
from rl.llm.remote.shared_folder import SharedFolder
from rl.services.launch import services_for
from tests.services.helpers import DEBUG, ROOT, SMALL, job_of, results

TRAIN = str(DEBUG / "train.toml")
pytestmark = pytest.mark.timeout(1500)


@pytest.fixture(autouse=True)
def in_a_copy_of_the_project(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RANK", raising=False)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)


@contextlib.contextmanager
def started(*command):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def gain(folder):
    rewards = [result["env_runners"]["episode_return_mean"] for result in results(folder)]
    print(f"{folder}: reward {fmean(rewards[:3]):.3f} in the first three steps, {fmean(rewards[-3:]):.3f} in the last")
    return fmean(rewards[-3:]) - fmean(rewards[:3])


def distance(one, other):
    first, second = (load_file(f"{folder}/model.safetensors") for folder in (one, other))
    return torch.cat([(first[name] - second[name]).flatten() for name in first]).norm().item()


def test_every_command_of_the_set_up_page_exits_0_and_the_services_learn():
    page = (ROOT / "docs/check-your-setup.md").read_text()
    script = "".join(re.findall(r"^```bash\n(.*?)^```", page, re.DOTALL | re.MULTILINE))
    # On a failure, the server would keep the pipe open.
    with started("bash", "-e", "-c", f"trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{script}") as shell:
        printed = shell.communicate()[0]
    print(printed)
    assert shell.returncode == 0
    promised = re.findall(r"prints\s+`([^`]+)`", page)
    assert len(promised) >= 6 and [words for words in promised if words not in printed] == []
    assert gain("runs/debug-train") > 0.15


@pytest.mark.large
def test_the_set_up_pages_run_learns_as_much_in_one_process():
    assert main(["train", TRAIN, "--embedded", "--out", "embedded", "--set", "console=false"]) == 0
    assert gain("embedded") > 0.15


@pytest.mark.large
def test_each_of_the_three_goes_on_after_a_kill_and_every_batch_counts_once():
    settings = ["seed=0", "max_steps=14", "save_interval=4", "keep_batches=true"]
    victims, pids, printed = {3: "server", 6: "trainer", 10: "orchestrator"}, {}, ""
    with started(sys.executable, "-m", "rl", "train", TRAIN, "--set", *settings) as run:
        for line in run.stdout:
            printed += line
            if found := re.match(r"\[(\w+)\] started as process (\d+)", line):
                pids[found[1]] = int(found[2])
            if (found := re.match(r"\[trainer\] step +(\d+)", line)) and int(found[1]) in victims:
                os.kill(pids[victims.pop(int(found[1]))], signal.SIGKILL)
        print(printed)
        assert run.wait() == 0
    assert printed.count("died of signal 9") == 3 and printed.count("Resuming from step") == 2
    for folder in ("runs/debug-train", "runs/debug-train/orchestrator"):
        assert [result["training_iteration"] for result in results(folder)] == list(range(1, 15))
    shutil.copytree("runs/debug-train/batches", "replay/batches")
    assert main(["learn", TRAIN, "--set", *settings, "save_path=replay"]) == 0
    assert distance("replay/global_step_14", "runs/debug-train/global_step_14") == 0


@pytest.mark.large
def test_two_ranks_resume_train_and_publish_as_one_does():
    settings = [*SMALL, "max_steps=4", "save_interval=2", "wait_for_trainer=false", "keep_batches=true"]
    assert main(["orchestrate", TRAIN, "--set", *settings]) == 0
    assert main(["learn", TRAIN, "--set", *settings, "max_steps=2"]) == 0
    shutil.copytree("runs/debug-train", "one")
    assert main(["learn", TRAIN, "--set", *settings, "save_path=one"]) == 0
    settings.append("num_learners=2")
    subprocess.run(services_for(job_of("train", *settings), TRAIN, settings)[-1].command, check=True)
    two = "runs/debug-train/global_step_4"
    assert distance("one/global_step_4", two) < 0.01 * distance("one/global_step_2", two)
    published, saved = SharedFolder("runs/debug-train").weights(4, None).load(), load_file(f"{two}/model.safetensors")
    assert all(torch.equal(published[name], saved[name]) for name in published)
    counts = [results(run)[-1]["learners"]["default_policy"]["num_module_steps_trained"] for run in ("one", two[:16])]
    assert counts[0] == counts[1]
