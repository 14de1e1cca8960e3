"""Makes this Linux process refuse what Windows would. Other libraries keep their own ways for Linux."""

import builtins
import errno
import multiprocessing
import os
import re
import signal
import sys
import warnings
from pathlib import Path

POSIX_MODULES = {"fcntl", "grp", "posix", "pty", "pwd", "resource", "syslog", "termios", "tty"}
POSIX_NAMES = {
    signal: "SIGALRM SIGCHLD SIGHUP SIGKILL SIGPIPE SIGQUIT SIGUSR1 SIGUSR2 SIGVTALRM alarm pthread_kill setitimer",
    os: "O_DIRECTORY fchmod fdatasync fork getpgid killpg sched_getaffinity setpgid setsid",
}


def pretend(folder):
    """From now on. The rules for files hold below `folder`."""
    for module, names in POSIX_NAMES.items():
        for name in names.split():
            delattr(module, name)
    builtins.__import__ = _without_posix_modules(builtins.__import__)
    multiprocessing.set_start_method("spawn")
    warnings.filterwarnings("error", category=EncodingWarning, module=r"rl\.")  # Under -X warn_default_encoding.
    sys.addaudithook(lambda event, args: _check(str(folder), event, args))
    from rl.runtime import system

    system.IS_WINDOWS, system.IN_USE = True, (PermissionError,)


def _without_posix_modules(plain_import):
    def checked(name, globals=None, *args, **options):
        if name in POSIX_MODULES and (globals or {}).get("__name__", "").partition(".")[0] == "rl":
            raise ModuleNotFoundError(f"No module named {name!r}")
        return plain_import(name, globals, *args, **options)

    return checked


def _check(folder, event, args):
    if event not in ("open", "os.mkdir", "os.remove", "os.rename") or isinstance(args[0], int):
        return
    inside = f"/proc/self/fd/{args[1]}" if event == "os.remove" and args[1] >= 0 else "."
    for name in args[: 2 if event == "os.rename" else 1]:
        if not (path := os.path.realpath(os.path.join(inside, os.fsdecode(name)))).startswith(folder):
            continue
        if re.search(r'[<>:"|?*]', path):
            raise OSError(errno.EINVAL, "Windows allows no such name", path)
        if event == "open" and os.path.isdir(path) and sys._getframe(2).f_globals["__name__"].startswith("rl."):
            raise PermissionError(errno.EACCES, "Windows cannot open a folder", path)
        if event in ("os.remove", "os.rename") and any(f"{used}/".startswith(f"{path}/") for used in _in_use()):
            raise PermissionError(errno.EACCES, "Windows keeps a file that is in use", path)


def _in_use():
    mapped = re.findall(r" (/.*)", Path("/proc/self/maps").read_text(encoding="utf-8"))
    return [*mapped, *filter(os.path.isfile, (os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()))]
