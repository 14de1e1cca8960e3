"""Which of a run's saved folders there are, and which of them are kept."""

import re
import shutil
from collections.abc import Collection
from pathlib import Path

from rl.checkpoint import durable


class NumberedFolders:
    """The folders in `root` that are named `prefix` and a number. `keep=None` keeps all."""

    def __init__(self, root: Path, prefix: str, keep: int | None) -> None:
        self._root, self._prefix, self._keep = root, prefix, keep

    def by_number(self) -> dict[int, Path]:
        """Oldest first."""
        found = (re.fullmatch(rf"{self._prefix}([0-9]+)", path.name) for path in self._root.glob(f"{self._prefix}*"))
        return dict(sorted((int(match[1]), self._root / match[0]) for match in found if match))

    def prune(self, latest: int, spare: Collection[str] = ()) -> None:
        """Of those up to `latest`, remove all but the last `keep` and those named in `spare`.

        Later ones were saved before the run was taken back to an earlier step, and stay.
        """
        earlier = [path for number, path in self.by_number().items() if number <= latest]
        for old in earlier[: -self._keep] if self._keep else ():
            if old.name not in spare:
                durable.remove_folder(old)
        for left_by_a_kill in self._root.glob(f".{self._prefix}*"):
            shutil.rmtree(left_by_a_kill, ignore_errors=True)
