"""The arguments of `rl migrate`."""

from collections.abc import Callable


def add_commands(command: Callable[..., Callable[..., object]]) -> None:
    add = command(
        "migrate", "rl.compat.migrate.command", "Bring over RLlib scripts, or an RLlib checkpoint.", seed=False
    )
    add("paths", nargs="*", metavar="PATH", help="Python, YAML or JSON files, or folders to search for them")
    add("--write", action="store_true", help="change the files; without it, print the diff")
    add("--checkpoint", nargs=2, metavar=("OLD", "NEW"), help="convert an RLlib checkpoint; reading it runs its code")
