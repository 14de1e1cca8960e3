"""Restarts, with shell commands for services."""

import os
import subprocess
import sys

import psutil
import pytest

from rl.services.supervisor import SUPERVISOR_PID, Service, supervise


def shell(name, script, **options):
    return Service(name, ["sh", "-c", script], **options)


def test_a_killed_service_starts_again_and_the_server_is_stopped_at_the_end(tmp_path, capsys):
    server = shell("server", "exec sleep 300", ends=False)
    supervise([server, shell("trainer", f"mkdir {tmp_path}/once 2>/dev/null && kill -9 $$; echo done")], lambda: 0)
    printed = capsys.readouterr().out
    assert "[trainer] died of signal 9" in printed and "[trainer] done" in printed
    assert not psutil.pid_exists(server.process.pid)


@pytest.mark.parametrize("status, starts", [(2, 1), (1, 4)])
def test_a_mistake_ends_the_run_at_once_and_a_crash_after_three_restarts(status, starts, capsys):
    other = shell("orchestrator", "exec sleep 300")
    with pytest.raises(ChildProcessError, match="The trainer failed"):
        supervise([other, shell("trainer", f"exit {status}")], lambda: 0)
    assert capsys.readouterr().out.count("[trainer] started") == starts and not psutil.pid_exists(other.process.pid)


def test_a_service_ends_when_its_supervisor_is_gone():
    script = "import time, rl.services.supervisor as s; s.end_with_supervisor(); print(flush=True); time.sleep(200)"
    with subprocess.Popen(["sleep", "300"]) as supervisor:
        environment = {**os.environ, SUPERVISOR_PID: str(supervisor.pid)}
        with subprocess.Popen([sys.executable, "-c", script], env=environment, stdout=subprocess.PIPE) as service:
            service.stdout.readline()
            was_running = service.poll() is None
            supervisor.kill()
            assert service.wait(100) == 1 and was_running


def test_crashes_with_progress_between_them_do_not_end_the_run(tmp_path, capsys):
    script = f"cd {tmp_path}; mktemp ./XXXXXX; test $(ls | wc -l) = 6"
    supervise([shell("trainer", script)], lambda: len(list(tmp_path.iterdir())))
    assert capsys.readouterr().out.count("[trainer] ended with exit 1") == 5
