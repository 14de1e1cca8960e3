"""Starting the services' processes, and starting one again when it dies."""

import contextlib
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import psutil

from rl.run.signals import on_stop_signals
from rl.runtime.restarts import Restartable

SUPERVISOR_PID = "RL_SUPERVISOR_PID"
STOP_TIMEOUT_S, USAGE_ERROR = 20.0, 2
_ADVICE = ", as it says above. Mend that, and run this again"
_printing = threading.Lock()


@dataclass(eq=False)
class Service:
    """A command. One that `ends` by itself does so with exit 0, and the others run until they are stopped."""

    name: str
    command: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)
    ends: bool = True

    def start(self) -> Self:
        environment = {**os.environ, **self.environment, SUPERVISOR_PID: str(os.getpid())}
        environment |= {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8:backslashreplace"}
        self.process = subprocess.Popen(
            self.command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            # Ctrl-C is for the supervisor, which stops them in order. Windows heeds the flag, and others the session.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self.say(f"started as process {self.process.pid}")
        self.relay = threading.Thread(target=self._relay, args=[self.process], daemon=True)
        self.relay.start()
        return self

    def say(self, line: object) -> None:
        with _printing, contextlib.suppress(OSError, UnicodeError):  # A closed pipe must not block the service.
            print(f"[{self.name}] {line}", flush=True)

    def stop(self, timeout: float = STOP_TIMEOUT_S) -> None:
        if sys.platform == "win32":  # There, `terminate` would leave it no time to save.
            with contextlib.suppress(OSError):  # Without a console, it is killed at the timeout.
                self.process.send_signal(signal.CTRL_BREAK_EVENT)
        else:
            self.process.terminate()
        try:
            self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self.relay.join(1)

    def _relay(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdout
        with process.stdout:
            for line in process.stdout:
                self.say(line.decode(errors="replace").rstrip())


def supervise(services: Sequence[Service], progress: Callable[[], int]) -> None:
    """Until each that ends has done so. A restart counts against the limit only while `progress` stands still."""
    with on_stop_signals(), contextlib.ExitStack() as exits:
        supervised: dict[Service, Restartable[Service]] = {}
        for service in services:
            supervised[service] = _start(service)
            exits.callback(service.stop)
        progress_at_failure: dict[Service, int] = {}
        while any(service.ends and service.process.poll() != 0 for service in services):
            time.sleep(0.05)
            for service, restartable in supervised.items():
                if (status := service.process.poll()) is None or (status == 0 and service.ends):
                    continue
                service.relay.join(1)
                if status == USAGE_ERROR:
                    raise ChildProcessError(f"{restartable.name} failed{_ADVICE}.")
                if (now := progress()) != progress_at_failure.get(service):
                    progress_at_failure[service] = now
                    restartable.note_progress()
                how = f"died of signal {-status}" if status < 0 else f"ended with exit {status}"
                restartable.restart(ChildProcessError(how))


def _start(service: Service) -> Restartable[Service]:
    return Restartable(f"The {service.name}", lambda _: service.start(), advice=_ADVICE, on_restart=service.say)


def end_with_supervisor() -> None:
    """In a service: leave when the supervisor, or torchrun between us, has been killed."""
    supervisor, parent = int(os.environ.pop(SUPERVISOR_PID, 0)), os.getppid()

    def watch() -> None:
        with contextlib.suppress(psutil.Error):
            while os.getppid() == parent and psutil.Process(supervisor).status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    if supervisor:
        threading.Thread(target=watch, name="supervisor", daemon=True).start()


def split_devices(shares: Sequence[float], visible: Sequence[str]) -> tuple[list[str], str]:
    """The GPU of each server, which takes its share of one, and those that are left for the trainer."""
    numbers, used = [], 0.0
    for share in shares:
        used = math.ceil(used) if used % 1 + share > 1 + 1e-9 else used
        numbers.append(int(used))
        used = round(used + share, 9)
    if math.ceil(used) > len(visible):
        raise ValueError(f"The servers need {math.ceil(used)} GPUs, and there are {len(visible)}. Ask for fewer.")
    return [visible[number] for number in numbers], ",".join(visible[math.ceil(used) :])
