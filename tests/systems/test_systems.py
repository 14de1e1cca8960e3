"""The main jobs without what only POSIX has. This folder's tests run on Windows and macOS too."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from rl.runtime import system

ROOT = Path(__file__).parents[2]
FILES = [
    "train_and_resume",
    "save_while_a_checkpoint_is_read",
    "keep_a_second_run_out",
    "pass_weights_through_a_folder",
]


@pytest.mark.parametrize(
    "jobs",
    [
        pytest.param([*FILES, "save_on_ctrl_c"], id="files"),
        pytest.param(["step_envs_in_spawned_workers", "train_seeds"], id="processes", marks=pytest.mark.large),
        pytest.param(
            ["interrupt_a_reward_function", "train_and_resume_a_language_model"], id="llm", marks=pytest.mark.large
        ),
    ],
)
def test_the_main_jobs_need_nothing_that_only_posix_has(jobs, tmp_path):
    command = [sys.executable, "-X", "warn_default_encoding", "-m", "tests.systems.main_jobs", *jobs]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, timeout=280)
    assert done.returncode == 0, (done.stdout[-2000:] + done.stderr[-6000:]).decode(errors="replace")


@pytest.mark.parametrize(("is_windows", "quoted"), [(False, "'my runs\\a&b'"), (True, '"my runs\\a&b"')])
def test_a_printed_command_is_quoted_for_the_systems_shell(monkeypatch, is_windows, quoted):
    monkeypatch.setattr(system, "IS_WINDOWS", is_windows)
    assert [system.shell_word(own) for own in ("runs/pole", "my runs\\a&b")] == ["runs/pole", quoted]
